"""`TrialBatch`: minimises a cheap function of the neighbour vectors for many structures at once, under their symmetry.

The relaxation's BFGS has an overhead for each structure and step that exceeds the cost of such a function.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._utils.ragged import compute_run_offsets
from ..crystal.neighbours import find_neighbours
from ..potentials.base import Configuration
from ..relaxation.preconditioner import compute_free_directions


@dataclass(frozen=True)
class MinimizationConfig:
    """The parameters of `TrialBatch.minimize`.

    Attributes:
        neighbour_interval: The steps between two neighbour searches.
        strain_per_angstrom: Converts the length of a step to a strain.
        momentum: The fraction of the previous direction that a step retains.
    """

    neighbour_interval: int = 10
    strain_per_angstrom: float = 0.1
    momentum: float = 0.75


MINIMIZATION = MinimizationConfig()
MIN_DIVISOR = 1e-9
PADDING_CUTOFFS = 2.0  # each component of a padding vector, as a multiple of the cutoff


class Neighbours(NamedTuple):
    """The neighbours of one atom of each orbit, padded to one length with vectors beyond the cutoff."""

    indices: np.ndarray  # (orbits, neighbours) into the atoms of the batch
    species: np.ndarray  # (orbits, neighbours) values of `TrialBatch.species`
    vectors: np.ndarray  # (orbits, neighbours, 3) Å


# Returns the value (orbits,) for one atom of each orbit, and its gradient by `Neighbours.vectors`.
type Objective = Callable[[TrialBatch, Neighbours], tuple[np.ndarray, np.ndarray]]


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + MIN_DIVISOR)


def _sum_rows(indices: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Return the sums (count, 3) of the `rows` (k, 3) that have each of the `indices` (k,)."""
    return np.column_stack([np.bincount(indices, column, count) for column in rows.T])


