"""Runs many relaxations in batches and, if the potential allows it, in worker processes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

from .._utils.parallel import map_adaptive, map_parallel
from .._utils.threads import limit_to_one_thread
from ..crystal.validation import MIN_DISTANCE_RATIO_RELAXED, compute_distance_ratio
from ..potentials.base import Potential
from .collapse import COLLAPSE, detect_collapse
from .state import RelaxationState
from .step import apply_evaluation, propose_step

STRUCTURE_OVERHEAD_ATOMS = 1  # the fixed cost of a structure in a batch, in symmetry-distinct atoms


def partition_into_batches(states: Sequence[RelaxationState], batch_size: int) -> list[list[int]]:
    """Group the indices of `states`, most expensive first, into batches of at most `batch_size` distinct atoms.

    A larger structure forms its own batch. The batches, and so the rounding, do not depend on the number of workers.
    """
    costs = [STRUCTURE_OVERHEAD_ATOMS + len(state.atoms) / len(state.symmetry) for state in states]
    batches: list[list[int]] = []
    batch_cost = 0.0
    for index in sorted(range(len(states)), key=lambda index: -costs[index]):
        batch_cost += costs[index]
        if not batches or batch_cost > batch_size:
            batches.append([])
            batch_cost = costs[index]
        batches[-1].append(index)
    return batches


def _needs_collapse_check(state: RelaxationState, previous_volume: float) -> bool:
    """Return whether `state` has an energy and is finished, still shrinking fast, or has an impossible contact."""
    if not state.has_energy:
        return False
    is_shrinking = state.atoms.cell.volume < COLLAPSE.suspect_volume_ratio * previous_volume
    if state.is_finished or (is_shrinking and state.step_count >= COLLAPSE.min_suspect_steps):
        return True
    return compute_distance_ratio(state.atoms, MIN_DISTANCE_RATIO_RELAXED) < MIN_DISTANCE_RATIO_RELAXED


def _run_batch(potential: Potential, max_evaluations: int, states: list[RelaxationState]) -> list[RelaxationState]:
    """Advance `states` in place, with one call of `potential` per step, and return them."""
    previous_volumes = {state: state.atoms.cell.volume for state in states if not state.is_finished}
    with limit_to_one_thread() if potential.is_builtin else nullcontext():
        for _ in range(max_evaluations):
            trials = {state: trial for state in states if not state.is_finished and (trial := propose_step(state))}
            if not trials:
                break
            evaluations = potential.try_evaluate(list(trials.values()))
            for (state, trial), evaluation in zip(trials.items(), evaluations, strict=True):
                apply_evaluation(state, trial.atoms, evaluation)
                if state.failure is None and state.is_near_minimum:
                    state.failure = potential.detect_spurious_minimum(state.configuration)
        for state, previous_volume in previous_volumes.items():
            if _needs_collapse_check(state, previous_volume):
                assert state.evaluation is not None
                pressure_gpa = state.settings.pressure_gpa
                state.failure = detect_collapse(potential, state.configuration, state.evaluation, pressure_gpa)
    return states


def run_steps(
    states: Sequence[RelaxationState],
    potential: Potential,
    max_evaluations: int,
    workers: int | None,
    on_progress: Callable[[int], None] | None = None,
) -> list[RelaxationState]:
    """Advance each of `states` until it has finished or has had `max_evaluations` further evaluations.

    Args:
        states: The relaxations. Those that run in this process are modified in place.
        potential: The potential to relax with.
        max_evaluations: The limit for each state, including the evaluation of its initial geometry.
        workers: The number of processes, if `potential` supports workers. None uses every core once there has been
            enough work to amortise starting them.
        on_progress: Called with the number of states in each completed batch.

    Returns:
        The advanced states, in order. Callers must use these, since workers return copies.
    """
    batch_indices = partition_into_batches(states, potential.batch_size)
    batches = [[states[index] for index in indices] for indices in batch_indices]
    run_batch = partial(_run_batch, potential, max_evaluations)
    if potential.supports_workers and len(batches) > 1:
        results = map_adaptive(run_batch, batches) if workers is None else map_parallel(run_batch, batches, workers)
    else:
        results = map(run_batch, batches)
    advanced_states = list(states)
    for indices, batch in zip(batch_indices, results, strict=True):
        for index, state in zip(indices, batch, strict=True):
            advanced_states[index] = state
        if on_progress is not None:
            on_progress(len(indices))
    return advanced_states
