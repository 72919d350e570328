import numpy as np
import pytest

from ase_uflow.crystal.overlaps import repair_overlaps
from ase_uflow.crystal.symmetry.detection import find_spacegroup, to_spglib_cell
from ase_uflow.crystal.validation import MIN_DISTANCE_RATIO_GENERATED, find_geometry_failure
from tests.helpers import build_rutile


@pytest.fixture
def overlapping_rutile():
    atoms = build_rutile()
    fractional = atoms.get_scaled_positions()
    fractional[2:, :2] += np.where(np.isclose(fractional[2:, :2] % 0.5, 0.305), 0.15, -0.15)
    atoms.set_scaled_positions(fractional)
    return atoms


def test_repair_overlaps_preserves_symmetry(overlapping_rutile):
    atoms = overlapping_rutile
    assert find_geometry_failure(*to_spglib_cell(atoms), MIN_DISTANCE_RATIO_GENERATED)
    atoms.set_scaled_positions(repair_overlaps(*to_spglib_cell(atoms)))
    assert find_geometry_failure(*to_spglib_cell(atoms), MIN_DISTANCE_RATIO_GENERATED) is None
    assert find_spacegroup(atoms, 1e-8)[0] == 136


def test_repair_overlaps_is_independent_of_supercell(overlapping_rutile):
    supercell = overlapping_rutile.repeat((3, 3, 4))
    for atoms in overlapping_rutile, supercell:
        atoms.set_scaled_positions(repair_overlaps(*to_spglib_cell(atoms)))
    np.testing.assert_allclose(supercell.positions, overlapping_rutile.repeat((3, 3, 4)).positions, atol=1e-8)


@pytest.mark.parametrize("cell", [np.diag([9.0, 9, 9]), np.diag([1e-7, 1e4, 1e4])], ids=["no pairs", "degenerate"])
def test_repair_overlaps_leaves_single_atom_unchanged(cell):
    fractional = np.full((1, 3), 0.25)
    np.testing.assert_array_equal(repair_overlaps(cell, fractional, np.array([14])), fractional)
