"""One relaxation step in two halves, so that the evaluation between them can be batched."""

from ase.atoms import Atoms

from ..errors import Failure
from ..potentials.base import Configuration, Evaluation
from .optimizer import QuadraticModel
from .preconditioner import Preconditioner
from .state import RelaxationState, compute_enthalpy_and_virial, detect_invalid_geometry


def propose_step(state: RelaxationState) -> Configuration | None:
    """Return the next geometry to evaluate: `state.atoms` at first, and afterwards the optimiser's proposal.

    If backtracking finds no valid geometry, set `state.failure` and return None.
    """
    if state.evaluation is None:
        return state.configuration
    trial = state.atoms.copy()
    while True:
        trial.cell, trial.positions = state.optimizer.propose_geometry()
        failure = detect_invalid_geometry(trial, state.settings.pressure_gpa)
        if failure is None:
            return Configuration(trial, state.symmetry, state.supercell_map)
        if not state.optimizer.backtrack():
            state.failure = failure
            return None


def apply_evaluation(state: RelaxationState, trial: Atoms, evaluation: Evaluation | Failure) -> None:
    """Accept or reject the geometry `trial` from `propose_step`, given its `evaluation`. A failure ends `state`."""
    if isinstance(evaluation, Failure):
        state.failure = evaluation
        return
    optimizer = state.optimizer
    enthalpy, virial = compute_enthalpy_and_virial(trial, evaluation, state.settings.pressure_gpa)
    if optimizer.model is not None and not optimizer.update(enthalpy, state.enthalpy, evaluation.forces, virial):
        state.enthalpy_history.append(state.enthalpy)
        return
    if optimizer.model is None:
        preconditioner = Preconditioner.from_atoms(
            trial, state.symmetry, state.fixed_mask, fixed_cell=state.settings.fixed_cell
        )
        optimizer.model = QuadraticModel.from_preconditioner(preconditioner, evaluation.forces, virial)
    elif optimizer.model.is_out_of_range:
        preconditioner = optimizer.model.preconditioner.recentre(trial, state.symmetry)
        optimizer.model = optimizer.model.copy_with_preconditioner(preconditioner, evaluation.forces, virial)
    state.atoms, state.evaluation = trial, evaluation
    state.enthalpy_history.append(enthalpy)
    state.max_force = state.compute_max_force(evaluation.forces, virial)
