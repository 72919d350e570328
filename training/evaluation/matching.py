"""The criteria by which a candidate matches a target: the two protocols of section 2.5 of the uFlowCSP paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ase.atoms import Atoms
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Lattice, Structure

from ase_uflow.crystal.lattice import reduce_lattice
from ase_uflow.crystal.similarity import to_pymatgen
from ase_uflow.crystal.symmetry.detection import find_primitive_cell, find_symmetry_dataset, to_spglib_cell
from ase_uflow.crystal.symmetry.tolerances import REPORTED_SYMPREC


@dataclass(frozen=True)
class MatcherSettings:
    """The `ltol`, `stol` and `angle_tol` of pymatgen's `StructureMatcher`."""

    length_tolerance: float  # relative
    site_tolerance: float  # displacement, divided by the cube root of the volume per atom
    angle_tolerance_degrees: float

    def create_matcher(self, max_site_tolerance: float = np.inf) -> StructureMatcher:
        site_tolerance = min(self.site_tolerance, max_site_tolerance)
        return StructureMatcher(ltol=self.length_tolerance, stol=site_tolerance, angle_tol=self.angle_tolerance_degrees)


MP20_TOLERANCES = MatcherSettings(length_tolerance=0.3, site_tolerance=0.5, angle_tolerance_degrees=10)
CSPBENCH_TOLERANCES = MatcherSettings(length_tolerance=0.2, site_tolerance=0.3, angle_tolerance_degrees=5)
NEGLIGIBLE_RMS = 0.015  # the search for a better match stops below this normalised RMS displacement
SITE_TOLERANCE_FACTOR = 1.5  # after a match, the site tolerance is this multiple of the lowest RMS displacement


def _normalise_lattice(atoms: Atoms) -> Lattice:
    """Return the reduced lattice of `atoms` at unit volume."""
    return Lattice(reduce_lattice(atoms.cell.array) / atoms.cell.volume ** (1 / 3))


def _has_lattice_mapping(lattice: Lattice, target: Lattice) -> bool:
    """Apply the matcher's lattice test, without its costly reduction of both structures."""
    mappings = lattice.find_all_mappings(
        target, MP20_TOLERANCES.length_tolerance, MP20_TOLERANCES.angle_tolerance_degrees, skip_rotation_matrix=True
    )
    return any(round(abs(np.linalg.det(matrix))) == 1 for *_, matrix in mappings)


def compute_rms_distances(
    reference: Atoms, candidates: Sequence[Atoms], stop_below_rms: float = NEGLIGIBLE_RMS
) -> list[float | None]:
    """Return each candidate's normalised RMS displacement from `reference` under MP-20 tolerances, or None.

    Only the running minimum affects a score. The result is therefore also None for a match that is far worse than an
    earlier one, and for every candidate after a match below `stop_below_rms`. This cannot improve a score.
    """
    target = to_pymatgen(reference)
    target_lattice = _normalise_lattice(reference).get_niggli_reduced_lattice()
    is_supercell = len(target.get_primitive_structure()) < len(target)  # then the two lattices can differ
    min_rms = MP20_TOLERANCES.site_tolerance
    distances: list[float | None] = []
    for candidate in candidates:
        rms = None
        if min_rms >= stop_below_rms and (
            is_supercell or _has_lattice_mapping(_normalise_lattice(candidate), target_lattice)
        ):
            matcher = MP20_TOLERANCES.create_matcher(SITE_TOLERANCE_FACTOR * min_rms)
            if (result := matcher.get_rms_dist(to_pymatgen(candidate), target)) is not None:
                rms = float(result[0])
                min_rms = min(min_rms, rms)
        distances.append(rms)
    return distances


def _standardise_structure(atoms: Atoms) -> tuple[Structure, int]:
    """Return the idealised primitive cell, reduced as the matcher requires, and the space-group number."""
    cell = to_spglib_cell(atoms)
    dataset = find_symmetry_dataset(cell, REPORTED_SYMPREC)
    lattice, fractional, numbers = find_primitive_cell(cell, REPORTED_SYMPREC, idealise=True) or cell
    structure = Structure(lattice, numbers.tolist(), fractional).get_reduced_structure().get_primitive_structure()
    return structure, 1 if dataset is None else dataset.number


def compute_cspbench_matches(reference: Atoms, candidates: Sequence[Atoms]) -> list[tuple[bool, bool]]:
    """Return, for each candidate, whether it has the structure of `reference`, and whether it has its space group."""
    target, target_group = _standardise_structure(reference)
    matcher = CSPBENCH_TOLERANCES.create_matcher()
    return [
        (bool(matcher.fit(structure, target, skip_structure_reduction=True)), group == target_group)
        for structure, group in map(_standardise_structure, candidates)
    ]
