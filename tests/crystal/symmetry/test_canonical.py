import numpy as np
import pytest
from ase import Atoms

from ase_uflow.crystal.symmetry.canonical import canonicalise_structure, find_primitive_within_limit
from ase_uflow.crystal.symmetry.detection import to_spglib_cell
from ase_uflow.model.representation import FractionalRepresentation
from tests.crystal.symmetry.helpers import build_orbit_batch, decode_atoms
from tests.helpers import build_quartz, build_random_crystal, build_rutile, is_same_crystal


def canonicalise_atoms(atoms):
    return canonicalise_structure(find_primitive_within_limit(to_spglib_cell(atoms), len(atoms)))


def build_equivalent_crystal(atoms, rng):
    """Return `atoms` with another cell, origin, orientation, handedness and atom order."""
    other = atoms[rng.permutation(len(atoms))]
    other.positions = rng.choice([-1, 1]) * other.positions + rng.normal(size=3)
    other.set_cell(np.array([[0, 1, 0], [1, 0, 1], [1, 0, 0]]) @ other.cell)
    other.rotate(rng.uniform(0, 360), rng.normal(size=3), rotate_cell=True)
    return other.repeat((1, 2, 1))


@pytest.mark.parametrize("group", [1, 2, 4, 5, 12, 19, 33, 36, 43, 62, 78, 79, 82, 146, 154, 173, 198])
def test_canonicalise_structure_is_unique_and_decodes_to_input(group, tables):
    rng = np.random.default_rng(group)
    atoms = build_random_crystal(group, rng)
    first, second = (canonicalise_atoms(build_equivalent_crystal(atoms, rng)) for _ in range(2))
    np.testing.assert_allclose(first.orbit_offsets, second.orbit_offsets, atol=1e-5)
    np.testing.assert_allclose(first.strain, second.strain, atol=1e-5)
    batch = build_orbit_batch(first.group, first.orbit_numbers, tables.first_site[first.group] + first.orbit_sites)
    state = FractionalRepresentation(tables).encode(batch, first.orbit_offsets, first.cell[None])
    assert is_same_crystal(decode_atoms(tables, batch, state), atoms, 0.01)
    assert is_same_crystal(Atoms(first.numbers, cell=first.cell, scaled_positions=first.fractional), atoms, 0.01)


@pytest.mark.parametrize(("atoms", "expected_group"), [(build_quartz(), 152), (build_rutile(), 136)])
def test_canonicalise_structure_labels_known_crystals(atoms, expected_group):
    structure = canonicalise_atoms(atoms)
    assert structure.group == expected_group
    assert len(structure.orbit_sites) == 2


def test_find_primitive_within_limit_applies_limit_to_primitive_cell():
    supercell = to_spglib_cell(build_rutile().repeat(2))
    assert len(find_primitive_within_limit(supercell, 6)[2]) == 6
    assert find_primitive_within_limit(supercell, 5) is None
