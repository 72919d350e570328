"""`ase-uflow generate`."""

from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ... import info_keys
from ..._utils.validation import validate_positive_integer
from ...crystal.composition import NominalComposition, format_cell_formula, parse_nominal_formula
from ...generation.request import DEFAULT_COUNT
from ...prediction.options import DISORDER_OPTION_NAMES
from ..errors import stderr_console
from ..inputs import GENERATION_OPTION_NAMES, start_generation
from ..options import DeviceOption, FormulaArgument, OutputOption, OverwriteOption, SampleOption, add_prediction_options
from ..outputs import MAX_PRINTED_ROWS, NOT_SAVED_MESSAGE, OutputFiles, print_table

if TYPE_CHECKING:
    from ase.atoms import Atoms

SymmetryOption = Annotated[
    bool, Option(description="Whether to choose a space group and Wyckoff positions before generating each structure.")
]


def _format_row(atoms: Atoms, nominal: NominalComposition) -> dict[str, str]:
    """Return the table cells for the unrelaxed structure `atoms` of the formula `nominal`."""
    from ...crystal.average import find_average_crystal
    from ...crystal.symmetry.detection import find_spacegroup

    average = find_average_crystal(atoms)
    number, symbol = average.spacegroup if average else find_spacegroup(atoms)
    template = atoms.info.get(info_keys.UFLOW_TEMPLATE)
    remarks = [average.format_partial_sites() if average else "", f"as {template}" if template else ""]
    return {
        "#": str(atoms.info[info_keys.UFLOW_INDEX] + 1),
        "Formula": format_cell_formula(atoms, nominal),
        "Space group": f"{symbol} ({number})",
        "Prior": f"{atoms.info[info_keys.UFLOW_PRIOR]:.2g}",
        "Volume\nÅ³/atom": f"{atoms.cell.volume / len(atoms):.2f}",
        "": ", ".join(filter(None, remarks)),
    }


@add_prediction_options(*GENERATION_OPTION_NAMES, *DISORDER_OPTION_NAMES)
def generate_structures(
    formula: FormulaArgument,
    n: Annotated[int, Option("-n", "--n", description="The number of structures to generate.")] = DEFAULT_COUNT,
    output: OutputOption = None,
    overwrite: OverwriteOption = False,
    sample: SampleOption = False,
    symmetry: SymmetryOption = True,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Generate unrelaxed crystal structures for a formula, most probable first.

    In the table, the prior is the fraction of the generator's probability that a structure represents. For a
    disordered formula, the structures are ordered supercells, and the space groups are those of the average crystals.
    """
    output_files = OutputFiles(output)
    output_files.validate(validate_positive_integer("n", n), overwrite=overwrite)
    structures = start_generation(formula, n, options, sample=sample, symmetry=symmetry, device=device)
    from ..._utils.progress import track_progress
    from ...crystal.symmetry.tolerances import REPORTED_SYMPREC

    rows: list[dict[str, str]] = []

    def stream_structures() -> Iterator[Atoms]:
        """Yield the structures one at a time, so that memory does not grow with `n`, and collect the first rows."""
        with track_progress("Generating", n, enabled=True) as advance_progress:
            for atoms in structures:
                if len(rows) < MAX_PRINTED_ROWS:
                    rows.append(_format_row(atoms, parse_nominal_formula(formula)))
                yield atoms
                advance_progress(1)

    if output:
        output_files.write(stream_structures())
    else:
        deque(stream_structures(), maxlen=0)
        stderr_console.print(NOT_SAVED_MESSAGE)
    print_table(f"{formula}, unrelaxed; space groups within {REPORTED_SYMPREC:g} Å", rows, n)
