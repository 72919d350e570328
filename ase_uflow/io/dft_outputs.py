"""Output files of DFT codes: their formats, their completion, and the `info` of their structures."""

import json
import mmap
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from . import castep_outputs, dft_settings, espresso_outputs
from .dft_settings import DftRun
from .records import StructureRecord
from .validation import InvalidStructureError

SIGNATURE_SEARCH_BYTES = 2000  # from the start of the file


@dataclass(frozen=True)
class SameRunTolerances:
    """The largest differences between a run's final step in OUTCAR, which is rounded, and in vasprun.xml."""

    energy_ev: float = 1e-4
    length_angstrom: float = 1e-4


SAME_RUN_TOLERANCES = SameRunTolerances()


def _read_vasprun(path: Path) -> DftRun:
    from .vasp_outputs import read_vasprun  # pymatgen's VASP module is slow to import

    return read_vasprun(path)


def _read_outcar(path: Path) -> DftRun:
    from .vasp_outputs import read_outcar

    return read_outcar(path)


class DftFormat(NamedTuple):
    """How the output of a DFT code is recognized and read."""

    signature: bytes  # a regular expression for the start of the file
    start_marker: str  # printed at the start of each run, as several may be appended
    completion_marker: str
    read_run: Callable[[Path], DftRun]


VASPRUN_FORMAT = "vasp-xml"
OUTCAR_FORMAT = "vasp-out"
# By ASE format name
DFT_FORMATS = {
    VASPRUN_FORMAT: DftFormat(rb"<\?xml[^>]*>\s*<modeling>", "<modeling>", "</modeling>", _read_vasprun),
    OUTCAR_FORMAT: DftFormat(rb"\A\s*vasp\.\d.*\s+executed on", " POTCAR:", "General timing", _read_outcar),
    "espresso-out": DftFormat(
        rb"Program PWSCF v", espresso_outputs.START_MARKER, "JOB DONE", espresso_outputs.read_espresso_output
    ),
    "castep-castep": DftFormat(
        rb"Welcome to .*CASTEP", castep_outputs.START_MARKER, "Finalisation time", castep_outputs.read_castep_output
    ),
}


def detect_dft_format(path: Path) -> str | None:
    """Return the key of `DFT_FORMATS` that the content of `path` matches. Workflows rename these files."""
    with path.open("rb") as file:
        head = file.read(SIGNATURE_SEARCH_BYTES)
    return next((name for name, dft_format in DFT_FORMATS.items() if re.search(dft_format.signature, head)), None)


def _is_finished(path: Path, dft_format: DftFormat) -> bool:
    """Return whether the last run in `path` is complete. A profiling table of any length may follow the marker."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        completion_offset = content.rfind(dft_format.completion_marker.encode())
        return completion_offset >= 0 and content.find(dft_format.start_marker.encode(), completion_offset) < 0


def annotate_frames(run: DftRun, source_name: str) -> list[Atoms]:
    """Return the frames of `run`, with its settings, status, pressure and `source_name` in their `info`."""
    for atoms in run.frames:
        atoms.info |= {info_keys.SOURCE: source_name, info_keys.DFT_SETTINGS: json.dumps(run.settings)}
        if run.pressure_gpa:
            atoms.info[info_keys.PRESSURE_GPA] = run.pressure_gpa
        if run.status:
            atoms.info[info_keys.DFT_STATUS] = run.status if atoms is run.frames[-1] else dft_settings.INTERMEDIATE_STEP
        if atoms.calc:
            atoms.calc.name = run.settings[dft_settings.CODE]
    return run.frames


def read_dft_run(path: Path, format_name: str, *, require_finished: bool) -> DftRun:
    """Read the calculation at `path`, whose `format_name` is a key of `DFT_FORMATS`.

    Raises:
        InvalidStructureError: If the calculation did not finish and `require_finished` is true, or if it failed before
            its first ionic step ended.
    """
    dft_format = DFT_FORMATS[format_name]
    is_finished = _is_finished(path, dft_format)
    if require_finished and not is_finished:
        raise InvalidStructureError(dft_settings.UNFINISHED)
    try:
        with warnings.catch_warnings(action="ignore"):
            run = dft_format.read_run(path)
    except Exception as error:  # the parsers share no exception type
        if is_finished:
            raise
        raise InvalidStructureError(dft_settings.UNFINISHED) from error
    if not is_finished:
        run = run._replace(status=dft_settings.UNFINISHED)
    if not run.frames and run.status and run.status != dft_settings.CONVERGED:
        raise InvalidStructureError(run.status)
    return run


def _get_stored_energy(record: StructureRecord) -> float | None:
    return getattr(record.content.calc, "results", {}).get("energy") if isinstance(record.content, Atoms) else None


def require_energy(record: StructureRecord) -> StructureRecord:
    """Return `record` if it stores an energy or is already invalid; else an invalid record of the same name."""
    if isinstance(record.content, InvalidStructureError) or _get_stored_energy(record) is not None:
        return record
    try:
        record.to_atoms()  # a CIF is parsed only now, and its own fault is the more useful reason
    except InvalidStructureError as error:
        return StructureRecord(record.name, error)
    return StructureRecord(record.name, InvalidStructureError("no energy"))


class FileRecords(NamedTuple):
    """The records of one file, and its ASE format name; None if the file is unreadable or is a table."""

    format_name: str | None
    records: list[StructureRecord]


def _is_same_step(first: Atoms, second: Atoms) -> bool:
    energies = [getattr(atoms.calc, "results", {}).get("free_energy", np.nan) for atoms in (first, second)]
    return (
        abs(energies[0] - energies[1]) < SAME_RUN_TOLERANCES.energy_ev
        and np.array_equal(first.numbers, second.numbers)
        and np.allclose(first.cell, second.cell, rtol=0, atol=SAME_RUN_TOLERANCES.length_angstrom)
    )


def merge_vasp_outputs(files: Sequence[FileRecords]) -> list[FileRecords]:
    """Return `files` without each OUTCAR whose run is also given as a vasprun.xml in the same directory.

    The vasprun.xml has more digits. It takes the status from the OUTCAR, which states why a relaxation ended.
    """
    vasprun_frames_by_directory = defaultdict(list)
    for format_name, (*_, record) in files:
        if format_name == VASPRUN_FORMAT:
            vasprun_frames_by_directory[Path(record.name).parent].append(record.content)
    retained_files = []
    for file in files:
        record = file.records[-1]
        if file.format_name == OUTCAR_FORMAT and isinstance(record.content, Atoms):
            frames = vasprun_frames_by_directory[Path(record.name).parent]
            if same_frames := [atoms for atoms in frames if _is_same_step(atoms, record.content)]:
                same_frames[0].info[info_keys.DFT_STATUS] = record.content.info[info_keys.DFT_STATUS]
                continue
        retained_files.append(file)
    return retained_files
