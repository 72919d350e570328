"""Checks that every structure read from a file must pass."""

from dataclasses import dataclass

import numpy as np
from ase.atoms import Atoms

from ..crystal.lattice import reduce_lattice
from ..crystal.neighbours import find_neighbours
from ..crystal.occupancy import require_ordered
from ..crystal.validation import CONTACT_RADII, GEOMETRY_LIMITS

DISORDERED = "disordered"


@dataclass(frozen=True)
class OverlapLimits:
    """Limits below which the atoms of an input structure count as overlapping."""

    min_distance_ratio: float = 0.5  # of the sum of the two contact radii
    min_distance_angstrom: float = 0.5
    min_volume_per_atom_angstrom3: float = GEOMETRY_LIMITS.min_volume_per_atom_angstrom3 / 2


OVERLAP_LIMITS = OverlapLimits()


class InvalidStructureError(ValueError):
    """A structure record cannot be used.

    Attributes:
        reason: The category under which skipped records are counted, such as "disordered".
        detail: The offending value, or an empty string.
    """

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason} ({self.detail})" if self.detail else self.reason


def validate_crystal(atoms: Atoms) -> Atoms:
    """Return `atoms` if it is a periodic, ordered crystal without overlaps; else raise `InvalidStructureError`."""
    if not len(atoms) or not atoms.pbc.all() or not atoms.cell.volume > 0 or not np.isfinite(atoms.positions).all():
        raise InvalidStructureError("not a periodic crystal")
    if atoms.numbers.min() < 1:
        raise InvalidStructureError("unknown element")
    try:
        require_ordered(atoms, "atoms")
    except ValueError:
        raise InvalidStructureError(DISORDERED, "a site has partial occupancy") from None
    _validate_distances(atoms)
    return atoms


def _validate_distances(atoms: Atoms) -> None:
    # The volume check comes first because it bounds the size of the neighbour list.
    if atoms.cell.volume < OVERLAP_LIMITS.min_volume_per_atom_angstrom3 * len(atoms):
        raise InvalidStructureError("overlapping atoms", f"the volume is {atoms.cell.volume / len(atoms):.2g} Å³/atom")
    radii = OVERLAP_LIMITS.min_distance_ratio * CONTACT_RADII[atoms.numbers]
    cutoff = max(2 * radii.max(), OVERLAP_LIMITS.min_distance_angstrom)
    pairs = find_neighbours(reduce_lattice(atoms.cell.array), atoms.positions, cutoff)
    min_distances = np.maximum(radii[pairs.centres] + radii[pairs.neighbours], OVERLAP_LIMITS.min_distance_angstrom)
    overlap_distances = pairs.lengths[pairs.lengths < min_distances]
    if len(overlap_distances):
        raise InvalidStructureError("overlapping atoms", f"two atoms are {overlap_distances.min():.2f} Å apart")
