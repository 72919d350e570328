"""Writing structure files, and validating output paths before any computation starts."""

import copy
import json
import os
import sqlite3
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ase.io
import numpy as np
from ase.atoms import Atoms
from ase.io.formats import UnknownFileTypeError, filetype, ioformats, open_with_compression

from .. import info_keys
from .._utils.atomic_write import atomic_write
from ..crystal.average import find_average_crystal
from ..crystal.composition import format_compound_name, get_cell_formula
from ..crystal.symmetry.detection import find_symmetry_dataset, to_spglib_cell
from ..crystal.symmetry.tolerances import EXACT_SYMPREC, REPORTED_SYMPREC
from ..errors import UFlowError
from .database import DATABASE_FORMATS, connect_database, get_key_value_pairs, write_database_row

STREAMED_FORMATS = ("extxyz", "traj")  # ASE writes these from an iterator
FORMAT_ADVICE = "Use .extxyz, .cif, .traj or .db"
ROUND_TRIP_TOLERANCE = 0.01  # of the cell parameters, in Å and degrees


def validate_output_path(path: Path, *, overwrite: bool) -> None:
    """Raise `ValueError` if no file can be created at `path`, or if one exists and `overwrite` is false."""
    if path.is_dir():
        raise ValueError(f"{path}: the path is a directory. Choose a file name")
    if path.exists() and not overwrite:
        raise ValueError(f"{path}: the file exists. Choose another name or pass --overwrite")
    if not path.parent.is_dir():
        raise ValueError(f"{path}: the directory {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise ValueError(f"{path}: the directory {path.parent} is not writable")


def _infer_output_format(path: Path) -> str:
    try:
        format_name = filetype(str(path), read=False)
    except UnknownFileTypeError:
        format_name = ""
    if format_name not in ioformats or not ioformats[format_name].can_write:
        raise ValueError(f"{path}: the file name matches no format that ASE writes. {FORMAT_ADVICE}")
    return format_name


def _is_round_trip_lossless(file_name: str, format_name: str, structure_count: int) -> bool:
    """Return whether `structure_count` triclinic test crystals keep their cell and elements when written and read."""
    expected = Atoms("NaCl", scaled_positions=[[0, 0, 0], [0.4, 0.5, 0.6]], cell=[3, 4, 5, 80, 85, 95], pbc=True)
    with TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        path = Path(directory, file_name)
        try:
            write_structures(path, [expected] * structure_count)
            frames = list(ase.io.iread(path, format=format_name, do_not_split_by_at_sign=True))
            return (
                len(frames) == structure_count
                and np.allclose(frames[0].cell.cellpar(), expected.cell.cellpar(), atol=ROUND_TRIP_TOLERANCE)
                and sorted(frames[0].numbers) == sorted(expected.numbers)
            )
        except Exception:  # ASE's writers and readers share no exception type
            return False


def validate_structure_output(path: Path, structure_count: int, *, overwrite: bool) -> None:
    """Raise `ValueError` unless `structure_count` crystals can be written to `path` in the format of its name."""
    validate_output_path(path, overwrite=overwrite)
    format_name = _infer_output_format(path)
    if ioformats[format_name].single and structure_count > 1:
        raise ValueError(
            f"{path}: the {format_name} format holds one structure; got {structure_count}. {FORMAT_ADVICE}"
        )
    if format_name in (*STREAMED_FORMATS, "cif"):
        return
    # ASE does not declare which formats store a cell.
    if not _is_round_trip_lossless(path.name, format_name, min(structure_count, 2)):
        raise ValueError(f"{path}: the {format_name} format cannot hold these crystals. {FORMAT_ADVICE}")


def _join_lines(value: Any) -> Any:
    """Return `value` with each run of whitespace replaced by one space if it is a string, and else unchanged."""
    return " ".join(value.split()) if isinstance(value, str) else value


def _escape_extxyz_value(value: Any) -> Any:
    """Return `value` in a form that ASE reads back unchanged from the comment line of an extended XYZ file.

    ASE writes line breaks, tabs and backslashes verbatim, but its reader removes one level of backslashes and decodes
    a value with the prefix "_JSON".
    """
    is_safe_text = isinstance(value, str) and value.isprintable() and "\\" not in value
    if isinstance(value, str | list | tuple | dict) and not is_safe_text:
        with suppress(TypeError):  # ASE skips such a value, with a warning
            if "\\" in (encoded := json.dumps(value)):
                return "_JSON " + encoded.replace("\\", "\\\\")
    return value


def _convert_info(atoms: Atoms, convert_value: Callable[[Any], Any]) -> Atoms:
    """Return a shallow copy of `atoms` whose `info` has single-line keys and the results of `convert_value`."""
    converted = copy.copy(atoms)
    converted.info = {_join_lines(key): convert_value(value) for key, value in atoms.info.items()}
    return converted


def format_symmetrized_cif(atoms: Atoms, block_name: str) -> str:
    """Return a CIF data block of `atoms` in its conventional cell, with `info` and the symprec as comments.

    For the supercell of a disordered crystal, the block describes the average crystal with its occupancies.
    """
    from pymatgen.io.cif import CifWriter  # pymatgen is slow to import

    from ..crystal.similarity import to_pymatgen

    if (average := find_average_crystal(atoms)) is not None:
        structure, symprec = average.find_conventional_cell().to_pymatgen(), EXACT_SYMPREC
    else:
        structure, symprec = to_pymatgen(atoms), atoms.info.get(info_keys.SYMPREC, REPORTED_SYMPREC)
        if find_symmetry_dataset(to_spglib_cell(atoms), symprec) is None:
            symprec = None
    with warnings.catch_warnings(action="ignore"):
        (block,) = CifWriter(structure, symprec=symprec, angle_tolerance=-1).cif_file.data.values()
    block.header = block_name
    metadata = get_key_value_pairs(atoms) | ({info_keys.SYMPREC: symprec} if symprec else {})
    metadata.pop(info_keys.AVERAGE_STRUCTURE, None)
    comments = [_join_lines(f"# {key} = {value}").replace("·", "*") for key, value in metadata.items()]
    first_line, body = str(block).split("\n", 1)
    return "\n".join([first_line, *comments, body, ""])


def _format_block_formula(atoms: Atoms) -> str:
    """Return the formula for the name of a data block: that of the cell, or the nominal one of an average crystal."""
    if find_average_crystal(atoms) is None:
        return get_cell_formula(atoms)
    return format_compound_name(atoms).replace("·", "*")  # a CIF is ASCII


def write_structures(path: Path, structures: Iterable[Atoms]) -> None:
    """Write `structures` to `path` atomically, in the format that the file name implies."""
    format_name = _infer_output_format(path)
    with atomic_write(path) as temporary_path:
        if format_name == "cif":
            with open_with_compression(str(temporary_path), "wb") as file:
                for number, atoms in enumerate(structures, start=1):
                    file.write(format_symmetrized_cif(atoms, f"{_format_block_formula(atoms)}_{number}").encode())
        elif format_name in DATABASE_FORMATS:
            try:
                with connect_database(temporary_path, format_name) as database:
                    for atoms in structures:
                        write_database_row(database, atoms)
            except sqlite3.Error as error:
                raise UFlowError(f"{path}: cannot write the database ({error}). Choose another path") from error
        else:
            if format_name != "traj":  # the only one of these formats that stores `info` in binary form
                convert_value = _escape_extxyz_value if format_name == "extxyz" else _join_lines
                structures = (_convert_info(atoms, convert_value) for atoms in structures)
            images: Any = structures if format_name in STREAMED_FORMATS else list(structures)
            ase.io.write(temporary_path, images, format=format_name)
