"""Coordinates for the symmetry-preserving displacements and strains of a crystal, scaled to similar stiffness.

A network of springs between neighbours approximates the Hessian. In coordinates that make this approximation the
identity, BFGS needs a fraction of the steps that it needs in Cartesian coordinates.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from ase.atoms import Atoms
from scipy.linalg import get_lapack_funcs

from ..crystal.symmetry.operations import SymmetryOperations
from ..potentials.symmetry_graph import find_atom_operations
from .springs import SPRINGS, FreeParameters, SpringModel, compute_spring_hessian

STRAIN_LENGTH_ANGSTROM = 4  # converts a strain to a displacement when the length of a step is measured

_invert_triangular = get_lapack_funcs("trtri", dtype=np.float64)


def compute_free_directions(
    symmetry: SymmetryOperations, rotations: np.ndarray, fixed_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return three displacement directions for each atom (atoms, 3, 3) and the free parameter (atoms, 3) of each.

    `rotations` (operations, 3, 3) are the Cartesian rotations of `symmetry`. One parameter displaces a whole orbit, in
    a pattern of unit norm. A direction that the symmetry or `fixed_mask` (atoms,) forbids is zero, with parameter 0.
    """
    representatives, orbit_indices, orbit_sizes = symmetry.orbits
    stabilisers = (symmetry.images[:, representatives] == representatives).T
    projectors = np.tensordot(stabilisers / stabilisers.sum(axis=1, keepdims=True), rotations, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(projectors)
    is_free = (eigenvalues > 0.5) & ~fixed_mask[representatives, None]  # a projector's eigenvalues are 0 or 1
    orbit_directions = eigenvectors.mT * is_free[..., None] / np.sqrt(orbit_sizes)[:, None, None]
    directions = orbit_directions[orbit_indices] @ rotations[find_atom_operations(symmetry)]
    return directions, np.where(is_free, np.cumsum(is_free).reshape(-1, 3) - 1, 0)[orbit_indices]


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """The map from preconditioned coordinates to a geometry near a reference geometry.

    The free parameters are `coordinates @ scaling`, and they define displacements and a strain. With F = 1 + strain,
    the cell is `cell @ F` and the positions are `(positions + displacements) @ F`.
    """

    positions: np.ndarray  # (atoms, 3) Å, at coordinates of zero
    cell: np.ndarray  # (3, 3) Å, at coordinates of zero
    directions: np.ndarray  # (atoms, 3, 3)
    parameter_indices: np.ndarray  # (atoms, 3) the parameter that multiplies each direction
    strains: np.ndarray  # (free strains, 3, 3) multiplied by the last parameters
    scaling: np.ndarray  # (parameters, parameters) the inverse Cholesky factor of the spring Hessian

    def __len__(self) -> int:
        return len(self.scaling)

    @classmethod
    def from_atoms(
        cls,
        atoms: Atoms,
        symmetry: SymmetryOperations,
        fixed_mask: np.ndarray,
        *,
        fixed_cell: bool = False,
        springs: SpringModel = SPRINGS,
    ) -> Self:
        """Build the coordinates around `atoms` that preserve `symmetry` and do not displace `fixed_mask` (atoms,)."""
        cell = atoms.cell.array
        strains = np.empty((0, 3, 3)) if fixed_cell else symmetry.compute_free_strains(cell)
        rotations = symmetry.compute_cartesian_rotations(cell)
        parameters = FreeParameters(*compute_free_directions(symmetry, rotations, fixed_mask), strains)
        return cls._from_parameters(atoms, symmetry, parameters, springs)

    @classmethod
    def _from_parameters(
        cls, atoms: Atoms, symmetry: SymmetryOperations, parameters: FreeParameters, springs: SpringModel
    ) -> Self:
        scaling = np.empty((0, 0))
        if len(parameters.strains) or parameters.displacement_count:
            hessian = compute_spring_hessian(atoms, symmetry, parameters, springs)
            scaling, _ = _invert_triangular(np.linalg.cholesky(hessian), lower=True)
        return cls(atoms.positions.copy(), atoms.cell.array.copy(), *parameters, scaling)

    def recentre(self, atoms: Atoms, symmetry: SymmetryOperations) -> Self:
        """Return the coordinates with the same free parameters around `atoms`, a result of `compute_geometry`."""
        parameters = FreeParameters(self.directions, self.parameter_indices, self.strains)
        return self._from_parameters(atoms, symmetry, parameters, SPRINGS)

    def _compute_displacements_and_strain(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parameters = coordinates @ self.scaling
        strain = parameters[len(parameters) - len(self.strains) :] @ self.strains.reshape(-1, 9)
        return (parameters[self.parameter_indices][:, None] @ self.directions)[:, 0], strain.reshape(3, 3)

    def compute_geometry(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cell (3, 3) and the positions (atoms, 3) at `coordinates`, in Å."""
        displacements, strain = self._compute_displacements_and_strain(coordinates)
        deformation = np.eye(3) + strain
        return self.cell @ deformation, (self.positions + displacements) @ deformation

    def compute_gradient(self, coordinates: np.ndarray, forces: np.ndarray, virial: np.ndarray) -> np.ndarray:
        """Return the gradient of the cell's enthalpy at `coordinates`.

        `forces` (atoms, 3) in eV/Å and `virial` (3, 3), the volume times (stress + pressure) in eV, are taken there.
        """
        if not len(coordinates):
            return coordinates
        deformation = np.eye(3) + self._compute_displacements_and_strain(coordinates)[1]
        projected_forces = self.directions @ (forces @ deformation)[..., None]
        gradient = -np.bincount(self.parameter_indices.ravel(), projected_forces.ravel(), len(coordinates))
        strain_gradient = self.strains.reshape(-1, 9) @ np.linalg.solve(deformation, virial).ravel()
        gradient[len(coordinates) - len(self.strains) :] += strain_gradient
        return self.scaling @ gradient

    def measure_step(self, step: np.ndarray) -> float:
        """Return the length of `step` in Å: the largest displacement, or strain times `STRAIN_LENGTH_ANGSTROM`."""
        displacements, strain = self._compute_displacements_and_strain(step)
        return max(np.sqrt((displacements**2).sum(axis=1).max()), STRAIN_LENGTH_ANGSTROM * np.abs(strain).max())
