"""Reading structures from CIFs, tables with a `cif` column and every other format that ASE reads."""

import io
import os
import re
import shutil
import warnings
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import ase.io
from ase.atoms import Atoms
from ase.io.formats import UnknownFileTypeError, filetype, get_compression, open_with_compression

from .._utils.validation import PathLike, validate_existing_path
from .cif_parser import split_data_blocks
from .database import DATABASE_FORMATS, connect_database, convert_row_to_atoms
from .delimited import parse_table, read_text
from .dft_outputs import DFT_FORMATS, FileRecords, annotate_frames, detect_dft_format, merge_vasp_outputs, read_dft_run
from .dft_settings import CODE, DftRun
from .records import StructureRecord, load_valid_structures
from .validation import InvalidStructureError

TABLE_SUFFIXES = (".csv", ".tsv")
CIF_SUFFIXES = (".cif", ".mcif")
# Formats whose frames are independent structures. In any other format they are the steps of one calculation.
COLLECTION_FORMATS = ("cif", "extxyz", "traj", *DATABASE_FORMATS)
OUTPUT_FORMAT_PATTERN = r"(\w+)-(?:out|output|log)"  # ASE's names for the outputs of other codes, such as "aims-output"
MATERIAL_ID = "material_id"
POSCAR_SPECIES_LINE_INDEX = 5
UNREADABLE_FILE = "unreadable file"


@contextmanager
def _decompress_file(path: Path) -> Generator[Path]:
    """Yield `path`, or a temporary decompressed copy: ASE's readers seek, which is quadratic in a compressed file."""
    uncompressed_name, compression = get_compression(path.name)
    if compression is None:
        yield path
        return
    with TemporaryDirectory() as directory:
        temporary_path = Path(directory, uncompressed_name)
        with open_with_compression(str(path), "rb") as source, temporary_path.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield temporary_path


def _unwrap_poscar(text: str) -> str:
    """Join the species lines, and the count lines, of a POSCAR. VASP wraps both after 20 entries."""
    lines, start = text.splitlines(), POSCAR_SPECIES_LINE_INDEX
    line_count = len(list(takewhile(lambda line: line.strip()[:1].isalpha(), lines[start:])))
    if line_count > 1:
        counts_start, end = start + line_count, start + 2 * line_count
        lines[start:end] = " ".join(lines[start:counts_start]), " ".join(lines[counts_start:end])
    return "\n".join(lines) + "\n"


def _read_frames(path: Path, format_name: str) -> list[Atoms]:
    if format_name in DATABASE_FORMATS:
        return [convert_row_to_atoms(row) for row in connect_database(path, format_name).select()]
    source = io.StringIO(_unwrap_poscar(read_text(path))) if format_name == "vasp" else path
    with warnings.catch_warnings(action="ignore"):
        return list(ase.io.iread(source, format=format_name, do_not_split_by_at_sign=True))


def _format_record_name(file_name: str, index: int, record_count: int) -> str:
    return f"{file_name}:{index}" if record_count > 1 else file_name


def _read_table_records(path: Path, file_name: str) -> list[StructureRecord]:
    rows = parse_table(read_text(path), ["cif"])
    if rows is None:
        raise InvalidStructureError(UNREADABLE_FILE, "no column named 'cif'")
    return [
        StructureRecord(row.cells.get(MATERIAL_ID) or f"{file_name}:{row.line_number}", row.value, row.cells)
        for row in rows
    ]


def _read_cif_records(path: Path, file_name: str) -> list[StructureRecord]:
    blocks = split_data_blocks(read_text(path))
    return [
        StructureRecord(_format_record_name(file_name, index, len(blocks)), block, {MATERIAL_ID: path.stem})
        for index, block in enumerate(blocks)
    ]


def _read_calculation_frames(path: Path, format_name: str, file_name: str, *, require_finished: bool) -> list[Atoms]:
    """Return the frames of a file in which they are the steps of one calculation."""
    if format_name in DFT_FORMATS:
        return annotate_frames(read_dft_run(path, format_name, require_finished=require_finished), file_name)
    frames = _read_frames(path, format_name)
    if frames and frames[-1].calc and (code := re.fullmatch(OUTPUT_FORMAT_PATTERN, format_name)):
        return annotate_frames(DftRun(frames, {CODE: code[1]}, status=None), file_name)
    return frames


