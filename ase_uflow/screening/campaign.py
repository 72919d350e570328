"""`screen`: run `predict` for each formula that the campaign database lacks."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from ase.atoms import Atoms

from .. import info_keys
from .._utils.parallel import map_unordered, resolve_worker_count
from .._utils.progress import track_progress
from .._utils.resume import check_resumable
from .._utils.validation import PathLike
from ..crystal.composition import FormulaLike, parse_nominal_formula
from ..potentials.registry import get_registry_entry
from ..prediction.option_records import create_record
from ..prediction.option_types import PredictOptions
from ..prediction.options import Options, create_options
from .export import RowError, write_csv
from .job import make_worker_loss_result, run_job
from .resume import compute_weight_checksums, inherit_stored_options, read_finished_compounds, validate_same_potentials
from .store import CampaignStore, lock_campaign
from .validation import ValidatedRows, enumerate_formula_rows, find_unsupported_rows, validate_formula_rows

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Campaign:
    """The result of `screen`. Iteration reads the structures from the database, one compound at a time.

    Attributes:
        database: The path of the database.
        compounds: The compounds that have structures, in the order of the formula list.
        problems: The `line`, `text` and `reason` of each row that gave no structure.
        computed: The number of formulas that this call ran. The others were already in the database.
        interrupted: The `problems` that the machine or the calculator caused. They run again on resume.
    """

    database: Path
    compounds: list[str]
    problems: list[RowError]
    computed: int
    interrupted: list[RowError] = field(default_factory=list)

    def structures(self, formula: FormulaLike) -> list[Atoms]:
        """Return the structures of `formula`, in rank order."""
        store, compound = CampaignStore(self.database), parse_nominal_formula(formula).name
        return list(store.select_structures(info_keys.RANK, compound=compound, sort=info_keys.RANK))

    def __iter__(self) -> Iterator[Atoms]:
        return (atoms for compound in self.compounds for atoms in self.structures(compound))

    def write_csv(self, path: PathLike) -> None:
        """Write a CSV file with one row for each structure and each of `problems`."""
        write_csv(path, self, self.problems, info_keys.CsvTable.CAMPAIGN)


def count_local_workers(workers: int | None, options: Options, device: str | None, job_count: int) -> int:
    """Return the number of processes for `job_count` jobs: 1 for a user's calculator, whose copies may share files."""
    if not job_count or (workers is None and not all(map(get_registry_entry, options.potentials))):
        return 1
    return min(resolve_worker_count(workers, device), job_count)


def _has_native_bf16(device: str | None) -> bool:
    from .._utils.devices import has_fast_bf16, resolve_device  # torch is slow to import

    return has_fast_bf16(resolve_device(device))


def _create_campaign(store: CampaignStore, options: Options, executor: Executor | None, device: str | None) -> None:
    """Create the database of `store`. If `options.bf16` is None, set it first from the hardware that runs the jobs."""
    if options.bf16 is None:
        (options.bf16,) = map_unordered(_has_native_bf16, [device], executor or 1)
    if options.templates:
        from ..prediction.arguments import get_shared_generator  # torch is slow to import

        # Validate the templates first: a database that records their digest would reject the corrected file.
        get_shared_generator(options, "cpu" if executor else device)
    store.create(create_record(options))


def _resolve_campaign(
    formulas: Iterable[FormulaLike] | PathLike, database: Path, options: Mapping[str, Any]
) -> tuple[Options, ValidatedRows]:
    """Return the campaign's settings, and the rows. A compound is valid if it is stored or can run.

    A stored campaign keeps its relaxer. The default of a new one supports the elements of all its valid rows.
    """
    values = inherit_stored_options(database, options)
    settings = create_options(values, fetch=False)
    line_by_compound, spelling_by_compound, row_errors = validate_formula_rows(
        enumerate_formula_rows(formulas), settings
    )
    numbers = {number for compound in line_by_compound for number in parse_nominal_formula(compound).amounts}
    settings = replace(settings, relaxer=values.get("relaxer"), atomic_numbers=numbers)
    unsupported_rows = find_unsupported_rows(line_by_compound, settings, read_finished_compounds(database))
    for error in unsupported_rows:
        del line_by_compound[error.text]
    row_errors = sorted(row_errors + unsupported_rows)
    if not line_by_compound and not (unsupported_rows and database.is_file()):
        first_error = f". Line {row_errors[0].line}: {row_errors[0].reason}" if row_errors else ""
        raise ValueError(f"formulas must contain a valid formula; got none{first_error}")
    return settings, ValidatedRows(line_by_compound, spelling_by_compound, row_errors)


