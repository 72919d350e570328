"""`ase-uflow seeds`."""

import re
from pathlib import Path
from typing import Annotated, Any

from ase.data import chemical_symbols
from typer import Argument, Option

from ..._utils.validation import make_value_error, validate_positive_integer
from ...crystal.composition import parse_formula
from ...generation.request import DEFAULT_COUNT
from ..errors import stderr_console
from ..inputs import GENERATION_OPTION_NAMES, read_structure_files, start_generation
from ..options import DeviceOption, OverwriteOption, SampleOption, add_prediction_options

FORMULA_ONLY_OPTION_NAMES = ("z", "spacegroup", "cell")

SourceArgument = Annotated[
    str, Argument(description="A formula to generate structures for, or a file of structures.", show_default=False)
]
FormatOption = Annotated[
    str,
    Option("--format", "-f", description="The output format: airss, uspex, cryspy, xtalopt, ase-ga, poscar or vasp."),
]
OutputDirectoryOption = Annotated[
    Path, Option("-o", "--output", description="The working directory of the search program.")
]
SpeciesOption = Annotated[
    str | None,
    Option(
        description="The element order that the search program uses, such as Si,O. By default the order in the source."
    ),
]
RootOption = Annotated[
    str | None,
    Option(description="The prefix of the AIRSS file names (its seed name). By default the reduced formula."),
]
SeedCountOption = Annotated[
    int | None,
    Option(
        "-n", "--n", description=f"The number of seeds. By default {DEFAULT_COUNT} for a formula, or all in a file."
    ),
]


def _is_path(source: str) -> bool:
    """Return whether `source` is meant as a path, even if the file does not exist."""
    has_directory = "/" in re.sub(r"\d/\d", "", source)  # a slash between digits is a ratio
    return Path(source).is_file() or has_directory or Path(source).suffix[1:].isalpha()


@add_prediction_options(*GENERATION_OPTION_NAMES)
def export_seeds(
    source: SourceArgument,
    format: FormatOption,
    output: OutputDirectoryOption,
    species: SpeciesOption = None,
    root: RootOption = None,
    n: SeedCountOption = None,
    overwrite: OverwriteOption = False,
    sample: SampleOption = False,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Write starting structures (seeds) for another search program, or VASP inputs.

    Without -z or --cell, each generated cell contains one formula unit.
    """
    if n is not None:
        validate_positive_integer("n", n)
    composition = None if _is_path(source) else parse_formula(source)
    from ...seeds.species import parse_species, validate_species
    from ...seeds.writers import validate_seed_output, write_seeds

    species_order = parse_species(species)
    if composition is None:
        for name in FORMULA_ONLY_OPTION_NAMES:
            if name in options:
                raise make_value_error(f"--{name}", "be omitted if the source is a file", options[name])
        structures = read_structure_files([Path(source)])[:n]
    else:
        formula_symbols = [chemical_symbols[number] for number in composition.counts]
        species_order = species_order or formula_symbols
        validate_species(species_order, formula_symbols)
        validate_seed_output(output, format, root or composition.reduced.name, overwrite=overwrite)
        if "cell" not in options:
            options.setdefault("z", 1)
        structures = list(start_generation(source, n or DEFAULT_COUNT, options, sample=sample, device=device))
    paths = write_seeds(structures, output, format=format, species=species_order, root=root, overwrite=overwrite)
    destination = paths[0] if len(paths) == 1 else paths[0].parent
    stderr_console.print(f"Wrote {len(structures)} {format} seeds to {destination}")
