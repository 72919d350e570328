import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from ase_uflow.calculators import resolve_potential
from ase_uflow.potentials.base import Configuration
from ase_uflow.search.surrogate import SurrogateFit, compute_fit_rows
from ase_uflow.search.trial_batch import TrialBatch

CUTOFF = 4.8


def build_samples(count, seed):
    rng, configurations = np.random.default_rng(seed), []
    for _ in range(count):
        atoms = bulk("Cu", cubic=True, a=rng.uniform(3.6, 3.95))
        atoms.symbols[rng.integers(4)] = "Au"
        atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.03, (3, 3))), scale_atoms=True)
        atoms.rattle(0.1, rng=rng)
        configurations.append(Configuration.from_atoms(atoms))
    return list(zip(configurations, resolve_potential(EMT()).evaluate(configurations), strict=True))


@pytest.fixture(scope="module")
def surrogate():
    fit = SurrogateFit(CUTOFF)
    fit.add_rows(compute_fit_rows(build_samples(60, seed=0), CUTOFF, np.random.default_rng(0)))
    return fit.create_surrogate()


def test_compute_energies_reproduces_unseen_energies_and_forces(surrogate):
    configurations, evaluations = zip(*build_samples(8, seed=1), strict=True)
    batch = TrialBatch(configurations, CUTOFF)
    neighbours = batch.find_neighbours()
    energies, gradients = surrogate.compute_energies(batch, neighbours)
    expected = np.array([evaluation.energy / 4 for evaluation in evaluations])
    assert np.abs(batch.average_over_atoms(energies) - expected).mean() < 0.15 * expected.std()
    forces = gradients.sum(axis=1)
    np.subtract.at(forces, neighbours.indices, gradients)
    expected_forces = np.concatenate([evaluation.forces for evaluation in evaluations])
    assert np.std(forces - expected_forces) < 0.15 * expected_forces.std()


def test_minimize_compresses_a_cell_under_pressure(surrogate):
    volumes = []
    for pressure in 0.0, 0.05:
        batch = TrialBatch([build_samples(1, seed=2)[0][0]], CUTOFF)
        batch.minimize(surrogate.compute_energies, np.geomspace(0.2, 0.01, 40), fixed_cell=False, pressure=pressure)
        volumes.append(batch.configurations[0].atoms.cell.volume)
    assert volumes[0] == pytest.approx(3.71**3, rel=0.03)  # EMT's volume
    assert volumes[1] < 0.97 * volumes[0]


def test_create_surrogate_needs_enough_samples():
    fit = SurrogateFit(CUTOFF)
    fit.add_rows(compute_fit_rows(build_samples(3, seed=0), CUTOFF, np.random.default_rng(0)))
    assert fit.create_surrogate() is None
