"""The unit of work of a search: one source proposes a batch, which is relaxed for as long as it is competitive."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._utils.threads import limit_to_one_thread
from ..crystal.similarity import SIMILARITY
from ..errors import Failure
from ..generation.generator import UFlowGenerator
from ..generation.request import GenerationRequest
from ..potentials.base import Configuration
from ..potentials.recording import RecordingPotential
from ..relaxation.state import compute_enthalpy_and_virial
from ..search.candidate import Candidate, CandidateStatus
from ..search.context import RelaxationContext
from ..search.environments import compute_descriptors
from ..search.estimates import EstimateConfig, estimate_optimistic_enthalpy
from ..search.pool import CandidatePool
from ..search.scheduler import CandidateSummary, select_active_candidates
from ..search.scoring import EnthalpyScorer
from ..search.sources import CandidateSource
from ..search.surrogate import FitRows, Sample, compute_fit_rows
from ..search.symmetrization import symmetrize_candidates
from ..search.trials import Experience, TrialContext, compute_cost

# Creates the source of a task from its context and the first of its references.
type SourceFactory = Callable[[TrialContext, Candidate], CandidateSource]


@dataclass(frozen=True)
class RejectionConfig:
    """When a relaxation is abandoned.

    Attributes:
        round_step_count: The evaluations between two decisions.
        window_ev_per_atom: A relaxation continues while it can end within this of the lowest enthalpy.
        estimates: The parameters of the optimistic estimate.
    """

    round_step_count: int = 2
    window_ev_per_atom: float = 0.02
    estimates: EstimateConfig = EstimateConfig(
        optimistic_decrease_factor=5, recent_step_count=3, initial_margin_ev_per_atom=0.08, margin_half_life_steps=5
    )


REJECTION = RejectionConfig()
SAMPLES_PER_TASK = 32  # for the surrogate; each costs about a fifth of an evaluation


class Task(NamedTuple):
    """The input of `run_task`. It shares no mutable object with the search, so it may run in any process.

    Attributes:
        index: The 0-based number of the task, which seeds it together with `context.seed`.
        create_source: Creates the source.
        references: Copies of good structures, each with a `count` of 0. The first is the parent of a mutation.
        experience: What the search has learned.
        request: The composition and the constraints.
        context: The potential and the settings.
        load_generator: Returns the generator of the process that runs the task.
        max_evaluations: The number of evaluations after which no relaxation continues.
        deadline: The `time.time()` after which none continues.
    """

    index: int
    create_source: SourceFactory
    references: list[Candidate]
    experience: Experience
    request: GenerationRequest
    context: RelaxationContext
    load_generator: Callable[[], UFlowGenerator]
    max_evaluations: int
    deadline: float


class Visit(NamedTuple):
    """The descriptor of a structure, and the enthalpy in eV/atom to which it relaxed."""

    descriptor: np.ndarray
    enthalpy: float


def create_visits(
    configurations: Sequence[Configuration], candidates: Sequence[Candidate], cutoff: float
) -> list[Visit]:
    """Return a visit for each of `configurations`, which relaxed to the matching one of `candidates`."""
    descriptors = compute_descriptors(configurations, cutoff) if configurations else []
    return [
        Visit(descriptor, candidate.enthalpy) for descriptor, candidate in zip(descriptors, candidates, strict=True)
    ]


class TaskResult(NamedTuple):
    """The output of `run_task`.

    Attributes:
        candidates: The evaluated trials that duplicate no reference.
        hit_counts: The number of independent starts that reached each reference.
        failures: The reasons of the trials that failed.
        visits: The descriptors of the start and the end of each relaxation, with the enthalpy at its end.
        fit_rows: The equations for the surrogate.
        evaluation_count: The evaluations of the potential.
        cost: The sum of `compute_cost` over those evaluations.
    """

    candidates: list[Candidate]
    hit_counts: list[int]
    failures: list[Failure]
    visits: list[Visit]
    fit_rows: FitRows | None
    evaluation_count: int
    cost: float


def copy_candidate(candidate: Candidate, count: int) -> Candidate:
    """Return a copy of the evaluated `candidate` with this `count`, and without its probability and its cache."""
    copy, state = replace(candidate, count=count, probability=None), candidate.relaxation
    copy.set_relaxation(replace(state, optimizer=state.optimizer.copy(), enthalpy_history=list(state.enthalpy_history)))
    return copy


def select_samples(potential: RecordingPotential, lowest: Candidate, max_count: int) -> list[Sample]:
    """Return up to `max_count` evaluations of `potential`, evenly spaced. One below `lowest` has collapsed."""
    min_enthalpy = lowest.enthalpy - SIMILARITY.duplicate_enthalpy_ev_per_atom
    samples = [
        (configuration, result)
        for configuration, result in potential.records
        if not isinstance(result, Failure)
        and compute_enthalpy_and_virial(configuration.atoms, result, lowest.settings.pressure_gpa)[0] > min_enthalpy
    ]
    return [samples[index] for index in np.linspace(0, len(samples) - 1, min(max_count, len(samples)), dtype=int)]


def summarize_trial(trial: Candidate, lowest_enthalpy: float) -> CandidateSummary:
    """Return the scheduler's summary of `trial`. Scores are depths in eV/atom below the top of the window."""
    if not trial.is_evaluated:
        return CandidateSummary(trial.status, 0.0, 0.0, is_required=True)
    optimistic_excess = estimate_optimistic_enthalpy(trial.relaxation, REJECTION.estimates) - lowest_enthalpy
    score = REJECTION.window_ev_per_atom - optimistic_excess
    return CandidateSummary(trial.status, score, score)


