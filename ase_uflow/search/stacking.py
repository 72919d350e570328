"""Other stackings of a crystal's layers: a slip between two layers, or a twin in a doubled cell."""

from itertools import product

import numpy as np
from ase.atoms import Atoms

from ..crystal.lattice import reduce_lattice

PLANE_SPACING_EXPONENT = 4  # a family of lattice planes is sampled with its spacing to this power as weight
METRIC_TOLERANCE = 1e-3  # relative, for a symmetry of the plane's lattice
PLANE_NORMALS = np.array([normal for normal in product((-1, 0, 1), repeat=3) if normal > (0, 0, 0)])
BASIS_CHANGES = np.array(list(product((-1, 0, 1), repeat=4))).reshape(-1, 2, 2)


def _sample_layer_cell(cell: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a basis (3, 3) of the lattice `cell` whose first two vectors span a random, widely spaced plane."""
    cell = reduce_lattice(cell)
    weights = np.linalg.norm(PLANE_NORMALS @ np.linalg.inv(cell).T, axis=1) ** -PLANE_SPACING_EXPONENT
    normal = rng.choice(PLANE_NORMALS, p=weights / weights.sum())
    axis = np.flatnonzero(normal)[0]  # the normal's component on it is 1
    first, second = (cell[other] - normal[other] * cell[axis] for other in range(3) if other != axis)
    first, second, _ = reduce_lattice(np.array([first, second, np.cross(first, second)]))
    return np.array([first, second, cell[axis]])


def restack_layers(atoms: Atoms, rng: np.random.Generator, *, doubled: bool) -> Atoms:
    """Cut `atoms` between two atomic planes, and stack the slab in a random way that can preserve its mirror planes.

    Slabs are shifted by half lattice vectors. If `doubled`, every second slab is also rotated or reflected.
    """
    cell = _sample_layer_cell(atoms.cell.array, rng)
    fractional, plane = atoms.positions @ np.linalg.inv(cell), cell[:2]
    heights = np.sort(fractional[:, 2] % 1)
    gaps = np.diff(heights, append=heights[0] + 1)
    index = rng.choice(len(gaps), p=gaps / gaps.sum())
    fractional[:, 2] -= heights[index] + gaps[index] / 2
    positions = fractional % 1 @ cell
    normal = np.cross(*plane) * np.linalg.det(cell) / np.sum(np.cross(*plane) ** 2)  # as long as the slab is thick
    to_plane = np.linalg.pinv(plane)
    positions -= (positions[rng.integers(len(atoms))] @ to_plane) @ plane  # a likely point of symmetry
    offset = cell[2] - normal
    first_shift, second_shift = rng.integers(2, size=(2, 2)) / 2 @ plane
    if not doubled:
        stacking = normal + rng.choice([-1, 0, 1]) * offset + first_shift
        return Atoms(atoms.numbers, positions, cell=[*plane, stacking], pbc=True)

    metric = plane @ plane.T
    errors = np.abs(BASIS_CHANGES @ metric @ BASIS_CHANGES.mT - metric).max(axis=(1, 2))
    rotation = to_plane @ rng.choice(BASIS_CHANGES[errors < METRIC_TOLERANCE * metric.max()]) @ plane
    depths = positions @ normal / (normal @ normal)
    twin_depths = 1 + (depths if rng.integers(2) else 1 - depths)
    twin_offset = rng.integers(2) * offset
    twin_positions = positions @ rotation + twin_depths[:, None] * normal + first_shift + twin_offset
    stacking = 2 * normal + second_shift + twin_offset + twin_offset @ rotation
    return Atoms(np.tile(atoms.numbers, 2), np.vstack([positions, twin_positions]), cell=[*plane, stacking], pbc=True)
