import numpy as np
import pytest
from ase import Atoms

from ase_uflow.crystal.symmetry.canonical import canonicalise_structure
from ase_uflow.crystal.symmetry.detection import to_spglib_cell
from ase_uflow.crystal.symmetry.operations import SymmetryOperations
from ase_uflow.training.data.alignment import align_structures
from tests.helpers import build_random_crystal, is_same_crystal


def to_atoms(structure):
    return Atoms(structure.numbers, cell=structure.cell, scaled_positions=structure.fractional, pbc=True)


@pytest.mark.parametrize("group", [2, 14, 33, 62, 148, 186])
def test_align_structures_gives_isostructural_crystals_similar_coordinates(group):
    rng = np.random.default_rng(group)
    parent = canonicalise_structure(to_spglib_cell(build_random_crystal(group, rng)))
    operations = SymmetryOperations.from_cell((parent.cell, parent.fractional, parent.numbers), 1e-4)
    structures = [parent]
    for _ in range(8):
        displaced = parent.fractional + rng.normal(0, 0.03, parent.fractional.shape)
        cell, fractional = operations.idealise_geometry(parent.cell, displaced)
        structures.append(canonicalise_structure((cell, fractional, parent.numbers)))
    for original, aligned in zip(structures, align_structures(structures), strict=True):
        assert np.abs(aligned.orbit_offsets - parent.orbit_offsets).max() < 0.15
        assert is_same_crystal(to_atoms(original), to_atoms(aligned), 0.01)
