"""Checks that input structures are ordered crystals, and that a geometry is physically possible."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from ase.atoms import Atoms
from ase.data import covalent_radii

from .._utils.validation import make_value_error
from ..errors import Failure, FailureKind
from .lattice import reduce_lattice
from .neighbours import find_neighbours, find_pair_lengths
from .occupancy import require_ordered

MAX_CONTACT_RADIUS_ANGSTROM = 1.7  # larger atoms shrink as ions or under pressure
CONTACT_RADII = np.minimum(covalent_radii, MAX_CONTACT_RADIUS_ANGSTROM)  # Å, by atomic number

# Minimum distances, divided by the sum of two CONTACT_RADII. The smallest ratio in MP-20's validation split is 0.71.
MIN_DISTANCE_RATIO_TARGET = 0.82  # the target of overlap repair
MIN_DISTANCE_RATIO_GENERATED = 0.65
MIN_DISTANCE_RATIO_RELAXED = 0.6  # at zero pressure


@dataclass(frozen=True)
class GeometryLimits:
    """Thresholds of `find_geometry_failure` and `get_min_distance_ratio`."""

    min_volume_per_atom_angstrom3: float = 1.0
    max_volume_per_atom_angstrom3: float = 300.0
    isolation_distance_angstrom: float = 6.0  # CHGNet's cutoff
    first_shell_cutoff_angstrom: float = 3.0  # affects only speed: most atoms have a neighbour within it
    min_lattice_vector_angstrom: float = 0.1  # a shorter one is an overlap, with too many images to search
    compression_pressure_gpa: float = 100.0
    compression_exponent: float = 0.2


GEOMETRY_LIMITS = GeometryLimits()


def validate_crystals(structures: Atoms | Iterable[Atoms]) -> list[Atoms]:
    """Return `structures` as a list, or raise a `ValueError` unless each is a non-empty, ordered, periodic `Atoms`."""
    is_collection = isinstance(structures, Iterable) and not isinstance(structures, Atoms)
    crystals = []
    for index, atoms in enumerate(structures if is_collection else [structures]):
        if not isinstance(atoms, Atoms):
            invalid = structures if isinstance(structures, str) else atoms
            raise make_value_error("structures", "be an ase.Atoms or a sequence of them", invalid)
        if not len(atoms) or not atoms.pbc.all():
            raise make_value_error(f"structure {index}", "be a crystal, with at least one atom and pbc=True", atoms)
        require_ordered(atoms, f"structure {index}")
        crystals.append(atoms)
    return crystals


def get_min_distance_ratio(pressure_gpa: float) -> float:
    """Return `MIN_DISTANCE_RATIO_RELAXED`, reduced for the compression at `pressure_gpa`."""
    compression = (1 + pressure_gpa / GEOMETRY_LIMITS.compression_pressure_gpa) ** GEOMETRY_LIMITS.compression_exponent
    return MIN_DISTANCE_RATIO_RELAXED / compression


def compute_distance_ratio(atoms: Atoms, max_ratio: float) -> float:
    """Return the smallest distance in `atoms` divided by the sum of the two `CONTACT_RADII`, at most `max_ratio`."""
    cell, radii = atoms.cell.array, CONTACT_RADII[atoms.numbers]
    cutoff = 2 * max_ratio * radii.max()
    centres, neighbours, lengths = find_pair_lengths(cell, atoms.get_scaled_positions() @ cell, cutoff)
    return float((lengths / (radii[centres] + radii[neighbours])).min(initial=max_ratio))


def find_degenerate_length(cell: np.ndarray) -> float | None:
    """Return the length in Å of the shortest lattice vector if it is below `min_lattice_vector_angstrom`, or None."""
    min_length = GEOMETRY_LIMITS.min_lattice_vector_angstrom
    # No lattice vector is shorter than volume / (longest edge)², so most cells need no reduction.
    if abs(np.linalg.det(cell)) >= min_length * np.vecdot(cell, cell).max():
        return None
    length = float(np.linalg.norm(reduce_lattice(cell), axis=1).min())
    return length if length < min_length else None


def _make_overlap_failure(distance: float) -> Failure:
    return Failure(FailureKind.OVERLAP, f"two atoms {distance:.2f} Å apart")


def _has_isolated_atom(cell: np.ndarray, positions: np.ndarray, paired: np.ndarray) -> bool:
    """Return whether an atom whose index is not in `paired` has no neighbour within the isolation distance."""
    unpaired = np.flatnonzero(np.bincount(paired, minlength=len(positions)) == 0)
    if not len(unpaired):
        return False
    pairs = find_neighbours(cell, positions, GEOMETRY_LIMITS.isolation_distance_angstrom, unpaired)
    return len(np.unique(pairs.centres)) < len(unpaired)


def _find_distance_failure(cell: np.ndarray, positions: np.ndarray, min_radii: np.ndarray) -> Failure | None:
    """Return a failure if two atoms are closer than the sum of their `min_radii` (Å), or if an atom is isolated."""
    isolation_distance = GEOMETRY_LIMITS.isolation_distance_angstrom
    # In a cell with a short vector, each atom's periodic image is a neighbour.
    needs_isolation_check = np.vecdot(cell, cell).min() > isolation_distance**2
    cutoff = max(2 * min_radii.max(), GEOMETRY_LIMITS.first_shell_cutoff_angstrom if needs_isolation_check else 0)
    centres, neighbours, lengths = find_pair_lengths(cell, positions, cutoff)
    overlap_distances = lengths[lengths < min_radii[centres] + min_radii[neighbours]]
    if len(overlap_distances):
        return _make_overlap_failure(overlap_distances.min())
    if needs_isolation_check and _has_isolated_atom(cell, positions, centres):
        return Failure(FailureKind.EXPLODED, f"an atom has no neighbour within {isolation_distance:g} Å")
    return None


def find_geometry_failure(
    cell: np.ndarray, fractional: np.ndarray, numbers: np.ndarray, min_distance_ratio: float
) -> Failure | None:
    """Return the reason why a geometry is physically impossible, or None.

    Potentials can give such geometries low energies, so the energy cannot replace this check.

    Args:
        cell: (3, 3) lattice vectors in Å.
        fractional: (atoms, 3) fractional coordinates.
        numbers: (atoms,) atomic numbers.
        min_distance_ratio: The minimum distance between two atoms, divided by the sum of their `CONTACT_RADII`.
    """
    limits = GEOMETRY_LIMITS
    if not (np.isfinite(cell).all() and np.isfinite(fractional).all()):
        return Failure(FailureKind.EXPLODED, "coordinates are not finite")
    volume_per_atom = abs(np.linalg.det(cell)) / len(numbers)
    if not limits.min_volume_per_atom_angstrom3 < volume_per_atom < limits.max_volume_per_atom_angstrom3:
        is_collapsed = volume_per_atom <= limits.min_volume_per_atom_angstrom3
        kind = FailureKind.COLLAPSED if is_collapsed else FailureKind.EXPLODED
        return Failure(kind, f"volume of {volume_per_atom:.3g} Å³/atom")
    if (length := find_degenerate_length(cell)) is not None:
        return _make_overlap_failure(length)
    return _find_distance_failure(cell, fractional % 1 @ cell, min_distance_ratio * CONTACT_RADII[numbers])