def screen(
    formulas: Iterable[FormulaLike] | PathLike,
    database: PathLike,
    *,
    executor: Executor | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = False,
    **options: Unpack[PredictOptions],
) -> Campaign:
    """Run `predict` for many formulas and store the results in an ASE database. Repeating the call resumes it.

    Args:
        formulas: A list of formulas, or the path of a text file or of a table with a `formula` column.
        database: The path of the campaign database, ending in .db.
        executor: Any `concurrent.futures.Executor`, such as a cluster's. By default, local processes.
        workers: The number of local processes. By default one per core, or 1 with a custom calculator.
        device: The torch device for the networks. By default CUDA, if it is available.
        progress: Show a progress bar, and log a warning for each failed row when it fails.
        **options: As for `predict`, except `generator`. The campaign records the value of `bf16` that its first
            run used, and later runs use that value on any hardware. It also keeps one relaxer, whose default is chosen
            for the elements of the whole first list.

    Returns:
        A `Campaign`. An invalid formula is recorded in its `problems` and does not stop the others.

    Example:
        >>> screen(["MgO", "KF"], "salts.db", top=2).structures("MgO")[0].info["structure_type"]
        'rock salt'
    """
    settings, (line_by_compound, spelling_by_compound, row_errors) = _resolve_campaign(
        formulas, Path(database), options
    )
    with lock_campaign(Path(database)) as store:
        if not store.path.exists():
            _create_campaign(store, settings, executor, device)
        advice = "Use the stored settings or a new database"
        check_resumable(Path(database), store.read_settings(), create_record(settings), advice=advice)
        if progress:  # before the jobs, so that the user can stop a long run and correct the list
            for error in row_errors:
                logger.warning("line %d: %s", error.line, error.reason)
        failure_by_compound = store.read_finished_compounds()
        pending_compounds = [compound for compound in line_by_compound if compound not in failure_by_compound]
        validate_same_potentials(store, settings, device)
        weight_checksums = compute_weight_checksums(settings, "cpu")
        results = map_unordered(
            partial(run_job, options=settings, device=device, weight_checksums=weight_checksums),
            pending_compounds,
            executor or count_local_workers(workers, settings, device, len(pending_compounds)),
            on_worker_loss=make_worker_loss_result,
        )
        retryable_errors = []
        with track_progress("Screening", len(pending_compounds), progress) as advance_progress, closing(results):
            for compound, structures, failure, is_retryable in results:
                failure_by_compound[compound] = failure
                if is_retryable:
                    retryable_errors.append(RowError(line_by_compound[compound], compound, str(failure)))
                else:
                    for atoms in structures if compound in spelling_by_compound else ():
                        atoms.info[info_keys.INPUT_FORMULA] = spelling_by_compound[compound]
                    store.add_result(compound, structures, failure)
                    if failure and progress:
                        logger.warning("line %d: %s: %s", line_by_compound[compound], compound, failure)
                advance_progress(1)

    for compound, line in line_by_compound.items():
        if failure := failure_by_compound[compound]:
            row_errors.append(RowError(line, compound, failure))
    return Campaign(
        database=store.path,
        compounds=[compound for compound in line_by_compound if failure_by_compound[compound] is None],
        problems=sorted(row_errors),
        computed=len(pending_compounds),
        interrupted=sorted(retryable_errors),
    )
