"""`write_seeds`: validation of the run directory, and staged writing of the seed files."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from ase.atoms import Atoms

from .. import info_keys
from .._utils.validation import PathLike, make_value_error, validate_choice
from ..crystal.composition import parse_formula
from ..crystal.supercell import SupercellMap, find_primitive_mapping
from ..crystal.symmetry.tolerances import EXACT_SYMPREC
from ..crystal.validation import validate_crystals
from .layouts import AIRSS_REMARK, SEED_FORMATS, SeedBatch
from .species import parse_species, sort_by_species, validate_single_cell_formula
from .vasp import validate_replaceable_directories


def _validate_seed_structures(structures: Atoms | Iterable[Atoms]) -> list[Atoms]:
    crystals = validate_crystals(structures)
    if not crystals:
        raise make_value_error("structures", "contain at least one structure", crystals)
    for index, atoms in enumerate(crystals):
        if info_keys.FAILURE in atoms.info:
            raise make_value_error(f"structure {index}", "not be a failed relaxation", atoms.info[info_keys.FAILURE])
        if atoms.cell.rank < 3:
            raise make_value_error(f"structure {index}", "have 3 cell vectors", int(atoms.cell.rank))
    return crystals


def _restore_cell_size(atoms: Atoms) -> Atoms:
    """Return `atoms` in a cell of `info["uflow_cell_atoms"]` atoms, if possible.

    A CIF written by this package stores the conventional cell, and that key holds the atom count before the conversion.
    """
    atom_count = atoms.info.get(info_keys.UFLOW_CELL_ATOMS, len(atoms))
    if atom_count == len(atoms):
        return atoms
    primitive, _ = find_primitive_mapping(atoms, atoms.numbers, EXACT_SYMPREC) or (atoms, None)
    copy_count, remainder = divmod(atom_count, len(primitive))
    return atoms if remainder else SupercellMap.from_primitive(primitive, copy_count).build_supercell(primitive)


def validate_seed_output(directory: Path, format: str, root: str, *, overwrite: bool) -> list[Path]:
    """Validate the arguments of `write_seeds`, and return the existing paths that it would remove.

    Raises:
        ValueError: If `format` or `root` is invalid, `directory` is not writable, or seeds exist and may not be
            removed.
    """
    seed_format = SEED_FORMATS[validate_choice("format", format, tuple(SEED_FORMATS))]
    if not root.replace("_", "").isalnum():
        raise make_value_error("root", "contain only letters, digits and underscores", root)
    output_directory = directory / seed_format.subdirectory
    existing_ancestor = next(path for path in (output_directory, *output_directory.parents) if path.exists())
    if not existing_ancestor.is_dir() or not os.access(existing_ancestor, os.W_OK):
        raise ValueError(f"{existing_ancestor}: the path is not a writable directory")
    if format == "xtalopt" and "," in (absolute_path := str(output_directory.resolve())):
        raise make_value_error("directory", "contain no comma, which separates XtalOpt's seed paths", absolute_path)
    name_pattern = seed_format.name_pattern.replace("ROOT", root)
    existing_paths = {path for path in output_directory.glob("*") if re.fullmatch(name_pattern, path.name)}
    if existing_paths and not overwrite:
        raise ValueError(f"{min(existing_paths)}: the path exists. Choose another directory or enable overwrite")
    if format == "airss" and overwrite:  # crud.pl would also run the seeds of a previous root
        existing_paths |= {
            path for path in output_directory.glob("*.res") if AIRSS_REMARK.encode() in path.read_bytes()
        }
    if format == "vasp":
        validate_replaceable_directories(sorted(existing_paths))
    return sorted(existing_paths)


def write_seeds(
    structures: Atoms | Iterable[Atoms],
    directory: PathLike,
    *,
    format: str,
    species: Sequence[str] | str | None = None,
    root: str | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write seeds for another structure search, or inputs for VASP, in the layout of that program's run directory.

    Args:
        structures: Ordered crystals.
        directory: The run directory. It is created if it does not exist.
        format: "airss", "uspex", "cryspy", "xtalopt", "ase-ga", "poscar" or "vasp".
        species: The element order of the search, such as ["Si", "O"] or "Si O". Default: order of first appearance.
        root: The seed name for AIRSS. Default: the reduced formula.
        overwrite: Whether to remove existing seeds. A VASP directory that contains more than inputs is never removed.

    Returns:
        The paths of the files written or, for "vasp", of the directories.

    Example:
        >>> write_seeds(predict("TiO2"), "vasp_inputs", format="vasp")
    """
    input_structures = [_restore_cell_size(atoms) for atoms in _validate_seed_structures(structures)]
    sorted_structures = sort_by_species(input_structures, parse_species(species))
    root = root or parse_formula(input_structures[0]).reduced.name
    existing_paths = validate_seed_output(Path(directory), format, root, overwrite=overwrite)
    seed_format = SEED_FORMATS[format]
    if seed_format.requires_single_formula:
        validate_single_cell_formula(sorted_structures, format)
    output_directory = Path(directory, seed_format.subdirectory)
    # Existing seeds are removed only after every new one has been written.
    with TemporaryDirectory() as staging_name:
        staging_directory = Path(staging_name)
        seed_format.write_files(
            staging_directory, SeedBatch(sorted_structures, input_structures, root, output_directory)
        )
        output_directory.mkdir(parents=True, exist_ok=True)
        for path in existing_paths:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        return [Path(shutil.move(path, output_directory / path.name)) for path in sorted(staging_directory.iterdir())]
