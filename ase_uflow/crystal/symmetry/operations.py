"""The symmetry operations of one structure, and their action on its geometry, forces and stress."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from ..strain import STRAIN_BASIS
from .detection import SpglibCell, find_symmetry_dataset


class Orbits(NamedTuple):
    """The partition of the atoms into sets of equivalent atoms."""

    representatives: np.ndarray  # (orbits,) the lowest atom index in each orbit
    orbit_indices: np.ndarray  # (atoms,)
    sizes: np.ndarray  # (orbits,)


def _wrap_coordinates(fractional: np.ndarray) -> np.ndarray:
    return fractional % 1 % 1  # the first modulo can round a tiny negative value up to 1


def _compute_matrix_root(metric: np.ndarray) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(metric)
    return (eigenvectors * np.sqrt(eigenvalues)) @ eigenvectors.T


@dataclass(frozen=True, eq=False)
class SymmetryOperations:
    """Operations on unwrapped fractional row vectors f. For operation g and atom i,

        f[i] @ rotations[g] + translations[g] = f[images[g, i]] + shifts[g, i]

    Attributes:
        rotations: (operations, 3, 3) integer matrices.
        translations: (operations, 3) fractional translations.
        images: (operations, atoms) the atom onto which each atom is mapped.
        shifts: (operations, atoms, 3) integer lattice translations.
    """

    rotations: np.ndarray
    translations: np.ndarray
    images: np.ndarray
    shifts: np.ndarray

    def __len__(self) -> int:
        return len(self.rotations)

    @classmethod
    def from_identity(cls, atom_count: int) -> Self:
        """Return the trivial group on `atom_count` atoms."""
        rotations, shifts = np.eye(3, dtype=int)[None], np.zeros((1, atom_count, 3), dtype=int)
        return cls(rotations, np.zeros((1, 3)), np.arange(atom_count)[None], shifts)

    @classmethod
    def from_rotations(cls, rotations: np.ndarray) -> Self:
        """Return the point group `rotations` (operations, 3, 3), which acts on a lattice and on no atoms."""
        count = len(rotations)
        return cls(rotations.astype(int), np.zeros((count, 3)), np.zeros((count, 0), int), np.zeros((count, 0, 3), int))

    @classmethod
    def from_cell(cls, cell: SpglibCell, symprec: float) -> Self:
        """Return the operations of `cell` at `symprec` (Å), or the trivial group if they do not permute its atoms."""
        dataset = find_symmetry_dataset(cell, symprec)
        if dataset is None:
            return cls.from_identity(len(cell[2]))
        return cls.from_matrices(cell, dataset.rotations.mT.astype(int), dataset.translations)

    @classmethod
    def from_matrices(cls, cell: SpglibCell, rotations: np.ndarray, translations: np.ndarray) -> Self:
        """Return the group of `rotations` and `translations`, or the trivial one if they do not permute the atoms."""
        _, fractional, species_ids = cell
        atom_count = len(species_ids)
        transformed = fractional @ rotations + translations[:, None]
        images = np.asarray(KDTree(_wrap_coordinates(fractional), boxsize=1).query(_wrap_coordinates(transformed))[1])
        if (np.sort(images, axis=1) != np.arange(atom_count)).any() or (species_ids[images] != species_ids).any():
            return cls.from_identity(atom_count)
        return cls(rotations, translations, images, np.rint(transformed - fractional[images]).astype(int))

    @cached_property
    def orbits(self) -> Orbits:
        return Orbits(*np.unique(self.images.min(axis=0), return_inverse=True, return_counts=True))

    def select(self, indices: np.ndarray) -> Self:
        """Return the operations at `indices`, which must form a subgroup."""
        return type(self)(
            self.rotations[indices], self.translations[indices], self.images[indices], self.shifts[indices]
        )

    def compute_cartesian_rotations(self, lattice: np.ndarray) -> np.ndarray:
        """Return the rotations (operations, 3, 3) that act on Cartesian row vectors in `lattice`."""
        return np.linalg.inv(lattice) @ self.rotations @ lattice

    def compute_free_strains(self, lattice: np.ndarray) -> np.ndarray:
        """Return an orthonormal basis (strains, 3, 3) of the strains of `lattice` that preserve the symmetry."""
        rotations = self.compute_cartesian_rotations(lattice)
        averaged = (rotations.mT[:, None] @ STRAIN_BASIS @ rotations[:, None]).mean(axis=0).reshape(6, 9)
        eigenvalues, eigenvectors = np.linalg.eigh(averaged @ STRAIN_BASIS.reshape(6, 9).T)
        return np.tensordot(eigenvectors[:, eigenvalues > 0.5].T, STRAIN_BASIS, 1)  # a projector's are 0 or 1

    @cached_property
    def _preimage_rows(self) -> np.ndarray:
        """(operations, atoms) the flat index of (g, i) for the atom i that operation g maps onto each atom."""
        return np.argsort(self.images, axis=1) + self.images.shape[1] * np.arange(len(self))[:, None]

    def _average_over_images(self, transformed: np.ndarray) -> np.ndarray:
        """Return, for each atom, the mean of the `transformed` (operations, atoms, 3) vectors that map onto it."""
        return transformed.reshape(-1, 3).take(self._preimage_rows, axis=0).sum(axis=0) / len(self)

    def idealise_geometry(self, lattice: np.ndarray, fractional: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest `lattice` and `fractional` coordinates that are exactly invariant under the operations."""
        metric = lattice @ lattice.T
        ideal_metric = (self.rotations @ metric @ self.rotations.mT).mean(axis=0)
        ideal_lattice = _compute_matrix_root(ideal_metric) @ np.linalg.solve(_compute_matrix_root(metric), lattice)
        transformed = fractional @ self.rotations + self.translations[:, None] - self.shifts
        return ideal_lattice, self._average_over_images(transformed)

    def symmetrise_forces_and_stress(
        self, lattice: np.ndarray, forces: np.ndarray, stress: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the Cartesian `forces` (atoms, 3) and `stress` (3, 3), averaged over the operations."""
        rotations = self.compute_cartesian_rotations(lattice)
        return self._average_over_images(forces @ rotations), (rotations.mT @ stress @ rotations).sum(axis=0) / len(
            self
        )
