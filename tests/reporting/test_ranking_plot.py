import pytest
from ase.build import bulk

from ase_uflow.reporting.ranking_plot import plot_ranking


@pytest.mark.parametrize(
    ("row", "expected_height"), [({"above_lowest": 0.02}, 20), ({"above_lowest": 0.02, "probability": 0.4}, 40)]
)
def test_plot_ranking_shows_probability_or_else_enthalpy(row, expected_height):
    atoms = bulk("Cu")
    atoms.info = {"spacegroup_symbol": "Fm-3m", "converged": False}
    bar_axes, structure_axes = plot_ranking([atoms], [row], title="Title").axes
    assert bar_axes.get_title() == "Title"
    assert [bar.get_height() for bar in bar_axes.patches] == pytest.approx([expected_height])
    assert structure_axes.get_title() == "Cu  Fm-3m\nnot converged"


def test_plot_ranking_marks_extrapolated_structure():
    atoms = bulk("Cu")
    atoms.info = {"spacegroup_symbol": "Fm-3m", "extrapolated": True}
    bar_axes, structure_axes = plot_ranking([atoms], [{"above_lowest": 0, "extrapolated": True}], title="Title").axes
    assert bar_axes.patches[0].get_hatch()
    assert structure_axes.get_title().endswith("extrapolated")


def test_plot_ranking_rejects_empty_ranking():
    with pytest.raises(ValueError, match="must not be empty"):
        plot_ranking([], [], title="Title")
