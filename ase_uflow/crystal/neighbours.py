"""The periodic neighbour search.

It uses pymatgen's cell list, which can search around a subset of the atoms. A symmetry-reduced graph needs only one
centre per orbit, and for that this is faster than vesin's search around all atoms.
"""

import math
from typing import NamedTuple

import numpy as np
from pymatgen.optimization.neighbors import find_points_in_spheres

from .lattice import reduce_lattice

# pymatgen bins the Cartesian bounding box, so its time and memory are cubic in the length of an oblique cell.
MAX_UNALIGNED_BIN_COUNT = 1500
_PERIODIC_AXES = np.ones(3, dtype=np.int64)

# Indices into the centres, neighbour indices, images and lengths. Each centre is also paired with itself.
type _SearchResult = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class NeighbourList(NamedTuple):
    """Directed pairs of atoms, grouped by centre.

    Attributes:
        centres: (pairs,) atom indices, in the order in which the centres were requested.
        neighbours: (pairs,) atom indices.
        images: (pairs, 3) integer lattice translations of the neighbours.
        vectors: (pairs, 3) `positions[neighbours] + images @ cell - positions[centres]`, in Å.
        lengths: (pairs,) norms of `vectors`, in Å.
    """

    centres: np.ndarray
    neighbours: np.ndarray
    images: np.ndarray
    vectors: np.ndarray
    lengths: np.ndarray


def _estimate_bin_count(cell: np.ndarray, cutoff: float) -> float:
    return math.prod(extent / cutoff + 2 for extent in np.abs(cell).sum(axis=0).tolist())


def _search_aligned_cell(cell: np.ndarray, positions: np.ndarray, cutoff: float, centres: np.ndarray) -> _SearchResult:
    """Run `find_points_in_spheres` in a reduced cell whose longest vector lies along x; return images of `cell`."""
    reduced = reduce_lattice(cell)
    reduced = reduced[np.argsort(-np.vecdot(reduced, reduced))]
    aligned = np.ascontiguousarray(np.linalg.qr(reduced.T, mode="r").T)
    offsets, fractional = np.divmod(positions @ np.linalg.inv(reduced), 1)
    points = fractional @ aligned
    rows, neighbours, images, lengths = find_points_in_spheres(points, points[centres], cutoff, _PERIODIC_AXES, aligned)
    images = (images - offsets[neighbours] + offsets[centres[rows]]) @ np.rint(reduced @ np.linalg.inv(cell))
    return rows, neighbours, images, lengths


def _search_cell(cell: np.ndarray, positions: np.ndarray, cutoff: float, centres: np.ndarray) -> _SearchResult:
    cell, positions = np.ascontiguousarray(cell, dtype=float), np.ascontiguousarray(positions, dtype=float)
    if _estimate_bin_count(cell, cutoff) > MAX_UNALIGNED_BIN_COUNT:
        return _search_aligned_cell(cell, positions, cutoff, centres)
    return find_points_in_spheres(positions, positions[centres], cutoff, _PERIODIC_AXES, cell)


def find_neighbours(
    cell: np.ndarray, positions: np.ndarray, cutoff: float, centres: np.ndarray | None = None
) -> NeighbourList:
    """Return all pairs within `cutoff`, including those of an atom with its periodic images.

    Args:
        cell: (3, 3) lattice vectors in Å.
        positions: (atoms, 3) Cartesian positions in Å. They need not be wrapped into the cell.
        cutoff: The maximum distance in Å.
        centres: Indices of the atoms to search around; all atoms by default.
    """
    if centres is None:
        centres = np.arange(len(positions))
    rows, neighbours, images, lengths = _search_cell(cell, positions, cutoff, centres)
    selected = np.flatnonzero((centres[rows] != neighbours) | images.any(axis=1))
    selected = selected[np.argsort(rows[selected], kind="stable")]
    centres, neighbours, images = centres[rows[selected]], neighbours[selected], images[selected]
    vectors = positions[neighbours] + images @ cell - positions[centres]
    return NeighbourList(centres, neighbours, np.rint(images).astype(np.int64), vectors, lengths[selected])


def find_pair_lengths(
    cell: np.ndarray, positions: np.ndarray, cutoff: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return only the centres, neighbours and lengths of `find_neighbours`, unsorted, which is faster."""
    centres, neighbours, images, lengths = _search_cell(cell, positions, cutoff, np.arange(len(positions)))
    is_distinct = (centres != neighbours) | images.any(axis=1)
    return centres[is_distinct], neighbours[is_distinct], lengths[is_distinct]


def compute_pair_distances(cell: np.ndarray, fractional: np.ndarray, cutoff: float) -> np.ndarray:
    """Return the (atoms, atoms) shortest distances in Å over all images, or infinity where they exceed `cutoff`.

    The diagonal holds the distance from an atom to its nearest periodic image.
    """
    centres, neighbours, lengths = find_pair_lengths(cell, fractional % 1 @ cell, cutoff)
    distances = np.full((len(fractional), len(fractional)), np.inf)
    np.minimum.at(distances, (centres, neighbours), lengths)
    return distances
