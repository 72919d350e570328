"""`ase-uflow supercell`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ... import info_keys
from ...crystal.composition import format_cell_formula
from ...disorder.site_counts import DEFAULT_MAX_ATOMS
from ..errors import stderr_console
from ..options import OutputOption, OverwriteOption, add_prediction_options
from ..outputs import NOT_SAVED_MESSAGE, OutputFiles

CifArgument = Annotated[Path, Argument(description="A CIF with shared or partly empty sites.", show_default=False)]
MaxAtomsOption = Annotated[
    int | None,
    Option(description=f"The maximum number of atoms. By default {DEFAULT_MAX_ATOMS}, or more if necessary."),
]


@add_prediction_options("rng")
def build_supercell_file(
    file: CifArgument,
    max_atoms: MaxAtomsOption = None,
    output: OutputOption = None,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """Build an ordered supercell of a disordered crystal, for a calculator or for relax.

    The composition is as near to the crystal's as the size allows, and the atoms are arranged like those of a random
    solid solution. The geometry is that of the file. Every output format, including CIF, holds the supercell.
    """
    output_files = OutputFiles(output)
    output_files.validate(1, overwrite=overwrite)
    from ...generation.ordered_supercell import build_ordered_supercell

    atoms = build_ordered_supercell(file, max_atoms=max_atoms, **options)
    info = atoms.info
    print(f"Crystal: {info[info_keys.INPUT_FORMULA]}, {info[info_keys.SPACEGROUP_SYMBOL]}")
    print(f"Supercell: {info[info_keys.SUPERCELL_FORMULA]}, as {format_cell_formula(atoms)} with {len(atoms)} atoms")
    info_keys.remove_invalidated_keys(info, info_keys.Stage.RELAXATION)  # these describe the average crystal
    output_files.write([atoms])
    if not output:
        stderr_console.print(NOT_SAVED_MESSAGE)
