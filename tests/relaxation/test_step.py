import numpy as np
import pytest

from ase_uflow.errors import Failure, FailureKind
from ase_uflow.relaxation import step
from ase_uflow.relaxation.optimizer import TRUST_REGION
from ase_uflow.relaxation.step import apply_evaluation, propose_step
from tests.relaxation.helpers import build_alloy, build_state, run_emt_steps


@pytest.fixture
def state():
    """A relaxation whose initial geometry has been evaluated."""
    return run_emt_steps(build_state(build_alloy()), 1)


def change_energy(evaluation, difference):
    return evaluation._replace(energy=evaluation.energy + difference)


def test_propose_step_starts_with_initial_geometry():
    state = build_state(build_alloy())
    assert propose_step(state).atoms == state.atoms


def test_propose_step_is_limited_by_trust_radius(state):
    state.optimizer.trust_radius = 0.01
    propose_step(state)
    assert state.optimizer.model.preconditioner.measure_step(state.optimizer.pending_step) == pytest.approx(0.01)


def test_propose_step_fails_after_max_backtracks(state, monkeypatch):
    failure, distances = Failure(FailureKind.OVERLAP, "two atoms coincide"), []

    def reject_geometry(atoms, pressure_gpa):
        distances.append(np.linalg.norm(atoms.positions - state.atoms.positions))
        return failure

    monkeypatch.setattr(step, "detect_invalid_geometry", reject_geometry)
    assert propose_step(state) is None
    assert state.failure is failure
    assert len(distances) == TRUST_REGION.max_backtracks + 1
    np.testing.assert_allclose(np.divide(distances[:-1], distances[1:]), TRUST_REGION.backtrack_divisor, rtol=0.05)


def test_apply_evaluation_accepts_downhill_step(state):
    state.optimizer.trust_radius = 0.01
    trial = propose_step(state).atoms
    apply_evaluation(state, trial, change_energy(state.evaluation, -1))
    assert state.atoms is trial
    assert state.optimizer.trust_radius == pytest.approx(0.02)


def test_apply_evaluation_rejects_uphill_step(state):
    state.optimizer.trust_radius = 0.01
    atoms, enthalpy = state.atoms, state.enthalpy
    apply_evaluation(state, propose_step(state).atoms, change_energy(state.evaluation, 1))
    assert state.atoms is atoms
    assert state.enthalpy_history == [enthalpy, enthalpy]
    assert state.optimizer.trust_radius == pytest.approx(0.005)


def test_apply_evaluation_accepts_uphill_step_at_min_radius(state):
    state.optimizer.trust_radius = TRUST_REGION.min_radius_angstrom
    trial = propose_step(state).atoms
    apply_evaluation(state, trial, change_energy(state.evaluation, 1))
    assert state.atoms is trial