def _relax_trials(trials: Sequence[Candidate], pool: CandidatePool, task: Task, potential: RecordingPotential) -> None:
    """Relax `trials` until each has converged, is hopeless or duplicates another structure, or a limit is reached."""
    context = replace(task.context, relaxer=potential)
    while time.time() < task.deadline and (remaining_count := task.max_evaluations - len(potential.records)) > 0:
        summaries = [summarize_trial(trial, pool.lowest.enthalpy) for trial in trials]
        active = [trials[index] for index in select_active_candidates(summaries, [0.0], 1)[:remaining_count]]
        if not active:
            max_enthalpy = pool.lowest.enthalpy + REJECTION.window_ev_per_atom
            finished = [trial for trial in trials if trial.status is CandidateStatus.RELAXED]
            symmetrize_candidates([trial for trial in finished if trial.enthalpy < max_enthalpy], context)
            return
        context.relax_candidates(active, min(REJECTION.round_step_count, remaining_count // len(active)))
        pool.merge_duplicates([trial for trial in active if trial.is_nearly_converged], representatives=task.references)


def run_task(task: Task) -> TaskResult:
    """Let the source of `task` propose one batch, and relax it."""
    if time.time() >= task.deadline:
        return TaskResult([], [0] * len(task.references), [], [], None, 0, 0)
    rng, cutoff = np.random.default_rng([task.context.seed, task.index]), task.experience.cutoff
    context = TrialContext(task.request, task.context, task.load_generator, task.experience, rng)
    pool, potential = CandidatePool(EnthalpyScorer()), RecordingPotential(task.context.relaxer)
    pool.add(task.references)
    with limit_to_one_thread():
        trials = task.create_source(context, task.references[0]).propose_candidates(pool) or []
        starts = {trial: trial.start_relaxation().configuration for trial in trials}
    pool.add(trials)
    _relax_trials(trials, pool, task, potential)

    started = [trial for trial in trials if trial.relaxation.enthalpy_history]
    remaining = [trial for trial in trials if trial.is_evaluated and not trial.is_merged]
    configurations = [starts[trial] for trial in started] + [trial.relaxation.configuration for trial in remaining]
    with limit_to_one_thread():
        return TaskResult(
            [copy_candidate(trial, trial.count) for trial in remaining],
            [reference.count for reference in task.references],
            [trial.failure for trial in trials if trial.failure is not None],
            create_visits(configurations, started + remaining, cutoff),
            compute_fit_rows(select_samples(potential, pool.lowest, SAMPLES_PER_TASK), cutoff, rng),
            len(potential.records),
            sum(compute_cost(configuration) for configuration, _ in potential.records),
        )
