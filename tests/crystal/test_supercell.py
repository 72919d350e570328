import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, make_supercell

from ase_uflow.crystal.supercell import SupercellMap, build_compact_supercell, find_primitive_mapping
from ase_uflow.crystal.symmetry.detection import to_spglib_cell
from tests.helpers import build_rutile, build_skewed_crystal, is_same_crystal


@pytest.mark.parametrize("copy_count", [2, 3, 4, 6])
def test_build_compact_supercell_preserves_crystal(copy_count):
    atoms = build_skewed_crystal(np.random.default_rng(copy_count))
    cell, fractional = build_compact_supercell(*to_spglib_cell(atoms)[:2], copy_count)
    assert np.linalg.det(cell) == pytest.approx(copy_count * atoms.cell.volume)
    supercell = Atoms(np.repeat(atoms.numbers, copy_count), cell=cell, scaled_positions=fractional)
    assert is_same_crystal(supercell, atoms, 0.01)


def test_build_compact_supercell_finds_conventional_rock_salt_cell():
    cell, _ = build_compact_supercell(*to_spglib_cell(bulk("NaCl", "rocksalt", a=5.64))[:2], 4)
    np.testing.assert_allclose(cell @ cell.T, 5.64**2 * np.eye(3), atol=1e-8)


def test_find_primitive_mapping_reproduces_supercell():
    atoms = make_supercell(build_rutile(), [[1, 1, 0], [0, 2, 0], [0, 1, 1]])
    atoms = atoms[np.random.default_rng(0).permutation(len(atoms))]
    primitive, mapping = find_primitive_mapping(atoms, atoms.numbers, 1e-3)
    assert len(primitive) == 6
    assert mapping.copy_count == 2
    rebuilt = mapping.build_supercell(primitive)
    np.testing.assert_allclose(rebuilt.positions, atoms.positions, atol=1e-10)
    np.testing.assert_allclose(rebuilt.cell, atoms.cell, atol=1e-10)


def test_find_primitive_mapping_distinguishes_species_ids():
    assert find_primitive_mapping(bulk("Fe", cubic=True), np.array([0, 1]), 1e-3) is None


def test_from_primitive_builds_supercell_of_same_crystal():
    primitive = build_rutile()
    supercell = SupercellMap.from_primitive(primitive, 3).build_supercell(primitive)
    assert len(supercell) == 18
    assert is_same_crystal(supercell, primitive, 0.01)


@pytest.mark.parametrize("copy_count", [49, 108, 499, 1000])
def test_build_compact_supercell_is_compact_for_large_copy_counts(copy_count):
    primitive = bulk("Cu")
    cell, fractional = build_compact_supercell(primitive.cell.array, np.zeros((1, 3)), copy_count)
    assert abs(np.linalg.det(cell)) == pytest.approx(copy_count * primitive.cell.volume)
    assert len(np.unique(fractional.round(6) % 1, axis=0)) == copy_count
    assert np.linalg.norm(cell, axis=1).max() < 1.3 * abs(np.linalg.det(cell)) ** (1 / 3)
