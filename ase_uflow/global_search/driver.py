"""`SearchDriver`: runs the stages of one search, and accounts for its effort."""

import logging
import math
import time
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import info_keys
from .._utils.parallel import PENDING_TASKS_PER_WORKER
from .._utils.threads import limit_to_one_thread
from ..crystal.similarity import SIMILARITY
from ..errors import Failure, FailureKind
from ..generation.generator import UFlowGenerator
from ..generation.request import GenerationRequest
from ..potentials.fingerprint import compute_fingerprint_info
from ..potentials.recording import RecordingPotential
from ..prediction.options import Options
from ..prediction.pipeline import build_ranking, create_search, create_sources, mark_known_types
from ..prediction.results import build_result, validate_survivors
from ..search.candidate import Candidate
from ..search.context import RelaxationContext
from ..search.loop import SearchLoop
from ..search.rattle import RattleTest
from ..search.stability import DistortionSource
from .execution import TaskQueue
from .options import Budget
from .planner import Plan, Planner, SourceStatistics
from .result import HistoryEntry, SearchResult
from .store import StoredSearch, write_search
from .tasks import Task, TaskResult, copy_candidate, select_samples

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DriverConfig:
    """The parameters of `SearchDriver`.

    Attributes:
        max_task_evaluations: The evaluations that one task may use.
        min_task_evaluations: With fewer left, no task starts.
        repeatable_queue_length: The queued tasks of a search without a time limit, unless it has more workers.
        max_idle_task_count: The consecutive tasks without a new trial after which the sources are exhausted.
        final_evaluation_count: The evaluations that are reserved for converging and testing the results.
        max_final_fraction: The largest fraction of the budget that is reserved for that.
        min_gain_ev_per_atom: The decrease of the lowest enthalpy that adds an entry to the history.
        save_interval_seconds: The time between two writes of the database.
        initial_sample_count: The evaluations of the first stage to which the surrogate is fitted.
        reproduction_tolerance_ev_per_atom: How closely the potential must reproduce a stored lowest enthalpy.
    """

    max_task_evaluations: int = 400
    min_task_evaluations: int = 20
    repeatable_queue_length: int = 4
    max_idle_task_count: int = 30
    final_evaluation_count: int = 40
    max_final_fraction: float = 0.2
    min_gain_ev_per_atom: float = 0.0005
    save_interval_seconds: float = 20.0
    initial_sample_count: int = 100
    reproduction_tolerance_ev_per_atom: float = 0.001


DRIVER = DriverConfig()


@dataclass
class SearchProgress:
    """The totals over all calls of one search. A database stores the fields under these names."""

    evaluation_count: int = 0
    seconds: float = 0.0
    task_count: int = 0
    history: list[HistoryEntry] = field(default_factory=list)


