import numpy as np
import pytest
from ase.build import bulk
from ase.units import GPa

from ase_uflow.errors import Failure, FailureKind
from ase_uflow.relaxation.settings import RelaxationSettings
from ase_uflow.relaxation.state import RelaxationState
from tests.relaxation.helpers import build_alloy, build_state, run_emt_steps


@pytest.fixture
def state():
    """An unconverged relaxation after two steps."""
    return run_emt_steps(build_state(build_alloy(), fmax=1e-3), 3)


def test_from_atoms_reduces_supercell_to_primitive_cell():
    state = build_state(bulk("Cu", cubic=True))
    assert len(state.atoms) == 1
    assert state.operations_per_atom == 48
    np.testing.assert_allclose(state.build_supercell().positions, bulk("Cu", cubic=True).positions, atol=1e-9)


def test_from_atoms_imposes_no_symmetry_without_symprec():
    state = RelaxationState.from_atoms(bulk("Cu", cubic=True), RelaxationSettings(), symprec=None)
    assert len(state.atoms) == 4
    assert len(state.symmetry) == 1


def test_from_atoms_distinguishes_magnetic_moments():
    atoms = bulk("Fe", cubic=True)
    atoms.set_initial_magnetic_moments([2, -2])
    assert len(build_state(atoms).atoms) == 2


def test_from_atoms_fails_for_overlapping_atoms():
    atoms = build_alloy()
    atoms.positions[1] = atoms.positions[0]
    state = build_state(atoms)
    assert state.failure.kind is FailureKind.OVERLAP
    assert state.is_finished
    assert not state.has_energy


def test_predicted_decrease_approximates_remaining_decrease(state):
    enthalpy, predicted = state.enthalpy, state.predicted_decrease
    state = run_emt_steps(state, 100)
    assert 0.1 < predicted / (enthalpy - state.enthalpy) < 10
    assert state.predicted_decrease == 0


def test_estimate_strain_energy_approximates_gain_of_free_cell():
    fixed = run_emt_steps(build_state(bulk("Cu", a=3.65), fixed_cell=True), 10)
    free = run_emt_steps(build_state(bulk("Cu", a=3.65)), 10)
    assert fixed.atoms.cell.volume == pytest.approx(3.65**3 / 4)
    assert 0.5 < fixed.estimate_strain_energy() / (fixed.enthalpy - free.enthalpy) < 2


def test_reset_discards_evaluation_and_model(state):
    settings, previous_atoms = RelaxationSettings(fixed_cell=True), state.atoms
    state.reset(settings, 1.01 * np.eye(3))
    np.testing.assert_allclose(state.atoms.cell, 1.01 * previous_atoms.cell.array)
    assert state.settings is settings
    assert state.evaluation is None
    assert state.enthalpy_history == []
    assert state.max_force == np.inf
    assert state.optimizer.model is None


def test_reset_keeps_step_count_and_trust_region(state):
    state.optimizer.trust_radius, state.optimizer.backtrack_count = 0.1, 2
    state.reset(state.settings, np.eye(3))
    assert state.step_count == 0
    assert state.total_step_count == 2
    assert state.optimizer.trust_radius == 0.1
    assert state.optimizer.backtrack_count == 2


def test_reset_checks_new_geometry(state):
    state.reset(state.settings, 0.25 * np.eye(3))
    assert state.failure is not None
    state.reset(state.settings, 4 * np.eye(3))
    assert state.failure is None


def test_copy_at_pressure_reuses_evaluation(state):
    compressed = state.copy_at_pressure(10)
    expected = state.enthalpy + 10 * GPa * state.atoms.cell.volume / len(state.atoms)
    assert compressed.enthalpy_history == [pytest.approx(expected)]
    assert compressed.evaluation is state.evaluation


def test_copy_at_pressure_reaches_same_minimum_as_new_relaxation(state):
    continued = run_emt_steps(state.copy_at_pressure(10), 100)
    expected = run_emt_steps(build_state(build_alloy(), pressure_gpa=10, fmax=1e-3), 100)
    assert continued.enthalpy == pytest.approx(expected.enthalpy, abs=1e-5)


@pytest.mark.parametrize(
    "copy_state",
    [lambda state: state.copy_at_pressure(10), lambda state: state.copy_with_evaluation(state.evaluation)],
    ids=["copy_at_pressure", "copy_with_evaluation"],
)
def test_advancing_copy_does_not_change_original(state, copy_state):
    run_emt_steps(copy_state(state), 3)
    expected = run_emt_steps(build_state(build_alloy(), fmax=1e-3), 6)
    assert run_emt_steps(state, 3).enthalpy_history == pytest.approx(expected.enthalpy_history, abs=1e-10)


def test_copy_with_evaluation_shifts_history(state):
    rescored = state.copy_with_evaluation(state.evaluation._replace(energy=state.evaluation.energy + len(state.atoms)))
    np.testing.assert_allclose(rescored.enthalpy_history, np.add(state.enthalpy_history, 1))


def test_copy_with_evaluation_records_failure_in_copy_only(state):
    failure = Failure(FailureKind.NOT_FINITE, "the energy is NaN")
    assert state.copy_with_evaluation(failure).failure is failure
    assert state.failure is None
