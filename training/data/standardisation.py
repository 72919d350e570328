"""Convert input records to canonical structures, and record why others are skipped."""

import zlib
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from ase.geometry import cell_to_cellpar, cellpar_to_cell
from pymatgen.core import Structure

from ase_uflow._utils.parallel import map_parallel
from ase_uflow._utils.progress import track_progress
from ase_uflow.crystal.symmetry.canonical import CanonicalStructure, canonicalise_structure, find_primitive_within_limit
from ase_uflow.crystal.symmetry.detection import SpglibCell, reduce_niggli, to_spglib_cell
from ase_uflow.io.records import StructureRecord
from ase_uflow.io.validation import InvalidStructureError

from .labels import ID_KEY, StabilityLabels, parse_labels, parse_pressure
from .limits import MAX_ORBITS

RECORDS_PER_CHUNK = 128  # sent to a worker at once
SORT_KEY_DECIMALS = 4
WRAP_DECIMALS = 12  # rounding first keeps a fractional coordinate of -1e-16 from wrapping to 1


@dataclass
class PreparationReport:
    """The sizes of the splits, and the names of the skipped structures by reason."""

    train_count: int = 0
    val_count: int = 0
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


@dataclass(frozen=True, eq=False)
class PreparedStructure:
    name: str
    material_id: str
    formula: str  # reduced
    canonical: CanonicalStructure
    niggli_cell: np.ndarray
    niggli_positions: np.ndarray
    labels: StabilityLabels
    pressure_gpa: float = 0.0  # at which it was measured, if the input says
    report_count: int = 0

    @property
    def sort_key(self) -> tuple[Any, ...]:
        """A key that shuffles the formulas and does not depend on the order of the input."""
        canonical = self.canonical
        return (
            hash_formula(self.formula),
            (len(canonical.numbers), canonical.group, canonical.orbit_sites.tolist()),
            canonical.strain.round(SORT_KEY_DECIMALS).tolist(),
            canonical.orbit_offsets.round(SORT_KEY_DECIMALS).tolist(),
        )

    def to_pymatgen(self) -> Structure:
        return Structure(self.canonical.cell, self.canonical.numbers.tolist(), self.canonical.fractional)


def get_material_id(record: StructureRecord) -> str:
    return str(record.metadata.get(ID_KEY, record.name))


def hash_formula(formula: str) -> tuple[int, str]:
    """Return a pseudo-random sort key. The formula itself breaks ties."""
    return zlib.crc32(formula.encode()), formula


def _transform_to_niggli_cell(structure: CanonicalStructure) -> tuple[np.ndarray, np.ndarray]:
    """Return the Niggli cell (3, 3) in standard orientation, and the wrapped Cartesian positions (atoms, 3), in Å."""
    reduced = reduce_niggli(structure.cell)
    reduced *= np.sign(np.linalg.det(reduced))
    cell = cellpar_to_cell(cell_to_cellpar(reduced))
    return cell, (structure.fractional @ structure.cell @ np.linalg.inv(reduced)).round(WRAP_DECIMALS) % 1 @ cell


def prepare_structure(name: str, primitive: SpglibCell, formula: str, labels: StabilityLabels) -> PreparedStructure:
    """Standardise the `primitive` cell of the reduced `formula`. Raise `ValueError` if it has no symmetry data."""
    canonical = canonicalise_structure(primitive)
    return PreparedStructure(name, name, formula, canonical, *_transform_to_niggli_cell(canonical), labels)


def _prepare_record(record: StructureRecord, max_atoms: int) -> PreparedStructure | str:
    """Return the standardised structure, or the reason for skipping `record`."""
    labels, pressure_gpa = parse_labels(record.name, record.metadata), parse_pressure(record.name, record.metadata)
    try:
        atoms = record.to_atoms()
        primitive = find_primitive_within_limit(to_spglib_cell(atoms), max_atoms)
        if primitive is None:
            return f"more than {max_atoms} atoms in the primitive cell"
        structure = prepare_structure(record.name, primitive, atoms.get_chemical_formula(empirical=True), labels)
    except InvalidStructureError as error:
        return error.reason
    except ValueError:
        return "no symmetry could be determined (overlapping atoms?)"
    if len(structure.canonical.orbit_sites) > MAX_ORBITS:
        return f"more than {MAX_ORBITS} orbits"
    return replace(structure, material_id=get_material_id(record), pressure_gpa=pressure_gpa)


def prepare_records(
    records: list[StructureRecord], max_atoms: int, workers: int, report: PreparationReport, progress: bool
) -> list[PreparedStructure]:
    """Return the usable structures in `sort_key` order, and add the others to `report`."""
    results = map_parallel(partial(_prepare_record, max_atoms=max_atoms), records, workers, chunksize=RECORDS_PER_CHUNK)
    structures = []
    with track_progress("Standardising", len(records), progress) as on_progress:
        for record, result in zip(records, results, strict=True):
            if isinstance(result, str):
                report.skipped[result].append(record.name)
            else:
                structures.append(result)
            on_progress(1)
    return sorted(structures, key=lambda structure: structure.sort_key)
