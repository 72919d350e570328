"""The most symmetric ways to put a second element on some of the sites of a crystal."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from .lattice import reduce_lattice
from .symmetry.detection import SpglibCell
from .symmetry.operations import SymmetryOperations
from .symmetry.subgroups import enumerate_distinct_sublattices
from .symmetry.tolerances import EXACT_SYMPREC

MAX_SITE_COUNT = 52  # a subset of the sites is encoded in the mantissa of a float64


@dataclass(frozen=True)
class OrderingLimits:
    """The limits of the enumeration, which is exhaustive within them."""

    max_copy_count: int = 4  # primitive cells of the parent in one cell of an ordering
    max_subset_count: int = 13_000  # of the shared sites in one supercell: up to 8 of 16


ORDERING_LIMITS = OrderingLimits()


class Ordering(NamedTuple):
    """A primitive cell, and the index of its space group in that of its parent."""

    crystal: SpglibCell
    subgroup_index: int


def is_enumerable(site_count: int, guest_fraction: Fraction) -> bool:
    """Return whether `guest_fraction` of `site_count` sites is a whole number, with few enough choices."""
    guest_count = site_count * guest_fraction
    return (
        guest_count.denominator == 1
        and site_count <= MAX_SITE_COUNT
        and math.comb(site_count, guest_count.numerator) <= ORDERING_LIMITS.max_subset_count
    )


@cache
def _enumerate_subsets(site_count: int, guest_count: int) -> np.ndarray:
    """Return the masks (subsets, site_count), as floats, of all subsets of `guest_count` sites."""
    indices = np.array(list(combinations(range(site_count), guest_count)))
    masks = np.zeros((len(indices), site_count))
    np.put_along_axis(masks, indices, 1, axis=1)
    return masks


def _permute_sites(
    symmetry: SymmetryOperations, sites: np.ndarray, matrix: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the action of a supercell's symmetry on the copies of the atoms `sites`, which are consecutive.

    Args:
        symmetry: The operations of the primitive cell.
        sites: The ascending atom indices of whole orbits.
        matrix: The supercell's lattice vectors in the primitive basis.
        cells: The lattice translations (copies, 3) within the supercell.

    Returns:
        The permutations (operations, sites * copies), and whether each is a pure translation.
    """
    copy_count, inverse = len(cells), np.linalg.inv(matrix)
    rotated = matrix @ symmetry.rotations @ inverse
    subgroup = symmetry.select(np.flatnonzero(np.isclose(rotated, np.rint(rotated)).all(axis=(1, 2))))

    def encode_cells(translations: np.ndarray) -> np.ndarray:
        return np.rint(translations @ inverse * copy_count).astype(int) % copy_count @ copy_count ** np.arange(3)

    copy_by_code = np.zeros(copy_count**3, dtype=int)
    copy_by_code[encode_cells(cells)] = np.arange(copy_count)
    # The axes are rotation, translation, site, copy and coordinate.
    moved = (cells @ subgroup.rotations)[:, None, None] + subgroup.shifts[:, None, sites, None] + cells[:, None, None]
    site_images = np.searchsorted(sites, subgroup.images[:, None, sites, None])
    permutations = site_images * copy_count + copy_by_code[encode_cells(moved)]
    is_translation = (subgroup.rotations == np.eye(3)).all(axis=(1, 2))
    return permutations.reshape(-1, len(sites) * copy_count), is_translation.repeat(copy_count)


def _iter_supercell_orderings(
    parent: SpglibCell, symmetry: SymmetryOperations, host: int, guest: int, subsets: np.ndarray, matrix: np.ndarray
) -> Iterator[Ordering]:
    """Yield the inequivalent `subsets` whose primitive cell is the supercell `matrix`, most symmetric first."""
    lattice, fractional, numbers = parent
    cells = np.array(list(product(*map(range, np.diag(matrix)))))
    permutations, is_translation = _permute_sites(symmetry, np.flatnonzero(numbers == host), matrix, cells)
    codes, images = subsets @ 2.0 ** np.arange(subsets.shape[1]), subsets @ 2.0**permutations.T
    is_representative = codes == images.min(axis=1)
    is_invariant = images[is_representative] == codes[is_representative, None]
    is_primitive = is_invariant[:, is_translation].sum(axis=1) == 1
    masks, orders = subsets[is_representative][is_primitive] > 0, is_invariant[is_primitive].sum(axis=1)
    supercell = reduce_lattice(matrix @ lattice)
    coordinates = (fractional[:, None] + cells).reshape(-1, 3) @ lattice @ np.linalg.inv(supercell)
    for row in np.argsort(-orders, kind="stable"):
        ordered_numbers = numbers.repeat(len(cells))
        ordered_numbers[ordered_numbers == host] = np.where(masks[row], guest, host)
        yield Ordering((supercell, coordinates, ordered_numbers), len(symmetry) * len(cells) // int(orders[row]))


def enumerate_orderings(
    parent: SpglibCell, host: int, guest: int, guest_fraction: Fraction, copy_counts: list[int], max_count: int
) -> list[Ordering]:
    """Return up to `max_count` inequivalent orderings that lower the symmetry, by ascending subgroup index.

    Args:
        parent: A primitive cell with exact symmetry.
        host: The atomic number whose sites are shared.
        guest: The atomic number that replaces it on `guest_fraction` of them.
        guest_fraction: A fraction between 0 and 1.
        copy_counts: The supercell sizes, ascending, each of which must be `is_enumerable`.
        max_count: The maximum number of results.
    """
    symmetry, orderings = SymmetryOperations.from_cell(parent, EXACT_SYMPREC), list[Ordering]()
    for copy_count in copy_counts:
        if len(orderings) == max_count and orderings[-1].subgroup_index <= copy_count:
            break  # a subgroup's index is at least its copy count
        site_count = int(np.count_nonzero(parent[2] == host)) * copy_count
        subsets = _enumerate_subsets(site_count, int(site_count * guest_fraction))
        for matrix in enumerate_distinct_sublattices(symmetry, copy_count):
            found = _iter_supercell_orderings(parent, symmetry, host, guest, subsets, matrix)
            orderings += islice((ordering for ordering in found if ordering.subgroup_index > 1), max_count)
        orderings = sorted(orderings, key=lambda ordering: ordering.subgroup_index)[:max_count]
    return orderings
