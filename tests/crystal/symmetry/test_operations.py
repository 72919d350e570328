import numpy as np

from ase_uflow.crystal.symmetry.detection import find_symmetry_dataset, to_spglib_cell
from ase_uflow.crystal.symmetry.operations import SymmetryOperations
from tests.helpers import build_rutile


def test_from_cell_satisfies_defining_equation():
    lattice, fractional, _ = cell = to_spglib_cell(build_rutile())
    symmetry = SymmetryOperations.from_cell(cell, 1e-3)
    transformed = fractional @ symmetry.rotations + symmetry.translations[:, None]
    np.testing.assert_allclose(transformed, fractional[symmetry.images] + symmetry.shifts, atol=1e-10)
    assert symmetry.orbits.sizes.tolist() == [2, 4]
    assert len(symmetry.compute_free_strains(lattice)) == 2


def test_idealise_geometry_restores_exact_symmetry():
    atoms = build_rutile()
    atoms.rattle(0.005)
    atoms.cell[0, 0] += 0.01
    lattice, fractional, numbers = cell = to_spglib_cell(atoms)
    ideal = SymmetryOperations.from_cell(cell, 0.1).idealise_geometry(lattice, fractional)
    assert find_symmetry_dataset((*ideal, numbers), 1e-8).number == 136
