"""Subgroups of a crystal's symmetry, in its primitive cell or in a cell of twice the volume."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from ase.atoms import Atoms

from ..lattice import enumerate_sublattices, reduce_lattice
from .detection import to_spglib_cell
from .operations import SymmetryOperations
from .tolerances import EXACT_SYMPREC

ROTATION_HASH_BASE = 61  # exceeds the range of the entries of a rotation matrix


@dataclass(frozen=True)
class SubgroupSearchConfig:
    """Parameters of the random search, which is not guaranteed to find every subgroup."""

    trial_count: int = 150
    max_generator_count: int = 3
    invariance_tolerance: float = 1e-4  # for displacements and strains of order 1


SUBGROUP_SEARCH = SubgroupSearchConfig()


def _build_multiplication_table(symmetry: SymmetryOperations) -> np.ndarray:
    """Return (operations, operations) indices; entry [i, j] is operation i followed by operation j."""
    rotations, images = symmetry.rotations, symmetry.images
    # An operation is identified by its rotation and by the image of atom 0.
    weights = ROTATION_HASH_BASE ** np.arange(9).reshape(3, 3) * images.shape[1]
    hashes = (rotations * weights).sum(axis=(1, 2)) + images[:, 0]
    product_hashes = (rotations[:, None] @ rotations * weights).sum(axis=(2, 3)) + images[:, images[:, 0]].T
    return (product_hashes[..., None] == hashes).argmax(axis=2)


def _is_isotropy_subgroup(
    subgroup: SymmetryOperations, symmetry: SymmetryOperations, cell: np.ndarray, rng: np.random.Generator
) -> bool:
    """Return whether the displacements, strains and orderings that `subgroup` allows break all other operations."""
    displacements, strain = subgroup.symmetrise_forces_and_stress(
        cell, rng.normal(size=(subgroup.images.shape[1], 3)), np.cov(rng.normal(size=(3, 4)))
    )
    rotations, orbit_indices = symmetry.compute_cartesian_rotations(cell), subgroup.orbits.orbit_indices
    displacement_errors = np.abs(displacements @ rotations - displacements[symmetry.images]).max(axis=(1, 2))
    strain_errors = np.abs(rotations.mT @ strain @ rotations - strain).max(axis=(1, 2))
    preserves_geometry = np.maximum(displacement_errors, strain_errors) < SUBGROUP_SEARCH.invariance_tolerance
    preserves_orbits = (orbit_indices[symmetry.images] == orbit_indices).all(axis=1)
    return (preserves_geometry & preserves_orbits).sum() == len(subgroup)


def _sample_subgroups(atoms: Atoms, rng: np.random.Generator) -> Iterator[SymmetryOperations]:
    """Yield the isotropy subgroups that random sets of operations generate, one for each conjugacy class."""
    symmetry = SymmetryOperations.from_cell(to_spglib_cell(atoms), EXACT_SYMPREC)
    table, indices = _build_multiplication_table(symmetry), np.arange(len(symmetry))
    identity = (table.diagonal() == indices).argmax()
    inverses = (table == identity).argmax(axis=1)
    visited: set[bytes] = set()
    for trial in range(SUBGROUP_SEARCH.trial_count):
        members = np.unique(rng.choice(indices, 1 + trial % SUBGROUP_SEARCH.max_generator_count))
        while len(closure := np.union1d(members, table[members][:, members])) > len(members):
            members = closure
        if members.tobytes() in visited:
            continue
        conjugates = table[table[inverses][:, members], indices[:, None]]
        visited |= {conjugate.tobytes() for conjugate in np.sort(conjugates)}
        if _is_isotropy_subgroup(subgroup := symmetry.select(members), symmetry, atoms.cell.array, rng):
            yield subgroup


def enumerate_distinct_sublattices(symmetry: SymmetryOperations, index: int) -> Iterator[np.ndarray]:
    """Yield those of `enumerate_sublattices(index)` that are not related to an earlier one by `symmetry`."""
    visited = np.empty((0, 3, 3))
    for matrix in enumerate_sublattices(index):
        basis_changes = visited @ np.linalg.inv(matrix)
        if not np.isclose(basis_changes, np.rint(basis_changes)).all(axis=(1, 2)).any():
            visited = np.vstack([visited, matrix @ symmetry.rotations])
            yield matrix


def _enumerate_doubled_cells(atoms: Atoms) -> Iterator[Atoms]:
    """Yield the symmetry-inequivalent twofold supercells of `atoms`. The copies of each atom are consecutive."""
    symmetry = SymmetryOperations.from_cell(to_spglib_cell(atoms), EXACT_SYMPREC)
    for matrix in enumerate_distinct_sublattices(symmetry, 2):
        positions = atoms.positions[:, None] + np.array([np.zeros(3), atoms.cell[matrix.diagonal().argmax()]])
        cell = reduce_lattice(matrix @ atoms.cell.array)
        yield Atoms(atoms.numbers.repeat(2), positions.reshape(-1, 3), cell=cell, pbc=True, info=atoms.info)


def enumerate_subgroups(
    atoms: Atoms, include_doubled_cells: bool, rng: np.random.Generator
) -> list[tuple[Atoms, SymmetryOperations]]:
    """Return (cell, subgroup) pairs for the primitive cell `atoms`, by decreasing number of operations per atom."""
    pairs = [(atoms, subgroup) for subgroup in _sample_subgroups(atoms, rng)]
    if include_doubled_cells:
        for supercell in _enumerate_doubled_cells(atoms):
            # A repeated rotation implies a pure translation, so that subgroup belongs to the primitive cell.
            pairs += [
                (supercell, subgroup)
                for subgroup in _sample_subgroups(supercell, rng)
                if len(np.unique(subgroup.rotations, axis=0)) == len(subgroup)
            ]
    return sorted(pairs, key=lambda pair: len(pair[0]) / len(pair[1]))