class TrialBatch:
    """The concatenated atoms of `configurations` of one composition, with neighbours up to `cutoff` Å.

    Attributes:
        species: (atoms,) the index of each atom's element, by ascending atomic number.
        atom_structures: (atoms,) the index of each atom's structure.
        orbit_structures: (orbits,) the same for each orbit.
        orbit_fractions: (orbits,) each orbit's fraction of the atoms of its structure.
    """

    def __init__(self, configurations: Sequence[Configuration], cutoff: float) -> None:
        self.configurations, self.cutoff = configurations, cutoff
        orbits = [configuration.symmetry.orbits for configuration in configurations]
        structures = [configuration.atoms for configuration in configurations]
        self.atom_counts, orbit_counts = np.array(list(map(len, structures))), [len(item.sizes) for item in orbits]
        self.atom_starts, self.orbit_starts = np.cumsum([0, *self.atom_counts[:-1]]), np.cumsum([0, *orbit_counts[:-1]])
        self.atom_structures = np.repeat(np.arange(len(structures)), self.atom_counts)
        self.orbit_structures = np.repeat(np.arange(len(structures)), orbit_counts)
        representatives, orbit_indices, self.orbit_sizes = map(np.concatenate, zip(*orbits, strict=True))
        self.representatives = representatives + self.atom_starts[self.orbit_structures]
        self.orbit_indices = orbit_indices + self.orbit_starts[self.atom_structures]
        self.orbit_fractions = self.orbit_sizes / self.atom_counts[self.orbit_structures]
        self.cells = np.array([atoms.cell.array for atoms in structures])
        self.positions = np.concatenate([atoms.positions for atoms in structures])
        self.species = np.unique(np.concatenate([atoms.numbers for atoms in structures]), return_inverse=True)[1]
        self.species_count, self.orbit_species = int(self.species.max()) + 1, self.species[self.representatives]

    @property
    def volumes(self) -> np.ndarray:
        """(structures,) in Å³."""
        return np.abs(np.linalg.det(self.cells))

    def average_over_atoms(self, values: np.ndarray) -> np.ndarray:
        """Return each structure's mean over its atoms of the `values` (orbits, ...) of their orbits."""
        return np.add.reduceat((values.T * self.orbit_fractions).T, self.orbit_starts)

    def find_neighbours(self) -> Neighbours:
        """Return the neighbours in the current geometry, in single precision."""
        geometries = zip(self.configurations, self.cells, np.split(self.positions, self.atom_starts[1:]), strict=True)
        lists = [
            find_neighbours(cell, positions, self.cutoff, configuration.symmetry.orbits.representatives)
            for configuration, cell, positions in geometries
        ]
        offsets = np.repeat(self.atom_starts, [len(pairs.centres) for pairs in lists])
        rows = self.orbit_indices[np.concatenate([pairs.centres for pairs in lists]) + offsets]
        columns = compute_run_offsets(rows)
        indices = np.repeat(self.representatives[:, None], columns.max(initial=0) + 1, axis=1)
        vectors = np.full((*indices.shape, 3), PADDING_CUTOFFS * self.cutoff, dtype=np.float32)
        indices[rows, columns] = np.concatenate([pairs.neighbours for pairs in lists]) + offsets
        vectors[rows, columns] = np.concatenate([pairs.vectors for pairs in lists])
        return Neighbours(indices, self.species[indices], vectors)

    def compute_free_modes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the unit directions (atoms, 3, 3) and the strain projectors (structures, 9, 9) that symmetry allows.

        Equal coefficients (3,) for the directions of all atoms of an orbit give a symmetric displacement.
        """
        directions, projectors = [], []
        for atoms, symmetry, _ in self.configurations:
            rotations = symmetry.compute_cartesian_rotations(atoms.cell.array)
            directions.append(compute_free_directions(symmetry, rotations, np.zeros(len(atoms), dtype=bool))[0])
            strains = symmetry.compute_free_strains(atoms.cell.array).reshape(-1, 9)
            projectors.append(strains.T @ strains)
        scales = np.sqrt(self.orbit_sizes)[self.orbit_indices, None, None]
        return np.concatenate(directions) * scales, np.array(projectors)

    def displace_neighbours(
        self, neighbours: Neighbours, displacements: np.ndarray, deformations: np.ndarray
    ) -> Neighbours:
        """Return `neighbours` after `displacements` (atoms, 3) and then `deformations` (structures, 3, 3)."""
        displacements, deformations = (
            array.astype(neighbours.vectors.dtype) for array in (displacements, deformations)
        )
        vectors = neighbours.vectors + displacements.take(neighbours.indices, axis=0)
        vectors -= displacements[self.representatives, None]
        return neighbours._replace(vectors=vectors @ deformations[self.orbit_structures])

    def minimize(
        self, objective: Objective, step_lengths: np.ndarray, *, fixed_cell: bool, pressure: float | None = None
    ) -> np.ndarray:
        """Move the atoms of `configurations` in place, and return the final values per atom (structures,).

        Args:
            objective: The function to minimise.
            step_lengths: The largest displacement of an atom in each step, in Å.
            fixed_cell: Whether only the positions change.
            pressure: The pressure in eV/Å³, whose work is added to `objective`. None keeps the volumes constant.
        """
        config, (directions, projectors), identity = MINIMIZATION, self.compute_free_modes(), np.eye(3).ravel()
        projectors *= not fixed_cell
        velocities, strain_velocities = np.zeros((len(self.orbit_sizes), 3)), np.zeros((len(self.cells), 9))
        sizes = self.orbit_sizes.astype(np.float32)[:, None, None]
        for index, length in enumerate(step_lengths):
            if index % config.neighbour_interval == 0:
                neighbours = self.find_neighbours()
            gradients = objective(self, neighbours)[1] * sizes
            atom_gradients = _sum_rows(neighbours.indices.ravel(), gradients.reshape(-1, 3), len(self.species))
            atom_gradients[self.representatives] -= np.ones(gradients.shape[1], np.float32) @ gradients
            projected = (directions @ atom_gradients[..., None])[..., 0]
            virials = np.add.reduceat((neighbours.vectors.mT @ gradients).reshape(-1, 9), self.orbit_starts)
            work = -(virials @ identity) / 3 if pressure is None else pressure * self.volumes
            strain_gradients = ((virials + work[:, None] * identity)[:, None] @ projectors)[:, 0]
            # Normalised gradients move stiff and soft atoms equally far, and oscillations cancel in the average.
            orbit_gradients = _normalize_rows(_sum_rows(self.orbit_indices, projected, len(velocities)))
            velocities -= (1 - config.momentum) * (orbit_gradients + velocities)
            strain_velocities -= (1 - config.momentum) * (_normalize_rows(strain_gradients) + strain_velocities)
            displacements = length * (velocities[self.orbit_indices, None] @ directions)[:, 0]
            deformations = (identity + length * config.strain_per_angstrom * strain_velocities).reshape(-1, 3, 3)
            if pressure is None:
                deformations /= np.cbrt(np.linalg.det(deformations))[:, None, None]
            self.cells = self.cells @ deformations
            self.positions = ((self.positions + displacements)[:, None] @ deformations[self.atom_structures])[:, 0]
            neighbours = self.displace_neighbours(neighbours, displacements, deformations)
        geometries = zip(self.configurations, self.cells, np.split(self.positions, self.atom_starts[1:]), strict=True)
        for configuration, cell, positions in geometries:
            configuration.atoms.cell, configuration.atoms.positions = cell, positions
        work_per_atom = (pressure or 0) * self.volumes / self.atom_counts
        return self.average_over_atoms(objective(self, neighbours)[0]) + work_per_atom
