"""`ase-uflow assess`, which tests the stability of a structure from a file."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ..._utils.validation import make_value_error
from ...prediction.options import Options
from ..errors import EXIT_FAILURE, stderr_console
from ..inputs import read_structure_files
from ..options import DeviceOption, OverwriteOption, WorkersOption, add_prediction_options, parse_numbers
from ..outputs import OutputFiles

FileArgument = Annotated[Path, Argument(description="A structure file.", show_default=False)]
IndexOption = Annotated[int, Option(description="The 1-based index of the structure, if the file has several.")]
DatabaseOption = Annotated[
    Path | None,
    Option(description="A database of `ase-uflow system` to reuse for the hull. It is extended or created."),
]
HullOption = Annotated[bool, Option("--hull/--no-hull", description="Compute the energy above the convex hull.")]
LimitOption = Annotated[
    int | None, Option(description="The number of compounds in the hull. By default 10 for each pair of elements.")
]
SupercellOption = Annotated[
    str | None,
    Option(description="Repetitions of the file's cell for the phonons, such as 3 or 2,2,1. By default, to 10 Å."),
]
PressureOption = Annotated[
    float | None,
    Option("--pressure", "--pressure-gpa", description="The pressure, in GPa. By default that of the structure."),
]
CandidateCountOption = Annotated[
    int | None, Option("-n", "--n", description="The maximum number of candidates for each compound of the hull.")
]
OutputOption = Annotated[
    Path | None,
    Option("-o", "--output", description="Write the lower structure, or else the relaxed one, to this file."),
]
PlotOption = Annotated[Path | None, Option(description="Plot the phonon bands to this .png, .svg or .pdf file.")]


def _parse_supercell(text: str) -> int | list[int]:
    values = parse_numbers("supercell", text)
    if len(values) not in (1, 3) or not all(value.is_integer() for value in values):
        raise make_value_error("supercell", "be one integer or three, such as 3 or 2,2,1", text)
    return int(values[0]) if len(values) == 1 else list(map(int, values))


# An option that has a default on the command line would override the one stored in the database.
@add_prediction_options("relaxer", "ranker", "checkpoint", "templates")
def assess_structure(
    file: FileArgument,
    index: IndexOption = 1,
    database: DatabaseOption = None,
    hull: HullOption = True,
    limit: LimitOption = None,
    n: CandidateCountOption = None,
    supercell: SupercellOption = None,
    pressure: PressureOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
    overwrite: OverwriteOption = False,
    workers: WorkersOption = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Test whether a crystal is stable: its phonons, and its energy above the convex hull.

    The command relaxes the structure, and follows any imaginary phonon to a lower structure. The
    exit code does not depend on the verdict; it is 1 if the hull is incomplete.
    """
    options |= {name: value for name, value in {"n": n, "pressure_gpa": pressure}.items() if value is not None}
    Options(**options, fetch=False)  # validates the options before the file is read
    repetitions = None if supercell is None else _parse_supercell(supercell)
    structures = read_structure_files([file])
    if not 1 <= index <= len(structures):
        raise make_value_error("index", f"be between 1 and {len(structures)}", index)
    if output and database and output.resolve() == database.resolve():
        raise make_value_error("--output", "differ from the database", str(output))
    output_files = OutputFiles(output, plot)
    output_files.validate(1, overwrite=overwrite)
    if len(structures) > 1:
        stderr_console.print(f"Structure {index} of {len(structures)}; --index selects another")
    from ...stability.assess import assess_stability

    report = assess_stability(
        structures[index - 1],
        database=database,
        hull=hull,
        limit=limit,
        supercell=repetitions,
        workers=workers,
        device=device,
        progress=True,
        **options,
    )
    print(report)
    output_files.write(report.structures[-1:], report.plot)
    if report.hull and report.hull.interrupted:
        raise Exit(EXIT_FAILURE)
