"""Merge measured structures into computed ones: count the reports of each polymorph, and screen the new polymorphs."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import batched
from math import inf, nan

import numpy as np
from ase.atoms import Atoms
from ase.build import bulk
from ase.data import chemical_symbols
from ase.data import reference_states as ASE_REFERENCE_STATES
from ase.units import GPa

from ase_uflow.calculators import resolve_potential
from ase_uflow.crystal.symmetry.detection import to_spglib_cell
from ase_uflow.crystal.symmetry.operations import SymmetryOperations
from ase_uflow.crystal.symmetry.tolerances import EXACT_SYMPREC
from ase_uflow.crystal.symmetry.wyckoff import get_space_group
from ase_uflow.errors import Failure
from ase_uflow.potentials.base import Configuration

from .labels import StabilityLabels
from .standardisation import PreparationReport, PreparedStructure, prepare_structure

SIMPLE_LATTICES = ("fcc", "bcc", "hcp")
DOUBLE_HCP_ELEMENTS = ("La", "Pr", "Nd")  # ASE lists them as hcp


@dataclass(frozen=True)
class ReportConfig:
    """The thresholds for identifying and screening polymorphs."""

    max_log_length_difference: float = 0.15  # between the sorted Niggli edges of two cells of one polymorph
    potential: str = "chgnet"
    batch_size: int = 4
    max_force_ev_per_angstrom: float = 1.5  # a larger typical force indicates missing or misplaced atoms
    max_stated_pressure_gpa: float = 1.0  # from here on, a measurement is no report of an ambient polymorph
    max_computed_pressure_gpa: float = 10.0
    compressed_e_above_hull_ev_per_atom: float = 0.1  # the label of a new high-pressure polymorph
    reference_state_report_count: int = 25


REPORTS = ReportConfig()


class _PolymorphIndex:
    """Structures, looked up by space group, orbits and cell edges."""

    def __init__(self, structures: list[PreparedStructure]) -> None:
        self.structures: list[PreparedStructure] = []
        self._indices_by_key: dict[object, list[int]] = defaultdict(list)
        for structure in structures:
            self._append(structure)

    @staticmethod
    def _get_key(structure: PreparedStructure) -> object:
        canonical = structure.canonical
        sites = get_space_group(canonical.group).sites
        multiplicities = [len(sites[site].cosets) for site in canonical.orbit_sites]
        return canonical.group, *sorted(zip(canonical.orbit_numbers.tolist(), multiplicities, strict=True))

    @staticmethod
    def _get_log_lengths(structure: PreparedStructure) -> np.ndarray:
        return np.log(np.sort(np.linalg.norm(structure.niggli_cell, axis=1)))

    def _append(self, structure: PreparedStructure) -> None:
        self._indices_by_key[self._get_key(structure)].append(len(self.structures))
        self.structures.append(structure)

    def add(self, structure: PreparedStructure, report_count: int) -> None:
        """Add `report_count` to the polymorph of `structure`, after appending `structure` if there is none."""
        lengths = self._get_log_lengths(structure)
        differences = {
            index: np.abs(self._get_log_lengths(self.structures[index]) - lengths).max()
            for index in self._indices_by_key[self._get_key(structure)]
        }
        nearest = min(differences, key=differences.__getitem__, default=None)
        if nearest is None or differences[nearest] >= REPORTS.max_log_length_difference:
            self._append(replace(structure, report_count=report_count))
        else:
            existing = self.structures[nearest]
            self.structures[nearest] = replace(existing, report_count=existing.report_count + report_count)


def _evaluate_structures(structures: list[PreparedStructure]) -> list[tuple[float, float]]:
    """Return the typical force in eV/Å and the pressure in GPa of each structure; infinite if the potential fails.

    The force is the root mean square, or with hydrogen the median, because X-rays locate hydrogen poorly.
    """
    potential, results = resolve_potential(REPORTS.potential, "cpu"), []
    for batch in batched(structures, REPORTS.batch_size, strict=False):
        configurations = []
        for crystal in (structure.canonical for structure in batch):
            atoms = Atoms(crystal.numbers, cell=crystal.cell, scaled_positions=crystal.fractional, pbc=True)
            configurations.append(
                Configuration(atoms, SymmetryOperations.from_cell(to_spglib_cell(atoms), EXACT_SYMPREC))
            )
        for configuration, evaluation in zip(configurations, potential.try_evaluate(configurations), strict=True):
            if isinstance(evaluation, Failure):
                results.append((inf, inf))
                continue
            forces = np.linalg.norm(evaluation.forces, axis=1)
            force = np.median(forces) if 1 in configuration.atoms.numbers else np.sqrt(np.mean(forces**2))
            results.append((float(force), float(-evaluation.stress.trace() / 3 / GPa)))
    return results


def _screen_structures(structures: list[PreparedStructure], report: PreparationReport) -> list[PreparedStructure]:
    """Return the `structures` that the potential finds plausible, with the compressed ones labelled as unstable."""
    retained = []
    for structure, (force, pressure_gpa) in zip(structures, _evaluate_structures(structures), strict=True):
        if force > REPORTS.max_force_ev_per_angstrom:
            report.skipped[f"forces above {REPORTS.max_force_ev_per_angstrom} eV/Å"].append(structure.name)
        elif (
            pressure_gpa > REPORTS.max_computed_pressure_gpa
            or structure.pressure_gpa >= REPORTS.max_stated_pressure_gpa
        ):
            labels = structure.labels._replace(e_above_hull=REPORTS.compressed_e_above_hull_ev_per_atom)
            retained.append(replace(structure, labels=labels, report_count=0))
        else:
            retained.append(structure)
    return retained


def _build_reference_states(atomic_numbers: set[int]) -> list[PreparedStructure]:
    """Return ASE's reference states on `SIMPLE_LATTICES` for those of `atomic_numbers` that have one."""
    symbols = [
        chemical_symbols[number]
        for number in sorted(atomic_numbers)
        if (state := ASE_REFERENCE_STATES[number]) and state["symmetry"] in SIMPLE_LATTICES and "basis" not in state
    ]
    return [
        prepare_structure(f"{symbol} reference state", to_spglib_cell(bulk(symbol)), symbol, StabilityLabels(nan, 1.0))
        for symbol in symbols
        if symbol not in DOUBLE_HCP_ELEMENTS
    ]


def merge_reports(
    computed: list[PreparedStructure],
    measured: list[PreparedStructure],
    prototypes: list[PreparedStructure],
    report: PreparationReport,
    *,
    reference_states: bool,
) -> list[PreparedStructure]:
    """Return `computed` and the plausible new polymorphs of the other inputs, with report counts, in `sort_key` order.

    A polymorph with a report counts as observed. The rejected structures are added to `report`.
    """
    index = _PolymorphIndex(computed)
    for structure in measured:
        observed = replace(structure, labels=structure.labels._replace(observed=1.0))
        index.add(observed, int(structure.pressure_gpa < REPORTS.max_stated_pressure_gpa))
    for structure in prototypes:
        index.add(structure, 0)
    merged = index.structures[: len(computed)] + _screen_structures(index.structures[len(computed) :], report)
    if reference_states:
        index = _PolymorphIndex(merged)
        atomic_numbers = {number for structure in merged for number in structure.canonical.orbit_numbers.tolist()}
        for structure in _build_reference_states(atomic_numbers):
            index.add(structure, REPORTS.reference_state_report_count)
        merged = index.structures
    merged = [
        replace(item, labels=item.labels._replace(observed=1.0)) if item.report_count else item for item in merged
    ]
    return sorted(merged, key=lambda structure: structure.sort_key)
