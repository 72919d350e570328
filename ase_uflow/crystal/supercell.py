"""Compact supercells, and the mapping between a supercell and its primitive cell."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from ase.atoms import Atoms

from .lattice import enumerate_sublattices, reduce_lattice, reduce_lattices
from .symmetry.detection import find_symmetry_dataset, is_possible_supercell, to_spglib_cell

MAX_EXHAUSTIVE_COPY_COUNT = 48  # the number of sublattices grows with the square of the copy count
MAX_SUBLATTICE_TRIALS = 4000


def _enumerate_trial_sublattices(copy_count: int) -> np.ndarray:
    """Return Hermite normal forms (k, 3, 3) of determinant `copy_count`: all of them, or a fixed sample if it is large.

    The sample has every diagonal, and off-diagonal entries at zero, half and pseudo-random fractions of their ranges.
    """
    if copy_count <= MAX_EXHAUSTIVE_COPY_COUNT:
        return enumerate_sublattices(copy_count)
    divisors = [divisor for divisor in range(1, copy_count + 1) if copy_count % divisor == 0]
    diagonals = np.array(
        [(a, b, copy_count // (a * b)) for a, b in product(divisors, repeat=2) if copy_count % (a * b) == 0]
    )
    random_fractions = np.random.default_rng(0).random((MAX_SUBLATTICE_TRIALS // len(diagonals), 3))
    fractions = np.vstack([list(product((0, 0.5), repeat=3)), random_fractions])
    matrices = np.zeros((len(diagonals), len(fractions), 3, 3), dtype=int)
    matrices[..., range(3), range(3)] = diagonals[:, None]
    matrices[..., [1, 2, 2], [0, 0, 1]] = fractions * diagonals[:, None, [0, 0, 1]]
    return matrices.reshape(-1, 3, 3)


def build_compact_supercell(cell: np.ndarray, fractional: np.ndarray, copy_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell and fractional coordinates of the `copy_count`-fold supercell with the shortest edges.

    The copies of each atom are consecutive.
    """
    matrices = _enumerate_trial_sublattices(copy_count)
    supercells = reduce_lattices(matrices @ cell)
    best = (supercells**2).sum(axis=(1, 2)).round(6).argmin()  # rounding makes ties reproducible
    translations = np.array(list(product(*map(range, np.diag(matrices[best])))))
    coordinates = (fractional[:, None] + translations) @ cell @ np.linalg.inv(supercells[best])
    return supercells[best], coordinates.reshape(-1, 3)


@dataclass(frozen=True, eq=False)
class SupercellMap:
    """A supercell as translated copies of a primitive cell.

    Attributes:
        supercell: Supplies everything except the cell and the positions.
        matrix: (3, 3) the supercell's lattice vectors in the basis of the primitive cell.
        primitive_indices: (atoms,) the primitive atom that each supercell atom copies.
        shifts: (atoms, 3) the translation of each copy, in primitive lattice vectors.
    """

    supercell: Atoms
    matrix: np.ndarray
    primitive_indices: np.ndarray
    shifts: np.ndarray

    @property
    def copy_count(self) -> int:
        return round(abs(np.linalg.det(self.matrix)))

    @classmethod
    def from_primitive(cls, primitive: Atoms, copy_count: int) -> Self:
        """Return the map to the `copy_count`-fold supercell of `primitive` with the shortest edges."""
        lattice, fractional, _ = to_spglib_cell(primitive)
        cell, supercell_fractional = build_compact_supercell(lattice, fractional, copy_count)
        matrix = np.rint(cell @ np.linalg.inv(lattice))
        indices = np.repeat(np.arange(len(primitive)), copy_count)
        return cls(primitive[indices], matrix, indices, np.rint(supercell_fractional @ matrix - fractional[indices]))

    def build_supercell(self, primitive: Atoms) -> Atoms:
        """Return a copy of `supercell` with the geometry of `primitive`."""
        atoms = self.supercell.copy()
        atoms.cell = self.matrix @ primitive.cell.array
        atoms.positions = primitive.positions[self.primitive_indices] + self.shifts @ primitive.cell.array
        return atoms


def find_primitive_mapping(atoms: Atoms, species_ids: np.ndarray, symprec: float) -> tuple[Atoms, SupercellMap] | None:
    """Return the primitive cell of `atoms`, averaged over its copies, and its map. Return None if `atoms` is primitive.

    Only atoms with equal `species_ids` (atoms,) can be copies of each other. `symprec` is in Å.
    """
    lattice, fractional, _ = to_spglib_cell(atoms)
    cell = lattice, fractional, species_ids
    if not is_possible_supercell(cell):
        return None
    dataset = find_symmetry_dataset(cell, symprec)
    if dataset is None or (copy_counts := np.bincount(dataset.mapping_to_primitive)).max() == 1:
        return None
    matrix = np.rint(lattice @ np.linalg.inv(reduce_lattice(dataset.primitive_lattice)))
    matrix *= np.sign(np.linalg.det(matrix) * atoms.cell.handedness)
    _, representatives, indices = np.unique(dataset.mapping_to_primitive, return_index=True, return_inverse=True)
    fractional = fractional @ matrix
    shifts = np.rint(fractional - fractional[representatives][indices])
    sums = np.stack([np.bincount(indices, coordinates) for coordinates in (fractional - shifts).T], axis=1)
    primitive = atoms[representatives]
    primitive.cell = np.linalg.solve(matrix, lattice)
    primitive.positions = sums / copy_counts[:, None] @ primitive.cell.array
    return primitive, SupercellMap(atoms.copy(), matrix, indices, shifts)
