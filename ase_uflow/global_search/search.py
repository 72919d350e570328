"""`search_structures`: from a formula to the structures of lowest enthalpy that a budget can find."""

import math
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from .._utils.parallel import resolve_worker_count
from .._utils.progress import track_progress
from .._utils.resume import check_resumable
from .._utils.validation import PathLike, make_value_error
from ..crystal.composition import FormulaLike, parse_formula, parse_nominal_formula
from ..io.locking import lock_database
from ..model.checkpoint.metadata import read_metadata
from ..potentials.registry import DEFAULT_POTENTIAL, POTENTIALS, infer_job
from ..prediction.arguments import get_shared_generator
from ..prediction.formulas import record_input_formula
from ..prediction.option_records import create_record
from ..prediction.options import CONSTRAINT_OPTION_NAMES, Options, create_options
from ..prediction.pipeline import create_context
from .driver import DRIVER, SearchDriver
from .execution import open_task_queue
from .options import SearchOptions, resolve_budget
from .result import SearchResult
from .store import StoredSearch, read_search

# The options that define what is searched. The others may change when a search is resumed.
STORED_OPTION_NAMES = (*CONSTRAINT_OPTION_NAMES, "pressure_gpa", "relaxer")


def _resolve_options(formula: FormulaLike, values: Mapping[str, Any], stored: StoredSearch | None) -> Options:
    """Return the options. The default potential is that of a `stored` search, since it depends on the machine."""
    numbers = parse_formula(formula).counts
    options = create_options(values, SearchOptions, atomic_numbers=numbers, fetch=False)
    relaxer = values.get("relaxer")
    # Only a registry name is inherited: a database must not be able to name code to import.
    if relaxer is None and stored is not None and stored.settings["relaxer"] in POTENTIALS:
        relaxer = stored.settings["relaxer"]
    return replace(options, relaxer=relaxer, atomic_numbers=numbers, job=infer_job(options.pressure_gpa, "enthalpy"))


def _track_search(
    driver: SearchDriver, stack: ExitStack, save: Callable[[], None], progress: bool
) -> Callable[[], None]:
    """Return the function that advances the progress bar, and calls `save` when that is due."""
    is_timed = driver.budget.seconds < math.inf
    total = math.ceil(driver.budget.seconds if is_timed else driver.budget.evaluation_count)
    description = f"Searching, {'seconds' if is_timed else 'evaluations'}"
    advance_progress = stack.enter_context(track_progress(description, total, progress))
    displayed_count, save_time = 0, -math.inf

    def update() -> None:
        nonlocal displayed_count, save_time
        used = driver.used_budget
        count = min(int(used.seconds if is_timed else used.evaluation_count), total)
        advance_progress(count - displayed_count)
        displayed_count = count
        if time.monotonic() - save_time > DRIVER.save_interval_seconds:
            save()
            save_time = time.monotonic()

    return update


def search_structures(
    formula: FormulaLike,
    *,
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    database: PathLike | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = False,
    **options: Unpack[SearchOptions],
) -> SearchResult:
    """Search for the structure of `formula` with the lowest enthalpy, starting from the result of `predict`.

    Ctrl-C ends the search and returns the best structures so far.

    Args:
        formula: As for `predict`.
        time_limit: The wall time in seconds. By default 60, unless `max_evaluations` is given. The initial `predict`
            counts towards either limit, but always completes.
        max_evaluations: The number of evaluations of the potential. Without `time_limit`, the search is repeatable.
        database: A path ending in .db, to which the search is saved as it runs. If the file exists, the search
            continues from it with a new budget.
        executor: Any `concurrent.futures.Executor`, such as a cluster's. By default, local processes.
        workers: The number of local processes, or of the workers of `executor`. By default one per local core, or 1
            with a custom calculator and no `executor`.
        device: The torch device of the networks. By default CUDA, if it is available.
        progress: Whether to show a progress bar. Each lower enthalpy is logged at level INFO in any case.
        **options: As for `predict`, except `generator`, `order`, `ranker` and `relax_all`. The default `relaxer` is
            nequix-oam-d3, or nequix-oam from 1 GPa, or a CHGNet if those weights cannot be downloaded.

    Returns:
        A `SearchResult`: a `Ranking` by enthalpy that also has `converged`, `history` and `plot_history()`.

    Raises:
        PredictionError: If no candidate of the initial `predict` survives relaxation.

    Example:
        >>> best = search_structures("LiAlSO", max_evaluations=100)
        >>> best.converged
        False
    """
    start_time, budget = time.time(), resolve_budget(time_limit, max_evaluations)
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise make_value_error("executor", "be a concurrent.futures.Executor", executor)
    if database is not None and not isinstance(database, str | os.PathLike):
        raise make_value_error("database", "be a path", database)
    worker_count = resolve_worker_count(workers, "cpu" if executor else device)
    with ExitStack() as stack:
        path = None if database is None else stack.enter_context(lock_database(Path(database).expanduser()))
        stored = read_search(path) if path else None
        validated = _resolve_options(formula, options, stored)
        request = validated.create_request(formula, read_metadata(validated.checkpoint))
        record = create_record(validated)
        settings = {"formula": request.composition.name} | {name: record[name] for name in STORED_OPTION_NAMES}
        if path and stored:
            check_resumable(path, stored.settings, settings, advice="Use the stored settings or a new database")
        context = create_context(validated, device=device)
        if workers is None and executor is None and not context.relaxer.is_builtin:
            worker_count = 1  # copies of a user's calculator may share files
        # The relaxer is replaced so that a user's calculator is not pickled twice.
        load_generator = partial(get_shared_generator, replace(validated, relaxer=DEFAULT_POTENTIAL), device)
        driver, is_interrupted = SearchDriver(request, validated, context, load_generator, budget, start_time), False

        def save() -> None:
            if path:
                driver.save(path, settings)

        try:
            with open_task_queue(executor, worker_count, context.relaxer, load_generator) as queue, ExitStack() as bar:
                update = _track_search(driver, bar, save, progress)
                if path and stored:
                    driver.resume(stored, path)
                else:
                    driver.start_from_prediction()
                update()
                driver.run_tasks(queue, worker_count, update)
            driver.converge_results()
        except KeyboardInterrupt:
            if not driver.planner.pool.evaluated:
                raise
            is_interrupted = True
        finally:
            if driver.planner.pool.evaluated:
                driver.finish_population()
                save()
        result = driver.build_result(is_interrupted=is_interrupted)
    record_input_formula(result, parse_nominal_formula(formula))
    return result
