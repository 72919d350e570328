"""`Planner`: keeps the population of a search, and chooses the source and the parent of each task."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from ..crystal.similarity import SIMILARITY
from ..generation.request import GenerationRequest
from ..model.model import Model
from ..prediction.pipeline import MAX_POLYTYPES
from ..search.candidate import Candidate
from ..search.context import RelaxationContext
from ..search.denoising import DenoisingSource
from ..search.environments import compute_cutoff
from ..search.label_sources import FlowSource, KnownTypeSource, RandomSource
from ..search.mutations import ExchangeSource, RelocationSource, ShearSource, SoftModeSource, StackingSource
from ..search.pool import CandidatePool
from ..search.scoring import EnthalpyScorer
from ..search.sources import CandidateSource
from ..search.surrogate import Sample, SurrogateFit, compute_fit_rows
from ..search.trials import Experience, TrialContext, compute_cost
from .cell_weights import compute_cell_weights, order_known_types
from .result import CONVERGENCE
from .tasks import SourceFactory, TaskResult, Visit, create_visits

SAMPLED_LABEL_SOURCES = {source.origin: source for source in (FlowSource, RandomSource)}
MUTATION_SOURCES = {
    source.origin: source
    for source in (ExchangeSource, RelocationSource, ShearSource, SoftModeSource, StackingSource, DenoisingSource)
}
# The fraction of the effort that each source gets before any has yielded something.
INITIAL_SHARES = {
    KnownTypeSource.origin: 0.17,
    FlowSource.origin: 0.22,
    RandomSource.origin: 0.16,
    ExchangeSource.origin: 0.11,
    StackingSource.origin: 0.1,
    ShearSource.origin: 0.08,
    RelocationSource.origin: 0.06,
    DenoisingSource.origin: 0.06,
    SoftModeSource.origin: 0.04,
}


@dataclass(frozen=True)
class PlannerConfig:
    """The parameters of `Planner`. *Effort* is in units of `compute_cost`, so that no plan depends on a clock.

    Attributes:
        population_size: The structures that are kept beyond those to be returned.
        reference_count: The members that a task receives.
        max_visit_count: The most recent visits that are not proposed again.
        known_types_per_task: The known types that one task examines.
        fitness_scale_ev_per_atom: The enthalpy that reduces the fitness of a member by a factor of e.
        crowding_exponent: Fitness is divided by the member's rank among similar ones, to this power.
        parent_cost_exponent: A parent is sampled by its fitness, divided by its cost to this power.
        parent_use_exponent: It is also divided by one plus its mutations from the same source, to this power.
        task_overhead_effort: The effort of preparing a batch.
        prior_effort: The effort at the mean yield that is added to the record of each source.
        max_share_factor: The most by which its yield multiplies or divides the share of a source.
        yield_scale_ev_per_atom: A new structure this far above the lowest yields 1/e of one that is level with it.
    """

    population_size: int = 55
    reference_count: int = 10
    max_visit_count: int = 2000
    known_types_per_task: int = 50
    fitness_scale_ev_per_atom: float = 0.03
    crowding_exponent: float = 1.5
    parent_cost_exponent: float = 1.5
    parent_use_exponent: float = 2.0
    task_overhead_effort: float = 500.0
    prior_effort: float = 3000.0
    max_share_factor: float = 2.0
    yield_scale_ev_per_atom: float = 0.02


PLANNER = PlannerConfig()


@dataclass
class SourceStatistics:
    """What one source has cost and yielded. A database stores the fields under these names."""

    task_count: int = 0
    effort: float = 0.0
    total_yield: float = 0.0


class Plan(NamedTuple):
    """The choices for one task. `references` are members of the population, and the first is the parent."""

    origin: str
    create_source: SourceFactory
    references: list[Candidate]
    experience: Experience


def _create_label_source(source_type: Any, argument: Any, context: TrialContext, parent: Candidate) -> CandidateSource:
    return source_type(context, argument)


class Planner:
    """Plans the tasks of a search that returns `top_count` structures. Call `start_population` first.

    Its choices depend only on `context.seed` and on the order of the calls.

    Attributes:
        pool: The population: the best distinct structures so far, lowest first.
        statistics: The statistics of each source, by its origin.
    """

    def __init__(self, request: GenerationRequest, model: Model, context: RelaxationContext, top_count: int) -> None:
        self.pool = CandidatePool(EnthalpyScorer(), max_polytypes=MAX_POLYTYPES)
        self.statistics = {origin: SourceStatistics() for origin in INITIAL_SHARES}
        self._context, self._max_size = context, PLANNER.population_size + top_count
        self._cell_weights = compute_cell_weights(model, request)
        self._type_batches = list(
            batched(order_known_types(model, request), PLANNER.known_types_per_task, strict=False)
        )
        self._fit = SurrogateFit(cutoff=0.0)
        self._visits: deque[Visit] = deque(maxlen=PLANNER.max_visit_count)
        self._mutation_counts: Counter[tuple[Candidate, str]] = Counter()
        self._pending_counts: Counter[str] = Counter()

    def start_population(self, candidates: Iterable[Candidate], samples: Sequence[Sample]) -> None:
        """Make the evaluated `candidates` the population, and fit the surrogate to `samples`."""
        members = self._add_candidates(candidates)
        cutoff = compute_cutoff(self.pool.lowest.fingerprint.volume_per_atom)
        self._visits.extend(create_visits([member.relaxation.configuration for member in members], members, cutoff))
        self._fit = SurrogateFit(cutoff)
        self._fit.add_rows(compute_fit_rows(samples, cutoff, np.random.default_rng(self._context.seed)))

    def _add_candidates(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Add the evaluated `candidates` to the population. Return those that are new structures."""
        pool, previous, candidates = self.pool, list(self.pool.candidates), list(candidates)
        pool.candidates = pool.sort_by_score([*previous, *candidates])[: self._max_size]
        pool.merge_duplicates()
        replaced_enthalpies = np.array([member.enthalpy for member in previous if member.is_merged])
        return [
            candidate
            for candidate in candidates
            if candidate in pool.candidates
            and not (abs(replaced_enthalpies - candidate.enthalpy) < SIMILARITY.duplicate_enthalpy_ev_per_atom).any()
        ]

    def _compute_log_fitness(self) -> np.ndarray:
        """Return a value for each member, which falls with its enthalpy and with its rank among similar members."""
        config, lowest_enthalpy, ranks, values = PLANNER, self.pool.lowest.enthalpy, Counter(), []
        for member in self.pool.candidates:
            # The variants of one structure tend to share these counts.
            niche = member.atom_count, member.operation_count, len(member.relaxation.symmetry.orbits.sizes)
            ranks[niche] += 1
            crowding = config.crowding_exponent * math.log(ranks[niche])
            values.append((lowest_enthalpy - member.enthalpy) / config.fitness_scale_ev_per_atom - crowding)
        return np.array(values)

    def _select_parent(self, origin: str, rng: np.random.Generator) -> Candidate:
        config, members, scores = PLANNER, self.pool.candidates, self._compute_log_fitness()
        scores -= config.parent_cost_exponent * np.log(
            [compute_cost(item.relaxation.configuration) for item in members]
        )
        scores -= config.parent_use_exponent * np.log1p([self._mutation_counts[member, origin] for member in members])
        parent = members[np.argmax(scores + rng.gumbel(size=len(members)))]
        self._mutation_counts[parent, origin] += 1
        return parent

    def _count_tasks(self, origin: str) -> int:
        return self.statistics[origin].task_count + self._pending_counts[origin]

    def _is_available(self, origin: str) -> bool:
        if origin == KnownTypeSource.origin:
            return self._count_tasks(origin) < len(self._type_batches)
        if origin == SoftModeSource.origin:
            return not self._context.keep_symmetry
        is_constrained = self._context.keep_symmetry or self._context.settings.fixed_cell
        if origin == StackingSource.origin:
            return not is_constrained
        if origin == DenoisingSource.origin:
            return not is_constrained and self._cell_weights is not None
        return origin in MUTATION_SOURCES or self._cell_weights is not None

    def select_origin(self) -> str:
        """Return the source whose effort, with that of its pending tasks, is furthest below the share it has earned."""
        config, statistics = PLANNER, self.statistics.values()
        total_effort = sum(source.effort for source in statistics) + config.prior_effort
        effort_per_yield = total_effort / (sum(source.total_yield for source in statistics) + 1)

        def compute_relative_effort(origin: str) -> float:
            source = self.statistics[origin]
            factor = (source.total_yield * effort_per_yield + config.prior_effort) / (
                source.effort + config.prior_effort
            )
            share = INITIAL_SHARES[origin] * np.clip(factor, 1 / config.max_share_factor, config.max_share_factor)
            task_effort = (source.effort + config.task_overhead_effort) / (source.task_count + 1)
            return (source.effort + (self._pending_counts[origin] + 1) * task_effort) / share

        return min(filter(self._is_available, INITIAL_SHARES), key=compute_relative_effort)

    def _create_experience(self, origin: str) -> Experience:
        """Return the experience for `origin`. Independent starts may revisit the lowest until it has enough hits."""
        lowest, descriptors = self.pool.lowest, np.array([visit.descriptor for visit in self._visits])
        if origin not in MUTATION_SOURCES and lowest.count < CONVERGENCE.min_hit_count:
            excesses = np.array([visit.enthalpy for visit in self._visits]) - lowest.enthalpy
            descriptors = descriptors[excesses > SIMILARITY.degenerate_enthalpy_ev_per_atom]
        return Experience(self._fit.cutoff, descriptors, self._fit.create_surrogate())

    def plan_task(self, rng: np.random.Generator) -> Plan:
        """Return the plan of the next task. Pass it to `record_result` when the task has run."""
        origin = self.select_origin()
        parent = lowest = self.pool.lowest
        if origin in MUTATION_SOURCES:
            create_source, parent = MUTATION_SOURCES[origin], self._select_parent(origin, rng)
        elif origin in SAMPLED_LABEL_SOURCES:
            create_source = partial(_create_label_source, SAMPLED_LABEL_SOURCES[origin], self._cell_weights)
        else:
            create_source = partial(
                _create_label_source, KnownTypeSource, self._type_batches[self._count_tasks(origin)]
            )
        self._pending_counts[origin] += 1
        fittest = [self.pool.candidates[index] for index in np.argsort(-self._compute_log_fitness(), kind="stable")]
        references = list(dict.fromkeys([parent, lowest, *fittest]))[: PLANNER.reference_count]
        return Plan(origin, create_source, references, self._create_experience(origin))

    def record_result(self, plan: Plan, result: TaskResult) -> None:
        """Merge `result` into the population, and credit its best new structure to the source of `plan`."""
        for member, hit_count in zip(plan.references, result.hit_counts, strict=True):
            member.count += hit_count
        self._visits.extend(result.visits)
        self._fit.add_rows(result.fit_rows)
        lowest_enthalpy = self.pool.lowest.enthalpy
        new_enthalpy = min(
            (candidate.enthalpy for candidate in self._add_candidates(result.candidates)), default=np.inf
        )
        source = self.statistics[plan.origin]
        self._pending_counts[plan.origin] -= 1
        source.task_count += 1
        source.effort += PLANNER.task_overhead_effort + result.cost
        source.total_yield += math.exp(min((lowest_enthalpy - new_enthalpy) / PLANNER.yield_scale_ev_per_atom, 1))
