import numpy as np
import pytest

from ase_uflow.model.representation import StructureBatch
from ase_uflow.training.evaluation.approximate_matching import match_approximately

CUBE = 4 * np.eye(3)
FRACTIONAL = np.array([[0, 0, 0], [0.5, 0.5, 0.5]])


def build_pair(cell, fractional):
    """Return a batch of CsCl, and of the structure with `cell` and `fractional`."""
    numbers = np.array([55, 17, 55, 17])
    return StructureBatch(np.array([CUBE, cell]), np.array([2, 2]), numbers, np.vstack([FRACTIONAL, fractional]))


@pytest.mark.parametrize(
    ("cell", "fractional", "expected"),
    [
        pytest.param(2 * CUBE, FRACTIONAL, True, id="scaled"),
        pytest.param(CUBE, FRACTIONAL + 0.98, True, id="across-boundary"),
        pytest.param(CUBE, FRACTIONAL[::-1], False, id="elements-swapped"),
        pytest.param(np.diag([4, 4, 8]), FRACTIONAL, False, id="strained"),
    ],
)
def test_match_approximately_compares_shape_and_positions(cell, fractional, expected):
    assert match_approximately(build_pair(cell, fractional), build_pair(CUBE, FRACTIONAL)).tolist() == [True, expected]
