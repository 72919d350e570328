"""Repair of short interatomic distances by soft-sphere repulsion."""

from dataclasses import dataclass

import numpy as np

from .neighbours import find_neighbours
from .validation import CONTACT_RADII, MIN_DISTANCE_RATIO_TARGET, find_degenerate_length


@dataclass(frozen=True)
class OverlapRepairConfig:
    """Parameters of `repair_overlaps`."""

    max_steps: int = 10
    max_step_angstrom: float = 0.5
    skin_angstrom: float = 1.5  # pairs within this of contact at the start are tracked in all steps
    overlap_tolerance_angstrom: float = 0.05
    min_length_angstrom: float = 0.01  # avoids division by zero for coincident atoms


OVERLAP_REPAIR = OverlapRepairConfig()


def repair_overlaps(cell: np.ndarray, fractional: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return `fractional` (atoms, 3) after steps that separate atoms closer than `MIN_DISTANCE_RATIO_TARGET` allows.

    `cell` (3, 3) stays fixed. The steps preserve the symmetry, and their cost is linear in the number of atoms.
    """
    config = OVERLAP_REPAIR
    if find_degenerate_length(cell) is not None:  # moving atoms cannot separate them from their periodic images
        return fractional
    radii = MIN_DISTANCE_RATIO_TARGET * CONTACT_RADII[numbers]
    pairs = find_neighbours(cell, fractional % 1 @ cell, 2 * radii.max() + config.skin_angstrom)
    contact_distances = radii[pairs.centres] + radii[pairs.neighbours]
    tracked = np.flatnonzero(pairs.lengths < contact_distances + config.skin_angstrom)
    centres, neighbours = pairs.centres[tracked], pairs.neighbours[tracked]
    initial_vectors, contact_distances = pairs.vectors[tracked], contact_distances[tracked]
    flat_indices = (3 * centres[:, None] + np.arange(3)).ravel()
    displacements = np.zeros((len(numbers), 3))
    for _ in range(config.max_steps):
        vectors = initial_vectors + (displacements[neighbours] - displacements[centres])
        lengths = np.maximum(np.sqrt(np.vecdot(vectors, vectors)), config.min_length_angstrom)
        overlaps = np.maximum(contact_distances - lengths, 0)
        if not overlaps.max(initial=0) > config.overlap_tolerance_angstrom:
            break
        pair_forces = vectors * (-overlaps / lengths)[:, None]
        forces = np.bincount(flat_indices, pair_forces.ravel(), displacements.size).reshape(-1, 3)
        displacements += config.max_step_angstrom * forces / np.sqrt(1 + np.vecdot(forces, forces))[:, None]
    return fractional + displacements @ np.linalg.inv(cell)