class SearchDriver:
    """One call of a search. Call `start_from_prediction` or `resume`, and then the other public methods.

    Args:
        request: The composition and the constraints.
        options: The options.
        context: The potential and the settings.
        load_generator: Returns the generator of the calling process. It must be picklable.
        budget: The limits of this call.
        start_time: The `time.time()` from which the time limit counts.
    """

    def __init__(
        self,
        request: GenerationRequest,
        options: Options,
        context: RelaxationContext,
        load_generator: Callable[[], UFlowGenerator],
        budget: Budget,
        start_time: float,
    ) -> None:
        self.request, self.options, self.context = request, options, context
        self.load_generator, self.budget = load_generator, budget
        self.progress = SearchProgress()
        with limit_to_one_thread():
            self.planner = Planner(request, load_generator().model, context, options.top)
        self._start_time = self._last_update_time = start_time
        self._recorder = RecordingPotential(context.relaxer)
        self._local_context = replace(context, relaxer=self._recorder)
        self._previous_evaluation_count = 0
        self._seconds_per_evaluation = 0.0
        self._initial_lowest: Candidate | None = None
        self._calculator_errors: list[Failure] = []

    @property
    def used_budget(self) -> Budget:
        """The time and the evaluations of this call so far."""
        return Budget(time.time() - self._start_time, self.progress.evaluation_count - self._previous_evaluation_count)

    def _update_progress(self, origin: str) -> None:
        """Account for the time and the local evaluations, and credit any lower enthalpy to `origin`."""
        progress, now = self.progress, time.time()
        progress.evaluation_count += len(self._recorder.records)
        progress.seconds += now - self._last_update_time
        self._recorder.records, self._last_update_time = [], now
        if not self.planner.pool.evaluated:
            return
        lowest = self.planner.pool.lowest
        min_enthalpy = lowest.enthalpy - SIMILARITY.duplicate_enthalpy_ev_per_atom
        while progress.history and progress.history[-1].enthalpy_per_atom < min_enthalpy:
            progress.history.pop()  # that structure has since collapsed
        if (
            not progress.history
            or lowest.enthalpy < progress.history[-1].enthalpy_per_atom - DRIVER.min_gain_ev_per_atom
        ):
            progress.history.append(
                HistoryEntry(progress.evaluation_count, progress.seconds, float(lowest.enthalpy), origin)
            )
            symbol = lowest.fingerprint.spacegroup[1]
            logger.info(
                "%.0f s: %.4f eV/atom in %s, %d atoms (%s)",
                progress.seconds,
                lowest.enthalpy,
                symbol,
                lowest.atom_count,
                origin,
            )

    def _start_population(self, candidates: list[Candidate], origin: str, start_time: float) -> None:
        """Make `candidates` the population. Their evaluations began at the `time.time()` `start_time`."""
        self._seconds_per_evaluation = (time.time() - start_time) / max(len(self._recorder.records), 1)
        if candidates:
            self._initial_lowest = copy_candidate(min(candidates, key=lambda candidate: candidate.enthalpy), count=0)
            samples = select_samples(self._recorder, self._initial_lowest, DRIVER.initial_sample_count)
            with limit_to_one_thread():
                self.planner.start_population([copy_candidate(item, item.count) for item in candidates], samples)
        self._update_progress(origin)

    def start_from_prediction(self) -> None:
        """Run `predict` to its end, whatever the budget, and make its evaluated candidates the population."""
        generator, context, start_time = self.load_generator(), self._local_context, time.time()
        sources = create_sources(self.request.composition, self.options, generator, context)
        search = create_search(sources, self.options, generator.metadata.ranking, context)
        try:
            search.rank_candidates(self.options.top)
            validate_survivors(search.pool.candidates)
        finally:  # an interrupted search returns what it has
            self._start_population(search.pool.evaluated, "predict", start_time)

    def resume(self, stored: StoredSearch, path: Path) -> None:
        """Continue the `stored` search. Raise `ValueError` that names `path` unless the potential reproduces it."""
        if not stored.structures:
            raise ValueError(f"{path}: the search must have a structure; got none. Delete the file to start again")
        candidates, start_time = self._local_context.create_candidates(stored.structures, "stored"), time.time()
        self._local_context.relax_candidates(candidates, 1)
        for candidate, atoms in zip(candidates, stored.structures, strict=True):
            candidate.count = atoms.info[info_keys.CANDIDATES]
            candidate.unstable = atoms.info.get(info_keys.UNSTABLE)
            candidate.distortion_of = atoms.info.get(info_keys.DISTORTION_OF)
        stored_enthalpy = stored.structures[0].info[info_keys.ENTHALPY_PER_ATOM]
        if abs(candidates[0].enthalpy - stored_enthalpy) > DRIVER.reproduction_tolerance_ev_per_atom:
            raise ValueError(
                f"{path}: the search was computed with another potential; this {self.context.relaxer.name} does not "
                "reproduce its lowest enthalpy. Use the original potential or a new database"
            )
        values = dict(stored.progress)
        self.planner.statistics |= {
            origin: SourceStatistics(**fields) for origin, fields in values.pop("sources").items()
        }
        history = [HistoryEntry(*entry) for entry in values.pop("history")]
        self.progress = SearchProgress(**values, history=history)
        self._previous_evaluation_count = self.progress.evaluation_count
        self._start_population([candidate for candidate in candidates if candidate.is_evaluated], "stored", start_time)

    def save(self, path: Path, settings: dict[str, Any]) -> None:
        """Write the population, lowest first, with `settings` and the progress to the database at `path`."""
        pool, atom_count = self.planner.pool, self.request.composition.atom_count
        sources = {origin: asdict(statistics) for origin, statistics in self.planner.statistics.items()}
        structures = [build_result(member, self.context, atom_count) for member in pool.sort_by_score(pool.evaluated)]
        write_search(path, settings, asdict(self.progress) | {"sources": sources}, structures)

    def _create_task(self, plan: Plan, max_evaluations: int, deadline: float) -> Task:
        references = [copy_candidate(member, count=0) for member in plan.references]
        return Task(
            self.progress.task_count,
            plan.create_source,
            references,
            plan.experience,
            self.request,
            self.context,
            self.load_generator,
            max_evaluations,
            deadline,
        )

    def _record_result(self, plan: Plan, result: TaskResult) -> None:
        with limit_to_one_thread():
            self.planner.record_result(plan, result)
        self.progress.evaluation_count += result.evaluation_count
        self._calculator_errors += [
            failure for failure in result.failures if failure.kind is FailureKind.CALCULATOR_ERROR
        ]
        self._update_progress(plan.origin)

    def run_tasks(self, queue: TaskQueue, workers: int, on_result: Callable[[], None]) -> None:
        """Run tasks on `queue` until only the budget for `converge_results` is left. Call `on_result` after each."""
        config, budget = DRIVER, self.budget
        final_seconds = config.final_evaluation_count * self._seconds_per_evaluation
        end_time = self._start_time + budget.seconds
        deadline = end_time - min(final_seconds, config.max_final_fraction * budget.seconds)
        final_count = min(config.final_evaluation_count, config.max_final_fraction * budget.evaluation_count)
        plans: deque[Plan] = deque()
        idle_task_count = 0
        while idle_task_count < config.max_idle_task_count:
            if budget.seconds == math.inf:  # each plan must see the same results, whichever process computed them
                queue_length = max(config.repeatable_queue_length, workers)
            else:
                queue_length = PENDING_TASKS_PER_WORKER * workers if queue.is_parallel else 1
            available_count = budget.evaluation_count - final_count - self.used_budget.evaluation_count
            available_count -= queue.reserved_evaluation_count
            min_count = config.max_task_evaluations if plans else config.min_task_evaluations
            if len(plans) < queue_length and available_count >= min_count and time.time() < deadline:
                with limit_to_one_thread():
                    plans.append(
                        self.planner.plan_task(np.random.default_rng([self.context.seed, self.progress.task_count, 1]))
                    )
                queue.submit(
                    self._create_task(plans[-1], int(min(available_count, config.max_task_evaluations)), deadline)
                )
                self.progress.task_count += 1
            elif not plans:
                break
            else:
                plan = plans.popleft()
                if (result := queue.pop_result(end_time)) is not None:
                    self._record_result(plan, result)
                    idle_task_count = 0 if result.evaluation_count else idle_task_count + 1
                    on_result()

    def converge_results(self) -> None:
        """Finish the relaxations of the best `options.top` structures, and test the lowest for a distortion."""
        context = self._local_context
        sources = [] if context.keep_symmetry else [DistortionSource(RattleTest(context), 1)]
        SearchLoop(self.planner.pool, sources, context).find_top(self.options.top)

    def finish_population(self) -> None:
        """Restore the initial lowest structure if a degenerate cell of higher symmetry has replaced it."""
        pool, initial = self.planner.pool, self._initial_lowest
        if initial is not None and all(initial.enthalpy < member.enthalpy for member in pool.evaluated):
            duplicates = (item for item in pool.evaluated if item.fingerprint.is_duplicate_of(initial.fingerprint))
            if duplicate := next(duplicates, None):
                duplicate.set_relaxation(initial.relaxation)
            else:
                pool.add([initial])
        self._update_progress(pool.lowest.origin)

    def build_result(self, *, is_interrupted: bool) -> SearchResult:
        """Return the best structures of the population."""
        pool = self.planner.pool
        if self._calculator_errors:
            errors = self._calculator_errors
            warnings.warn(f"the calculator raised for {len(errors)} trials; the first {errors[0]}", stacklevel=3)
        atom_count = self.request.composition.atom_count
        (potential_info,) = compute_fingerprint_info(self.context.potential, [pool.lowest.initial_atoms])
        ranking = build_ranking(
            pool, pool.get_top(self.options.top), self.options, self.context, atom_count, potential_info
        )
        mark_known_types(ranking, self.load_generator())
        return SearchResult(
            **vars(ranking),
            history=self.progress.history,
            evaluations=self.progress.evaluation_count,
            seconds=self.progress.seconds,
            interrupted=is_interrupted,
        )
