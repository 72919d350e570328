"""Convert structure files into a `Dataset`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Structure

from ase_uflow._utils.parallel import resolve_worker_count
from ase_uflow._utils.validation import validate_positive_integer
from ase_uflow.crystal.constants import ELEMENT_COUNT
from ase_uflow.crystal.symmetry.canonical import CanonicalStructure
from ase_uflow.io.readers import read_records
from ase_uflow.io.records import StructureRecord
from ase_uflow.io.validation import InvalidStructureError
from ase_uflow.model.architecture import MAX_SIZE_LIMIT
from ase_uflow.model.dataset import Dataset, DatasetSplit

from .alignment import align_structures
from .labels import read_label_table
from .limits import DEFAULT_MAX_ATOMS
from .reports import merge_reports
from .standardisation import PreparationReport, PreparedStructure, get_material_id, hash_formula, prepare_records
from .tables import build_symmetry_arrays, build_tables

VALIDATION_FRACTION = 0.05  # of the formulas
MATERIALS_PROJECT_PREFIXES = ("mp-", "mvc-")


def _remove_held_out(
    structures: list[PreparedStructure], held_out: list[StructureRecord], report: PreparationReport
) -> list[PreparedStructure]:
    """Return the `structures` that match no `held_out` record, by Materials Project id or by structure."""
    held_out_ids = {name for name in map(get_material_id, held_out) if name.startswith(MATERIALS_PROJECT_PREFIXES)}
    held_out_by_formula = defaultdict(list)
    for record in held_out:
        try:
            atoms = record.to_atoms()
        except InvalidStructureError as error:
            raise ValueError(f"{record.name}: hold_out must contain only valid crystals; got {error}") from error
        held_out_by_formula[atoms.get_chemical_formula(empirical=True)].append(Structure.from_ase_atoms(atoms))
    matcher = StructureMatcher()
    retained = []
    for structure in structures:
        if structure.material_id in held_out_ids or any(
            matcher.fit(structure.to_pymatgen(), other) for other in held_out_by_formula.get(structure.formula, [])
        ):
            report.skipped["held out"].append(structure.name)
        else:
            retained.append(structure)
    return retained


def _split_by_formula(
    structures: list[PreparedStructure],
) -> tuple[list[PreparedStructure], list[PreparedStructure]]:
    """Return the training and validation structures. All polymorphs of a formula are in the same split.

    If `VALIDATION_FRACTION` selects no formula, the validation split is the training split.
    """
    formulas = sorted({structure.formula for structure in structures}, key=hash_formula)
    val_formulas = set(formulas[: int(VALIDATION_FRACTION * len(formulas))])
    train = [structure for structure in structures if structure.formula not in val_formulas]
    return train, [structure for structure in structures if structure.formula in val_formulas] or train


def _build_split(structures: list[PreparedStructure], aligned: list[CanonicalStructure]) -> DatasetSplit:
    """Stack `structures` in their `aligned` form."""
    e_above_hull, observed = np.array([item.labels for item in structures]).T
    first_site = build_symmetry_arrays()["first_site"]
    return DatasetSplit(
        groups=np.array([crystal.group for crystal in aligned]),
        cells=np.array([crystal.cell for crystal in aligned]),
        orbit_counts=np.array([len(crystal.orbit_sites) for crystal in aligned]),
        orbit_numbers=np.concatenate([crystal.orbit_numbers for crystal in aligned], dtype=np.int64),
        orbit_sites=np.concatenate([first_site[crystal.group] + crystal.orbit_sites for crystal in aligned]),
        orbit_offsets=np.concatenate([crystal.orbit_offsets for crystal in aligned]),
        atom_counts=np.array([len(crystal.numbers) for crystal in aligned]),
        numbers=np.concatenate([crystal.numbers for crystal in aligned], dtype=np.int64),
        fractional=np.concatenate([crystal.fractional for crystal in aligned]),
        niggli_cells=np.array([item.niggli_cell for item in structures]),
        niggli_positions=np.concatenate([item.niggli_positions for item in structures]),
        e_above_hull=e_above_hull,
        observed=observed,
        report_count=np.array([item.report_count for item in structures], dtype=float),
    )


def prepare_dataset(
    sources: Sequence[Path],
    *,
    val: Sequence[Path] = (),
    hold_out: Sequence[Path] = (),
    experimental: Sequence[Path] = (),
    prototypes: Sequence[Path] = (),
    reference_states: bool = False,
    labels: Path | None = None,
    max_atoms: int = DEFAULT_MAX_ATOMS,
    workers: int | None = None,
    progress: bool = False,
) -> tuple[Dataset, PreparationReport]:
    """Standardise, split and align structures. The result does not depend on the order of the input.

    Args:
        sources: Files or directories of training structures.
        val: Files or directories of validation structures. By default, `VALIDATION_FRACTION` of the formulas.
        hold_out: Files or directories of structures to remove from both splits.
        experimental: Measured structures. Each counts as a report of its polymorph, or is screened and added.
        prototypes: Structures that are screened and added if their polymorph is new, and count as no report.
        reference_states: Whether ASE's fcc, bcc and hcp reference states count as frequently reported.
        labels: A table of stability labels by `material_id`.
        max_atoms: Structures with more atoms in the primitive cell are skipped.
        workers: The number of processes. By default one for each core.
        progress: Whether to show progress bars.
    """
    validate_positive_integer("max_atoms", max_atoms, maximum=MAX_SIZE_LIMIT)
    workers = resolve_worker_count(workers)
    labels_by_id = read_label_table(labels) if labels else {}
    train_records, val_records, held_out = read_records(sources), read_records(val), read_records(hold_out)
    report = PreparationReport()
    training, validation, measured, prototype_structures = (
        [
            replace(item, labels=labels_by_id.get(item.material_id, item.labels))
            for item in prepare_records(records, max_atoms, workers, report, progress)
        ]
        for records in (train_records, val_records, read_records(experimental), read_records(prototypes))
    )
    if measured or prototype_structures or reference_states:
        training = merge_reports(training, measured, prototype_structures, report, reference_states=reference_states)
    training, validation = (_remove_held_out(split, held_out, report) for split in (training, validation))
    if not training or (val and not validation):
        reasons = ", ".join(f"{len(names)} {reason}" for reason, names in report.skipped.items())
        raise ValueError(f"{'val' if training else 'sources'} must contain a usable structure; got {reasons or 'none'}")
    if not val:
        training, validation = _split_by_formula(training)
    report.train_count, report.val_count = len(training), len(validation)
    aligned = align_structures([structure.canonical for structure in training + validation], progress)
    train_split = _build_split(training, aligned[: len(training)])
    val_split = _build_split(validation, aligned[len(training) :])
    counts = np.array([np.bincount(structure.canonical.numbers, minlength=ELEMENT_COUNT) for structure in training])
    return Dataset(build_tables(counts, np.linalg.det(train_split.cells)), train_split, val_split), report
