"""`ase-uflow relax` and `ase-uflow rank`, which read structures from files."""

from typing import Annotated, Any

from typer import Exit, Option

from ... import info_keys
from ...prediction.options import Options
from ..errors import EXIT_FAILURE, stderr_console
from ..inputs import read_structure_files
from ..options import (
    DeviceOption,
    FilesArgument,
    OutputOption,
    OverwriteOption,
    PlotOption,
    WorkersOption,
    add_prediction_options,
)
from ..outputs import MAX_PRINTED_ROWS, NOT_SAVED_MESSAGE, OutputFiles, print_table

TopOption = Annotated[int | None, Option(description="The number of distinct structures to return. By default all.")]
PressureOption = Annotated[
    float | None,
    Option(description="The pressure, in GPa. By default the pressure at which the structures were relaxed."),
]


@add_prediction_options("relaxer", "pressure_gpa", "fmax", "max_steps")
def relax_structures(
    files: FilesArgument,
    output: OutputOption = None,
    overwrite: OverwriteOption = False,
    workers: WorkersOption = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Relax the atomic positions and cells of structures from files.

    Each structure keeps its symmetry. The exit code is 1 if any relaxation fails.
    """
    Options(**options, fetch=False)  # validates the options before any file is read
    structures = read_structure_files(files)
    output_files = OutputFiles(output)
    output_files.validate(len(structures), overwrite=overwrite)
    from ...crystal.classification import classify_structure
    from ...relaxation.relax import relax
    from ...reporting.columns import build_row, format_rows

    potential = options.pop("relaxer", None)
    results = relax(structures, calculator=potential, workers=workers, device=device, progress=True, **options)
    relaxed_structures = [atoms for atoms in results if info_keys.FAILURE not in atoms.info]
    failed_structures = [atoms for atoms in results if info_keys.FAILURE in atoms.info]
    if relaxed_structures:
        rows = [build_row(atoms) | classify_structure(atoms) for atoms in relaxed_structures[:MAX_PRINTED_ROWS]]
        title = f"Relaxed by {relaxed_structures[0].info[info_keys.POTENTIAL]} at {options['pressure_gpa']:g} GPa"
        print_table(title, format_rows(rows), len(relaxed_structures))
        output_files.write(relaxed_structures)
    if not output:
        stderr_console.print(NOT_SAVED_MESSAGE)
    for atoms in failed_structures:
        stderr_console.print(f"{atoms.info[info_keys.SOURCE]} {atoms.info[info_keys.FAILURE]}")
    if failed_structures:
        raise Exit(EXIT_FAILURE)


@add_prediction_options("ranker")
def rank_structures(
    files: FilesArgument,
    top: TopOption = None,
    pressure: PressureOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Rank structures of one compound by enthalpy, without relaxing them.

    The energies are read from the files, such as DFT outputs, unless --ranker selects a potential to recompute them.
    Duplicate structures are merged.
    """
    ranker = Options(**options, fetch=False).ranker
    structures = read_structure_files(files, needs_energy=ranker is None)
    output_files = OutputFiles(output, plot)
    output_files.validate(min(top or len(structures), len(structures)), overwrite=overwrite)
    from ...prediction.rank import rank

    ranking = rank(structures, calculator=ranker, pressure_gpa=pressure, top=top, device=device)
    print(ranking)
    output_files.write(ranking, ranking.plot)
