"""`ase-uflow screen` and `ase-uflow system`, which write campaign databases."""

from collections.abc import Generator, Iterable
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ... import info_keys
from ..._utils.validation import make_value_error
from ...screening.options import HullOptions
from ..errors import EXIT_FAILURE, print_error, stderr_console
from ..options import DeviceOption, OverwriteOption, PlotOption, WorkersOption, add_prediction_options
from ..outputs import MAX_PRINTED_ROWS, OutputFiles, print_table

if TYPE_CHECKING:
    from ...screening.campaign import Campaign

FormulaListArgument = Annotated[
    Path,
    Argument(metavar="LIST", description="A text file with one formula per line, or a CSV file with a formula column."),
]
SystemArgument = Annotated[
    str, Argument(metavar="SYSTEM", description="Element symbols joined by hyphens, such as Li-Fe-O.")
]
DatabaseOption = Annotated[Path, Option("-o", "--output", description="The campaign database (.db).")]
SystemDatabaseOption = Annotated[
    Path | None, Option("-o", "--output", description="The campaign database (.db). By default SYSTEM.db.")
]
CsvOption = Annotated[Path | None, Option(description="Also write the results to this CSV file.")]
SchedulerOption = Annotated[
    str | None, Option(description="The address of a Dask scheduler, whose workers replace the local processes.")
]
MaxAtomsOption = Annotated[int | None, Option(description="Screen every reduced formula with at most this many atoms.")]
LimitOption = Annotated[
    int | None,
    Option(
        description="The maximum number of compounds. Without --max-atoms, by default 10 for each pair of elements."
    ),
]
CandidateCountOption = Annotated[
    int | None,
    Option("-n", "--n", description="The number of candidates for each compound. By default 16, or 50 under pressure."),
]
IncludeOption = Annotated[
    list[str] | None,
    Option(description="A further formula to screen, or a file or directory of structures to relax. Repeatable."),
]
DryRunOption = Annotated[bool, Option("--dry-run", description="Print the compositions and exit.")]


@contextmanager
def _open_executor(scheduler_address: str | None) -> Generator[Executor | None]:
    """Yield an executor on the Dask scheduler at `scheduler_address`, or None for local processes."""
    if scheduler_address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError("--scheduler requires Dask. Install ase_uflow with the extra [dask]") from error
    with Client(scheduler_address, set_as_default=False) as client:
        yield client.get_executor(pure=False)


def _validate_csv_path(path: Path | None, input_paths: Iterable[Path], *, overwrite: bool) -> None:
    if path is None:
        return
    from ...io.writers import validate_output_path

    if path.resolve() in [input_path.resolve() for input_path in input_paths]:
        raise make_value_error("--csv", "differ from the formula list and the database", str(path))
    validate_output_path(path, overwrite=overwrite)


def _print_top_structures(campaign: Campaign) -> None:
    """Print a table of the rank 1 structure of each compound of `campaign`, if there is any."""
    from ...reporting.columns import build_row, format_rows

    structures = [campaign.structures(compound)[0] for compound in campaign.compounds[:MAX_PRINTED_ROWS]]
    if not structures:
        return
    rows = [build_row(atoms, excluded_keys=(info_keys.RANK, info_keys.LOWEST_ENTHALPY)) for atoms in structures]
    for row, atoms in zip(rows, structures, strict=True):
        row[info_keys.COMPOUND] = atoms.info.get(info_keys.INPUT_FORMULA, row[info_keys.COMPOUND])
    info = structures[0].info
    title = (
        f"The best structure of each formula, by {info[info_keys.POTENTIAL]} at {info[info_keys.PRESSURE_GPA]:g} GPa"
    )
    print_table(title, format_rows(rows), len(campaign.compounds))


@add_prediction_options()
def screen_formulas(
    formulas: FormulaListArgument,
    output: DatabaseOption,
    csv: CsvOption = None,
    overwrite: OverwriteOption = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Predict the crystal structures of a list of formulas, into a resumable database.

    An invalid formula is reported and skipped. If a formula fails because of the machine or the potential, the exit
    code is 1, and the formula runs again when the campaign is resumed.
    """
    from ...screening.campaign import screen

    _validate_csv_path(csv, [formulas, output], overwrite=overwrite)
    with _open_executor(scheduler) as executor:
        campaign = screen(formulas, output, executor=executor, workers=workers, device=device, progress=True, **options)
    _print_top_structures(campaign)
    if csv:
        campaign.write_csv(csv)
    summary = f"{len(campaign.compounds)} formulas in {output} ({campaign.computed} run now)"
    stderr_console.print(f"{summary}, {len(campaign.problems)} problems")
    if campaign.interrupted:
        compounds = ", ".join(error.text for error in campaign.interrupted[:MAX_PRINTED_ROWS])
        print_error(f"{compounds} did not finish: {campaign.interrupted[0].reason}. Repeat the command to resume")
        raise Exit(EXIT_FAILURE)


@add_prediction_options(option_type=HullOptions)
def screen_chemical_system(
    elements: SystemArgument,
    output: SystemDatabaseOption = None,
    max_atoms: MaxAtomsOption = None,
    limit: LimitOption = None,
    include: IncludeOption = None,
    n: CandidateCountOption = None,
    dry_run: DryRunOption = False,
    plot: PlotOption = None,
    csv: CsvOption = None,
    overwrite: OverwriteOption = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Find the stable compounds of a set of elements (a chemical system).

    The command predicts structures for the elements and their most plausible compounds. It then builds the convex hull
    of formation enthalpy against composition; the structures on the hull are stable. The exit
    code is 1 if the hull is incomplete because of a failure of the machine or the potential.
    """
    from ...crystal.chemical_system import parse_system
    from ...screening.system import create_plan, run_plan

    symbols = parse_system(elements)
    system_name = "-".join(symbols)
    database = output or Path(f"{system_name}.db")
    _validate_csv_path(csv, [database], overwrite=overwrite)
    if plot:
        from ...reporting.hull_plot import validate_plotted_elements

        validate_plotted_elements(symbols)
    output_files = OutputFiles(None, plot)
    output_files.validate(0, overwrite=overwrite)
    plan = create_plan(
        symbols, database, options | {"n": n}, max_atoms=max_atoms, limit=limit, include=include, fetch=not dry_run
    )
    stderr_console.print(f"{system_name}: {len(plan.compositions)} compositions, into {database}")
    if dry_run:
        print("\n".join(composition.name for composition in plan.compositions))
        return
    with _open_executor(scheduler) as executor:
        hull = run_plan(plan, executor=executor, workers=workers, device=device, progress=True)
    print(hull)
    if csv:
        hull.write_csv(csv)
    output_files.write([], hull.plot)
    if hull.interrupted:
        raise Exit(EXIT_FAILURE)
