from collections import Counter

from ase.build import bulk
from matplotlib.patches import Circle, Polygon

from ase_uflow.reporting.figures import create_figure
from ase_uflow.reporting.structure_plot import draw_crystal
from tests.helpers import build_rutile

CELL_EDGE_COUNT = 12


def test_draw_crystal_draws_octahedra_instead_of_bonds_for_rutile():
    axes = create_figure(3, 3).add_subplot()
    draw_crystal(axes, build_rutile())
    assert Counter(map(type, axes.patches))[Polygon] == 9 * 8  # Ti at the corners and the centre
    assert len(axes.lines) == CELL_EDGE_COUNT


def test_draw_crystal_draws_conventional_cell_with_bonds_for_metal():
    axes = create_figure(3, 3).add_subplot()
    draw_crystal(axes, bulk("Cu"))
    assert Counter(map(type, axes.patches)) == {Circle: 8 + 6}  # corners and face centres
    assert len(axes.lines) > CELL_EDGE_COUNT
