"""What the shipped weights predict in a measured cell."""

import numpy as np
import pytest
from ase.cell import Cell

from ase_uflow import predict
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from tests.helpers import build_rutile, is_same_crystal


@pytest.mark.parametrize(
    "cell", [(4.6, 4.6, 2.96, 90, 90, 90), (2.98, 4.56, 4.62, 90.3, 90, 90), build_rutile().cell[[2, 0, 1]]]
)
def test_predict_keeps_cell_in_any_setting(cell):
    best = predict("TiO2", cell=cell, n=6, top=1, workers=1)[0]
    assert is_same_crystal(best, build_rutile(), 0.03)
    np.testing.assert_allclose(best.cell.cellpar(), Cell.new(cell).cellpar(), rtol=0.01)


def test_generate_fills_conventional_cell(generator):
    first = next(generator.generate("NaCl", cell=(5.64, 5.64, 5.64, 90, 90, 90)))
    assert len(first) == 8
    assert find_spacegroup(first)[0] == 225


def test_predict_prefers_cubic_parent_to_distortion_in_cubic_cell():
    best = predict("Na2LiBiCl6", cell=(10.5, 10.5, 10.5, 90, 90, 90), n=4, workers=1)[0]
    assert best.info["spacegroup_number"] == 225
    assert best.info["unstable"]
