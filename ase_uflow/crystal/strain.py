"""Logarithmic strain as a six-component vector.

Lattice vectors are rows. Each space group has a reference cell in which its operations are orthogonal: the primitive
cell of a unit cube or of a unit hexagonal prism. A real cell is `reference_cell @ expm(strain)`.
"""

import numpy as np

VOIGT_INDICES = ((0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1))


def _build_strain_basis() -> np.ndarray:
    basis = np.zeros((6, 3, 3))
    for component, (row, column) in enumerate(VOIGT_INDICES):
        basis[component, row, column] = basis[component, column, row] = 1.0 if row == column else 0.5**0.5
    return basis


STRAIN_BASIS = _build_strain_basis()  # (6, 3, 3); orthonormal, so symmetry constraints are orthogonal projections


def compute_strain(cells: np.ndarray) -> np.ndarray:
    """Return the components (..., 6) of ½ log(L Lᵀ) for each L in `cells` (..., 3, 3)."""
    eigenvalues, eigenvectors = np.linalg.eigh(cells @ cells.mT)
    tensors = (eigenvectors * 0.5 * np.log(eigenvalues)[..., None, :]) @ eigenvectors.mT
    return np.einsum("...ij,cij->...c", tensors, STRAIN_BASIS)


def compute_deviatoric_strain(strains: np.ndarray) -> np.ndarray:
    """Return `strains` (..., 6) without their volumetric component."""
    return strains - strains[..., :3].mean(axis=-1, keepdims=True) * [1, 1, 1, 0, 0, 0]


def compute_stretch(strains: np.ndarray) -> np.ndarray:
    """Return the symmetric positive-definite matrices expm(strain), (..., 3, 3), for `strains` (..., 6)."""
    eigenvalues, eigenvectors = np.linalg.eigh(np.einsum("...c,cij->...ij", strains, STRAIN_BASIS))
    return (eigenvectors * np.exp(eigenvalues)[..., None, :]) @ eigenvectors.mT


def compute_strain_rotations(rotations: np.ndarray) -> np.ndarray:
    """Return the matrices (k, 6, 6) by which the Cartesian `rotations` (k, 3, 3) act on strain row vectors."""
    return np.einsum("kaij,bij->kab", rotations.mT[:, None] @ STRAIN_BASIS @ rotations[:, None], STRAIN_BASIS)
