"""Whole numbers of atoms for the occupancies of a supercell, and the choice of its size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..crystal.average import OCCUPANCY_EPSILON, AverageCrystal

DEFAULT_MAX_ATOMS = 80
MAX_SUPERCELL_ATOMS = 2000
SITE_ERROR_WEIGHT = 0.01  # of the occupancies' error, beside that of the overall composition
ERROR_DECIMALS = 7  # errors that agree to this precision are tied


@dataclass(frozen=True, eq=False)
class SiteCounts:
    """The contents of a supercell of `copy_count` cells.

    `counts` and `expected` are (classes, elements + 1) numbers of atoms, with the vacancies in the last column. A
    *class* is the sites of equal occupancy, in the order of `AverageCrystal.species_ids`.
    """

    copy_count: int
    counts: np.ndarray
    expected: np.ndarray

    @property
    def element_counts(self) -> np.ndarray:
        """(elements,) the atoms in the supercell."""
        return self.counts[:, :-1].sum(axis=0)

    @property
    def atom_count(self) -> int:
        return int(self.element_counts.sum())

    @property
    def composition_key(self) -> tuple[int, ...]:
        """The reduced `element_counts`."""
        return tuple((self.element_counts // np.gcd.reduce(self.element_counts)).tolist())

    @cached_property
    def error(self) -> float:
        """The total deviation of the atomic fractions, plus a small term for that of the occupancies."""
        expected = self.expected[:, :-1].sum(axis=0)
        composition_error = np.abs(self.element_counts / self.atom_count - expected / expected.sum()).sum()
        site_error = np.abs(self.counts - self.expected).sum() / self.expected.sum()
        return round(composition_error + SITE_ERROR_WEIGHT * site_error, ERROR_DECIMALS)


def _round_table(expected: np.ndarray) -> np.ndarray:
    """Round each entry of `expected` up or down, so that the row sums are exact and the column sums are close."""
    counts = np.floor(expected + OCCUPANCY_EPSILON).astype(int)
    free_counts = expected.sum(axis=1).round().astype(int) - counts.sum(axis=1)
    for _ in range(free_counts.sum()):
        remainders = expected - counts
        is_open = (free_counts[:, None] > 0) & (remainders > OCCUPANCY_EPSILON)
        priorities = np.where(is_open, remainders.sum(axis=0) + SITE_ERROR_WEIGHT * remainders, -np.inf)
        row, column = np.unravel_index(priorities.argmax(), priorities.shape)
        counts[row, column] += 1
        free_counts[row] -= 1
    return counts


def _include_minorities(counts: np.ndarray, expected: np.ndarray) -> bool:
    """Change `counts` so that no element is absent, and so that vacancies are present if they are the only disorder.

    Return False if the supercell is too small for that.
    """
    is_present, totals = expected > OCCUPANCY_EPSILON, expected.sum(axis=0)
    for column in np.flatnonzero(counts[:, :-1].sum(axis=0) == 0):
        row = expected[:, column].argmax()
        is_spare = (counts[row] > 0) & np.r_[counts[:, :-1].sum(axis=0) > 1, True]
        if not is_spare.any():
            return False
        counts[row, np.where(is_spare, counts.sum(axis=0) - totals, -np.inf).argmax()] -= 1
        counts[row, column] += 1
    if (is_present.sum(axis=1) == 1).all() or ((counts > 0).sum(axis=1) > 1).any():
        return True
    if (is_present[:, :-1].sum(axis=1) > 1).any():  # a shared site holds one element only
        return False
    row, column = np.unravel_index(np.where(counts == 0, expected, 0).argmax(), counts.shape)
    counts[row, counts[row].argmax()] -= 1
    counts[row, column] += 1
    return bool(counts[row].sum() > 1)


def enumerate_site_counts(average: AverageCrystal, copy_counts: Iterable[int]) -> list[SiteCounts]:
    """Return the contents of those supercells of `copy_counts` cells that can represent `average`, nearest first.

    Of two that are equally near, the larger is first, because its sites can be arranged more randomly.
    """
    sites, class_sizes = np.unique(average.species_ids, return_counts=True)
    occupancies = average.occupancies[sites]
    table = np.column_stack([occupancies, (1 - occupancies.sum(axis=1)).clip(min=0)]) * class_sizes[:, None]
    options = []
    for copy_count in copy_counts:
        counts = _round_table(expected := table * copy_count)
        if _include_minorities(counts, expected):
            options.append(SiteCounts(copy_count, counts, expected))
    return sorted(options, key=lambda option: (option.error, -option.copy_count))


def find_site_counts(average: AverageCrystal, max_atoms: int | None) -> list[SiteCounts]:
    """Return `enumerate_site_counts` for the supercells of at most `max_atoms` atoms.

    With None, the limit is `DEFAULT_MAX_ATOMS`, or the size of the smallest supercell that can represent `average`.

    Raises:
        ValueError: If there is no such supercell.
    """
    limit, cell_atoms = max_atoms or DEFAULT_MAX_ATOMS, average.amounts.sum()
    max_copy_count = math.ceil(limit / cell_atoms) if average.partial_mask.any() else 1
    options = enumerate_site_counts(average, range(1, max_copy_count + 1))
    if options := [option for option in options if option.atom_count <= limit]:
        return options
    copy_counts = range(1, math.ceil(MAX_SUPERCELL_ATOMS / cell_atoms) + 1)
    smallest = next(filter(None, (enumerate_site_counts(average, [count]) for count in copy_counts)), [])
    if smallest and max_atoms is None:
        return smallest
    required = smallest[0].atom_count if smallest else f"{MAX_SUPERCELL_ATOMS:,}"
    raise ValueError(f"max_atoms must be at least {required} for a cell with every element and defect; got {limit}")
