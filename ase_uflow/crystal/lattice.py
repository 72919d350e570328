"""Lattice reduction, sublattices, centring matrices and the minimum image. Lattice vectors are rows."""

from functools import cache
from itertools import product

import numpy as np

# primitive_cell = CENTRING_MATRICES[centring] @ conventional_cell
CENTRING_MATRICES = {
    "P": np.eye(3),
    "A": np.array([[2, 0, 0], [0, 1, 1], [0, -1, 1]]) / 2,
    "B": np.array([[1, 0, 1], [0, 2, 0], [-1, 0, 1]]) / 2,
    "C": np.array([[1, -1, 0], [1, 1, 0], [0, 0, 2]]) / 2,
    "I": np.array([[-1, 1, 1], [1, -1, 1], [1, 1, -1]]) / 2,
    "F": np.array([[0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2,
    "R": np.array([[2, 1, 1], [-1, 1, 1], [-1, -2, 1]]) / 3,
}
# The rhombohedral centring matrix for a hexagonal cell with the angle γ, in degrees.
RHOMBOHEDRAL_CENTRING_BY_GAMMA = {
    120: CENTRING_MATRICES["R"],
    60: np.array([[1, 1, 1], [-2, 1, 1], [1, -2, 1]]) / 3,
}
REDUCTION_TIE_MARGIN = 1e-6  # rounds a projection of exactly 1/2 to 0, so that the reduction terminates


def wrap_displacements(displacements: np.ndarray) -> np.ndarray:
    """Return fractional `displacements` wrapped to [-0.5, 0.5]: the minimum image, unless the cell is skewed."""
    return displacements - np.rint(displacements)


def reduce_lattices(cells: np.ndarray) -> np.ndarray:
    """Return reduced bases of `cells` (k, 3, 3), with the same handedness.

    Multiples of the other two vectors, of their sum and of their difference are subtracted from each vector until
    none becomes shorter.
    """
    cells, has_changed = cells.copy(), True
    while has_changed:
        has_changed = False
        for axis in range(3):
            vector, second, third = cells[:, axis], cells[:, axis - 1], cells[:, axis - 2]
            for other in second, third, second + third, second - third:
                multiple = np.rint(np.vecdot(vector, other) / np.vecdot(other, other) * (1 - REDUCTION_TIE_MARGIN))
                if np.count_nonzero(multiple):
                    vector -= multiple[:, None] * other  # a view, so this updates `cells`
                    has_changed = True
    return cells


def reduce_lattice(cell: np.ndarray) -> np.ndarray:
    """Return a reduced basis of `cell` (3, 3); see `reduce_lattices`."""
    return reduce_lattices(cell[None])[0]


@cache
def enumerate_sublattices(index: int) -> np.ndarray:
    """Return all lower-triangular Hermite normal forms (k, 3, 3) with the determinant `index`."""
    factors = range(1, index + 1)
    diagonals = [(a, b, index // (a * b)) for a in factors for b in factors if index % (a * b) == 0]
    return np.array(
        [
            [[a, 0, 0], [d, b, 0], [e, f, c]]
            for a, b, c in diagonals
            for d, e, f in product(range(a), range(a), range(b))
        ]
    )