def _read_uncompressed_records(path: Path, file_name: str, *, final_step_only: bool) -> FileRecords:
    if path.suffix.lower() in TABLE_SUFFIXES:
        return FileRecords(None, _read_table_records(path, file_name))
    format_name = "cif" if path.suffix.lower() in CIF_SUFFIXES else detect_dft_format(path) or filetype(str(path))
    if format_name == "cif":
        return FileRecords(format_name, _read_cif_records(path, file_name))
    if format_name in COLLECTION_FORMATS:
        frames = _read_frames(path, format_name)
    else:
        frames = _read_calculation_frames(path, format_name, file_name, require_finished=final_step_only)
        frames = frames[-1:] if final_step_only else frames
    records = [
        StructureRecord(
            str(atoms.info.get(MATERIAL_ID, _format_record_name(file_name, index, len(frames)))), atoms, atoms.info
        )
        for index, atoms in enumerate(frames)
    ]
    return FileRecords(format_name, records)


def _read_file_records(path: Path, file_name: str, *, final_step_only: bool) -> FileRecords:
    """Return the records of the file at `path`, named after `file_name`; one invalid record if it is unreadable."""
    try:
        with _decompress_file(path) as uncompressed_path:
            file = _read_uncompressed_records(uncompressed_path, file_name, final_step_only=final_step_only)
        if file.records:
            return file
        file_error = InvalidStructureError("no structure in it")
    except InvalidStructureError as error:
        file_error = error
    except UnknownFileTypeError:
        file_error = InvalidStructureError("not a structure file")
    except Exception as error:  # ASE's readers share no exception type
        file_error = InvalidStructureError(UNREADABLE_FILE, str(error) or type(error).__name__)
    return FileRecords(None, [StructureRecord(file_name, file_error)])


def _list_visible_files(directory: Path) -> list[Path]:
    """Return the sorted relative paths of the files under `directory` that have no hidden component."""
    relative_paths = sorted(path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return [path for path in relative_paths if not any(component.startswith(".") for component in path.parts)]


def read_records(paths: Sequence[PathLike], *, final_step_only: bool = False) -> list[StructureRecord]:
    """Read the records of the files and, recursively, the directories in `paths`.

    An unreadable file gives one invalid record. With `final_step_only`, the output of a calculation gives only its
    last step, and is invalid if the calculation did not finish. A VASP run that is given as both OUTCAR and
    vasprun.xml gives the records of the vasprun.xml.
    """
    files = []
    for input_path in paths:
        path = validate_existing_path("structures", input_path)
        relative_paths = _list_visible_files(path) if path.is_dir() else [Path()]
        if not relative_paths:
            raise ValueError(f"{input_path}: the directory holds no structures")
        for relative_path in relative_paths:
            file_name = str(Path(input_path) / relative_path)
            files.append(_read_file_records(path / relative_path, file_name, final_step_only=final_step_only))
    return [record for file in merge_vasp_outputs(files) for record in file.records]


def read_structures(source: PathLike | Iterable[PathLike]) -> list[Atoms]:
    """Read ordered crystals, each in the cell that its file declares.

    Every structure is checked for overlapping atoms and partial occupancy, and a CIF also against its declared formula.
    Invalid structures are skipped, with one warning that counts and names them.

    Args:
        source: A file, a directory, or an iterable of either. A file is a CIF, a CSV table with a `cif` column, or any
            other format that ASE reads, and may be compressed.

    Returns:
        A list of `Atoms`, with the energies and `info` that the files store. A DFT output gives all its ionic steps,
        with the `dft_settings` and `dft_status` that `rank` checks.

    Raises:
        ValueError: If no structure is valid.

    Example:
        >>> (perovskite,) = read_structures("CaTiO3.cif")
    """
    paths = [source] if isinstance(source, str | os.PathLike) or not isinstance(source, Iterable) else list(source)
    return [atoms for _, atoms in load_valid_structures(read_records(paths))]
