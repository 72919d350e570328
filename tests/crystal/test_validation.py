import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from ase_uflow.crystal.conditions import validate_pressure
from ase_uflow.crystal.symmetry.detection import to_spglib_cell
from ase_uflow.crystal.validation import MIN_DISTANCE_RATIO_GENERATED, find_geometry_failure, validate_crystals


@pytest.mark.parametrize(
    ("atoms", "expected_start"),
    [
        (Atoms("SiO2", [[0, 0, 0], [1.6, 0, 0], [1.6, 0, 0]], cell=[4, 4, 4]), "collapsed: two atoms 0.00 Å"),
        (Atoms("Si", cell=[1, 5, 5]), "collapsed: two atoms 1.00 Å"),
        (Atoms("Si", cell=[1e-7, 1e4, 1e4]), "collapsed: two atoms 0.00 Å"),
        (Atoms("H", cell=[0.9, 0.9, 0.9]), "collapsed: volume"),
        (Atoms("Si", cell=[6.5, 6.5, 6.5]), "exploded: an atom has no neighbour"),
        (Atoms("Si2", [[0, 0, 0], [2.3, 0, 0]], cell=[20, 20, 20]), "exploded: volume"),
        (Atoms("Si", [[np.nan, 0, 0]], cell=[3, 3, 3]), "exploded: coordinates"),
    ],
)
def test_find_geometry_failure_reports_cause(atoms, expected_start):
    assert find_geometry_failure(*to_spglib_cell(atoms), MIN_DISTANCE_RATIO_GENERATED).startswith(expected_start)


@pytest.mark.parametrize("atoms", [Atoms("Xe2", [[0, 0, 0], [3, 3, 3]], cell=[7, 7, 7]), bulk("Cu").repeat(6)], ids=len)
def test_find_geometry_failure_accepts_sparse_and_large_cells(atoms):
    assert find_geometry_failure(*to_spglib_cell(atoms), MIN_DISTANCE_RATIO_GENERATED) is None


@pytest.mark.parametrize(
    ("structures", "message"),
    [
        ("NaCl", "structures must be an ase.Atoms or a sequence of them; got 'NaCl'"),
        ([bulk("Cu"), Atoms("H2")], "structure 1 must be a crystal"),
        (Atoms("Cu", pbc=True, info={"occupancy": {"0": {"Cu": 0.5}}}), r"partial occupancy.*; got \[0.5\]"),
    ],
)
def test_validate_crystals_rejects_invalid_structures(structures, message):
    with pytest.raises(ValueError, match=message):
        validate_crystals(structures)


def test_validate_crystals_wraps_single_structure():
    assert validate_crystals(bulk("Si")) == [bulk("Si")]


def test_validate_pressure_rejects_negative_value():
    with pytest.raises(ValueError, match="pressure_gpa must be between 0 and 1000 GPa; got -1"):
        validate_pressure(-1)
