"""The powder reflections of a crystal: their kinematic intensities, and their shifts under strain."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from ase.atoms import Atoms

from ..crystal.average import AverageCrystal
from ..crystal.symmetry.operations import SymmetryOperations
from .pattern import Radiation
from .scattering import Occupancies, compute_form_factors

MIN_RELATIVE_INTENSITY = 1e-5
MAX_SIN_THETA = 0.995  # the Lorentz factor diverges at 1
MIN_METRIC_SCALE = 0.1  # keeps the reciprocal metric positive under an extreme trial strain
_HKL_RADICES = np.array([1, 2**10, 2**20])  # encode h, k and l as one integer


def _enumerate_unique_hkl(
    cell: np.ndarray, symmetry: SymmetryOperations, max_q: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return one hkl of each orbit of the Laue group below `max_q` (1/Å), and the size of each orbit."""
    max_h, max_k, max_l = (max_q * np.linalg.norm(cell, axis=1) / (2 * np.pi)).astype(int)
    hkl = np.mgrid[-max_h : max_h + 1, -max_k : max_k + 1, : max_l + 1].reshape(3, -1).T
    is_in_sphere = ((hkl @ np.linalg.inv(cell).T) ** 2).sum(axis=1) < (max_q / (2 * np.pi)) ** 2
    hkl = hkl[(hkl @ _HKL_RADICES > 0) & is_in_sphere]  # one of each Friedel pair
    orbit_keys = np.abs(hkl.astype(float) @ (_HKL_RADICES @ symmetry.rotations).T).max(axis=1)
    _, representative_indices, pair_counts = np.unique(orbit_keys, return_index=True, return_counts=True)
    return hkl[representative_indices], 2 * pair_counts


def compute_scattering_vectors(
    cell: np.ndarray, symmetry: SymmetryOperations, radiation: Radiation, max_q: float
) -> tuple[np.ndarray, np.ndarray]:
    """Enumerate the symmetry-distinct reflections below `max_q` (1/Å).

    Returns:
        The scattering vectors (n_reflections, 3) in 1/Å, and for each the product of its multiplicity, Lorentz factor
        and polarisation factor.
    """
    max_q = min(max_q, MAX_SIN_THETA * 4 * np.pi / radiation.wavelengths[0])
    hkl, multiplicities = _enumerate_unique_hkl(cell, symmetry, max_q)
    vectors = 2 * np.pi * hkl @ np.linalg.inv(cell).T
    theta = np.radians(radiation.to_two_theta(np.linalg.norm(vectors, axis=1))) / 2
    return vectors, multiplicities * (1 + np.cos(2 * theta) ** 2) / (np.sin(theta) ** 2 * np.cos(theta))


@dataclass(frozen=True, eq=False)
class Reflections:
    """The symmetry-distinct reflections of one structure.

    Under strains p, the reciprocal metric is 1 + p @ strain_basis, so q² is multiplied by 1 + strain_slopes @ p.

    Attributes:
        q: (n_reflections,) 2π/d in 1/Å.
        intensities: (n_reflections,) without thermal motion, on an arbitrary scale.
        strain_basis: (n_strains, 3, 3) an orthonormal basis of the strains that preserve the symmetry.
        strain_slopes: (n_reflections, n_strains) the derivatives of log q² at zero strain.
    """

    q: np.ndarray
    intensities: np.ndarray
    strain_basis: np.ndarray
    strain_slopes: np.ndarray

    @classmethod
    def from_atoms(
        cls,
        atoms: Atoms,
        symmetry: SymmetryOperations,
        radiation: Radiation,
        max_q: float,
        occupancies: Occupancies | None = None,
    ) -> Self:
        """Compute the reflections below `max_q` (1/Å) whose intensity is not negligible.

        `occupancies` replaces the elements of `atoms` with the contents of their sites.
        """
        cell = atoms.cell.array
        vectors, weights = compute_scattering_vectors(cell, symmetry, radiation, max_q)
        q, phases = np.linalg.norm(vectors, axis=1), (vectors @ atoms.positions.T).astype(np.float32)
        form_factors = compute_form_factors(atoms.numbers, q, radiation.wavelengths[0], occupancies)
        even, odd = (form_factors * np.cos(phases)).sum(axis=1), (form_factors * np.sin(phases)).sum(axis=1)
        # F(±hkl) = even ± i odd. A powder superposes the Friedel pair, so the cross terms of |F|² cancel.
        intensities = weights * (np.abs(even) ** 2 + np.abs(odd) ** 2)
        keep_mask = intensities > MIN_RELATIVE_INTENSITY * intensities.max(initial=0)
        directions, basis = vectors[keep_mask] / q[keep_mask, None], symmetry.compute_free_strains(cell)
        return cls(q[keep_mask], intensities[keep_mask], basis, ((directions @ basis) * directions).sum(axis=2).T)

    @classmethod
    def from_average(
        cls, average: AverageCrystal, symmetry: SymmetryOperations, radiation: Radiation, max_q: float
    ) -> Self:
        """Compute the reflections of a crystal with partial occupancies, as `from_atoms` does."""
        sites, labels = np.unique(average.species_ids, return_inverse=True)
        atoms = Atoms(labels, scaled_positions=average.fractional, cell=average.cell)
        return cls.from_atoms(atoms, symmetry, radiation, max_q, dict(enumerate(map(average.get_site, sites))))

    @property
    def strain_count(self) -> int:
        """The number of free lattice parameters."""
        return len(self.strain_basis)

    def select_strongest(self, count: int, max_q: float) -> Self:
        """Return the `count` strongest reflections below `max_q` (1/Å)."""
        indices = np.flatnonzero(self.q < max_q)
        indices = indices[np.argsort(-self.intensities[indices])[:count]]
        return type(self)(self.q[indices], self.intensities[indices], self.strain_basis, self.strain_slopes[indices])

    def compute_strained_q(self, strains: np.ndarray, indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return q (..., n_selected) of the reflections at `indices`, under `strains` (..., n_strains)."""
        return self.q[indices] * np.sqrt(np.maximum(1 + strains @ self.strain_slopes[indices].T, MIN_METRIC_SCALE))

    def compute_deformation(self, strains: np.ndarray) -> np.ndarray:
        """Return the (3, 3) matrix F for which `cell @ F` is the cell under `strains` (n_strains,)."""
        eigenvalues, eigenvectors = np.linalg.eigh(np.eye(3) + np.tensordot(strains, self.strain_basis, 1))
        return (eigenvectors / np.sqrt(np.maximum(eigenvalues, MIN_METRIC_SCALE))) @ eigenvectors.T
