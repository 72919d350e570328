import numpy as np
import pytest
from ase.build import bulk

from ase_uflow.crystal.symmetry.detection import find_spacegroup, to_spglib_cell
from ase_uflow.crystal.symmetry.operations import SymmetryOperations
from ase_uflow.crystal.symmetry.subgroups import enumerate_subgroups


@pytest.mark.parametrize("symbol", ["Cu", "Si", "Mg", "Bi"])
def test_enumerate_subgroups_returns_closed_groups_of_same_crystal(symbol):
    atoms, rng = bulk(symbol), np.random.default_rng(0)
    pairs = enumerate_subgroups(atoms, True, rng)
    assert {len(supercell) // len(atoms) for supercell, _ in pairs} == {1, 2}
    for supercell, subgroup in pairs[::3]:
        assert find_spacegroup(supercell)[0] == find_spacegroup(atoms)[0]
        noise = rng.normal(0, 0.1, (len(supercell), 3))
        displaced = supercell.copy()
        displaced.positions += subgroup.symmetrise_forces_and_stress(supercell.cell.array, noise, np.eye(3))[0]
        assert len(SymmetryOperations.from_cell(to_spglib_cell(displaced), 1e-5)) % len(subgroup) == 0
        products = subgroup.rotations[:, None] @ subgroup.rotations
        assert len(np.unique(products.reshape(-1, 9), axis=0)) == len(subgroup)
