"""Phonon supercells. A matrix holds a supercell's lattice vectors as rows, in the basis of the primitive cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

import numpy as np

from .._utils.validation import make_value_error
from ..crystal.lattice import CENTRING_MATRICES, enumerate_sublattices, reduce_lattice, reduce_lattices
from ..crystal.symmetry.detection import find_symmetry_dataset, to_spglib_cell
from ..crystal.symmetry.tolerances import EXACT_SYMPREC
from ..potentials.base import Configuration

type SupercellLike = int | Sequence[int] | Sequence[Sequence[int]] | np.ndarray | None


@dataclass(frozen=True)
class SupercellConfig:
    """The size of a phonon supercell.

    Attributes:
        min_image_distance_angstrom: The shortest lattice vector of the default supercell.
        odd_cost_factor: Multiplies the cost of a supercell that lacks a zone-boundary point, where most soft modes are.
        max_atom_count: The limit for the user's supercell.
    """

    min_image_distance_angstrom: float = 10.0
    odd_cost_factor: float = 1.5
    max_atom_count: int = 2000


SUPERCELL = SupercellConfig()


def parse_supercell(supercell: SupercellLike, atom_count: int) -> np.ndarray | None:
    """Return the matrix (3, 3) for `supercell`, which repeats a cell of `atom_count` atoms, or None if it is None."""
    if supercell is None:
        return None
    constraint = "be a positive integer, three of them, or a 3 by 3 integer matrix with a positive determinant"
    try:
        values = np.asarray(supercell)
    except ValueError:  # ragged rows
        raise make_value_error("supercell", constraint, supercell) from None
    if values.dtype.kind not in "iu" or values.shape not in ((), (3,), (3, 3)):
        raise make_value_error("supercell", constraint, supercell)
    matrix = values if values.ndim == 2 else np.eye(3, dtype=int) * np.maximum(values, 0)
    if (copy_count := round(np.linalg.det(matrix))) < 1:
        raise make_value_error("supercell", constraint, supercell)
    if copy_count * atom_count > SUPERCELL.max_atom_count:
        constraint = f"give at most {SUPERCELL.max_atom_count:,} atoms"
        raise make_value_error("supercell", constraint, supercell, f"That gives {copy_count * atom_count:,}")
    return matrix


def _is_integer(matrices: np.ndarray) -> np.ndarray:
    return np.isclose(matrices, np.rint(matrices), rtol=0, atol=1e-6).all(axis=(-2, -1))


def _reduce_matrix(matrix: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    """Return the integer matrix of the supercell `matrix` with the shortest edges and a positive determinant."""
    reduced = np.rint(reduce_lattice(matrix @ lattice) @ np.linalg.inv(lattice)).astype(int)
    return reduced if np.linalg.det(reduced) > 0 else -reduced


def select_supercell(primitive: Configuration) -> np.ndarray:
    """Return the cheapest supercell that keeps the point group of `primitive` and separates an atom from its images.

    The candidates are multiples of the conventional cell with any centring. A centred one needs fewer atoms.
    """
    lattice, min_distance = primitive.atoms.cell.array, SUPERCELL.min_image_distance_angstrom
    dataset = find_symmetry_dataset(to_spglib_cell(primitive.atoms), EXACT_SYMPREC)
    conventional = np.linalg.inv(dataset.transformation_matrix).T if dataset else np.eye(3)
    if not _is_integer(conventional):  # magnetic moments make `primitive` larger than the chemical cell
        conventional = np.eye(3)
    lengths = np.linalg.norm(conventional @ lattice, axis=1)
    repeats = np.array(list(product(*(range(1, math.ceil(2 * min_distance / length) + 2) for length in lengths))))
    centrings = np.array(list(CENTRING_MATRICES.values()))
    matrices = (centrings[:, None] @ (repeats[:, :, None] * conventional)).reshape(-1, 3, 3)
    matrices = np.rint(matrices[_is_integer(matrices)])
    distances = np.linalg.norm(reduce_lattices(matrices @ lattice), axis=2).min(axis=1)
    costs = np.abs(np.linalg.det(matrices)).round() * np.where(
        (matrices % 2).any(axis=(1, 2)), SUPERCELL.odd_cost_factor, 1
    )
    for index in np.lexsort((-distances, costs)):
        matrix = matrices[index]
        if (
            distances[index] >= min_distance
            and _is_integer(matrix @ primitive.symmetry.rotations @ np.linalg.inv(matrix)).all()
        ):
            return _reduce_matrix(matrix, lattice)
    shortest_length = np.linalg.norm(reduce_lattice(lattice), axis=1).min()
    return _reduce_matrix(math.ceil(min_distance / shortest_length) * np.eye(3), lattice)


def count_commensurate_cells(qpoint: np.ndarray) -> int:
    """Return the number of primitive cells in one period of the rational wave vector `qpoint` (3,)."""
    return math.lcm(*(Fraction(value).limit_denominator(SUPERCELL.max_atom_count).denominator for value in qpoint))


def find_commensurate_supercell(qpoint: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    """Return the smallest supercell of `lattice` in which a wave of the rational `qpoint` (3,) is periodic."""
    matrices = enumerate_sublattices(count_commensurate_cells(qpoint))
    return _reduce_matrix(matrices[_is_integer(matrices @ qpoint[:, None]).argmax()], lattice)
