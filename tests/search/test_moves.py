import numpy as np
import pytest
from ase.build import bulk

from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.potentials.base import Configuration
from ase_uflow.relaxation.constraints import impose_symmetry
from ase_uflow.search.moves import copy_configuration, exchange_elements, excite_soft_modes, relocate_orbits, shear_cell
from ase_uflow.search.stacking import restack_layers
from tests.helpers import build_random_crystal, is_same_crystal


@pytest.mark.parametrize("move", [exchange_elements, excite_soft_modes, relocate_orbits, shear_cell])
@pytest.mark.parametrize(("group", "fixed_cell"), [(2, False), (14, True), (36, False), (148, False)])
def test_move_changes_a_structure_within_its_symmetry(move, group, fixed_cell):
    rng = np.random.default_rng(group)
    parent = Configuration(*impose_symmetry(build_random_crystal(group, rng), 1e-3))
    trial = copy_configuration(parent)
    move(trial, rng, fixed_cell)
    assert find_spacegroup(trial.atoms, 1e-4)[0] == group
    assert sorted(trial.atoms.numbers) == sorted(parent.atoms.numbers)
    assert not np.allclose(trial.atoms.positions, parent.atoms.positions, atol=0.05)
    assert not fixed_cell or np.allclose(trial.atoms.cell, parent.atoms.cell)
    assert (trial.atoms.numbers != parent.atoms.numbers).any() == (move is exchange_elements)


@pytest.mark.parametrize("doubled", [False, True])
def test_restack_layers_keeps_the_density_and_the_composition(doubled):
    rng = np.random.default_rng(0)
    for group in 1, 12, 62, 166:
        parent = build_random_crystal(group, rng)
        atoms = restack_layers(parent, rng, doubled=doubled)
        assert atoms.cell.volume == pytest.approx((1 + doubled) * parent.cell.volume)
        assert sorted(atoms.numbers) == sorted(parent.numbers.tolist() * (1 + doubled))


def test_restack_layers_twins_fcc_into_hcp():
    rng, expected = np.random.default_rng(0), bulk("Cu", "hcp", a=3.6 / 2**0.5)
    stackings = (restack_layers(bulk("Cu", a=3.6), rng, doubled=True) for _ in range(1000))
    assert any(is_same_crystal(atoms, expected) for atoms in stackings if find_spacegroup(atoms, 1e-3)[0] == 194)
