import numpy as np
import pytest

from ase_uflow.crystal.neighbours import find_neighbours
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.potentials.base import Configuration
from ase_uflow.relaxation.constraints import impose_symmetry
from ase_uflow.search.environments import EnvironmentModel, compute_cutoff, compute_descriptors
from ase_uflow.search.moves import copy_configuration, relocate_orbits
from ase_uflow.search.trial_batch import TrialBatch
from tests.helpers import build_quartz, build_rutile

QUARTZ = Configuration(*impose_symmetry(build_quartz(), 0.01))
CUTOFF = compute_cutoff(QUARTZ.atoms.cell.volume / 9)
MODEL = EnvironmentModel.from_structures([QUARTZ], np.ones(1), CUTOFF)


@pytest.mark.parametrize("fixed_cell", [False, True])
def test_minimize_rebuilds_tetrahedra_under_symmetry(fixed_cell):
    rng, trials = np.random.default_rng(0), [copy_configuration(QUARTZ) for _ in range(8)]
    for trial in trials * 3:
        relocate_orbits(trial, rng, fixed_cell)
    steps = np.geomspace(0.5, 0.02, 60)
    mismatches = TrialBatch(trials, CUTOFF).minimize(MODEL.compute_mismatches, steps, fixed_cell=fixed_cell)
    best = trials[mismatches.argmin()].atoms
    bonds = find_neighbours(best.cell.array, best.positions, 1.8, np.flatnonzero(best.numbers == 14))
    assert np.bincount(bonds.centres).tolist() == [4, 4, 4]
    assert bonds.lengths == pytest.approx(1.61, abs=0.08)
    for atoms, _, _ in trials:
        assert find_spacegroup(atoms, 1e-4)[0] == 154
        assert atoms.cell.volume == pytest.approx(QUARTZ.atoms.cell.volume)
        assert np.allclose(atoms.cell, QUARTZ.atoms.cell) == fixed_cell


def test_whiten_descriptors_separates_structures_but_not_their_cells():
    stishovite = build_rutile()
    stishovite.numbers[stishovite.numbers == 22] = 14
    others = [Configuration.from_atoms(atoms) for atoms in (QUARTZ.atoms.repeat((2, 1, 1)), stishovite)]
    quartz, supercell, other = MODEL.whiten_descriptors(compute_descriptors([QUARTZ, *others], CUTOFF))
    assert np.linalg.norm(supercell - quartz) < 0.05
    assert np.linalg.norm(other - quartz) > 3
