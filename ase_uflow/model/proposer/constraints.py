"""The combinatorial constraints on labels: which cell sizes, groups and sites can hold a formula."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..._utils.ragged import ragged_arange
from ...crystal.constants import ENANTIOMORPH_REPRESENTATIVES, GROUP_COUNT, MAX_SITES
from ..tables import SymmetryTables


@dataclass(frozen=True, eq=False)
class FormulaBatch:
    """Reduced formulas as concatenated *entries*, one for each element, by ascending count and then element rank."""

    element_counts: np.ndarray  # (formulas,) entries of each formula
    numbers: np.ndarray  # (entries,) atomic numbers
    counts: np.ndarray  # (entries,) atoms of the element in the reduced formula

    @classmethod
    def from_counts(cls, counts: np.ndarray, tables: SymmetryTables) -> Self:
        """Build the batch from the atom `counts` (formulas, 119), which need not be reduced."""
        batch_index, numbers = np.nonzero(counts)
        reduced = counts[batch_index, numbers] // np.gcd.reduce(counts, axis=1)[batch_index]
        order = np.lexsort((tables.element_rank[numbers], reduced, batch_index))
        return cls(np.bincount(batch_index), numbers[order], reduced[order])

    def __len__(self) -> int:
        return len(self.element_counts)

    @cached_property
    def batch_index(self) -> np.ndarray:
        """The formula index of each entry (entries,)."""
        return np.repeat(np.arange(len(self)), self.element_counts)

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of each formula's first entry (formulas,)."""
        return np.cumsum(self.element_counts) - self.element_counts

    @cached_property
    def atom_counts(self) -> np.ndarray:
        """The number of atoms in each reduced formula (formulas,)."""
        return np.add.reduceat(self.counts, self.starts)

    def count_cell_atoms(self, formula_indices: np.ndarray, formula_units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the concatenated atom counts by element of k cells, and the index (k,) of each cell's first count."""
        sizes = self.element_counts[formula_indices]
        entries = np.repeat(self.starts[formula_indices], sizes) + ragged_arange(sizes)
        return self.counts[entries] * np.repeat(formula_units, sizes), np.cumsum(sizes) - sizes


class WyckoffConstraints:
    """Masks of the choices after which a partial label can still be completed, in cells of up to `max_atoms` atoms."""

    def __init__(self, tables: SymmetryTables, max_atoms: int) -> None:
        self.max_atoms = max_atoms
        self.first_site = tables.first_site
        self.general_multiplicity = tables.multiplicity[tables.first_site[:-1]]  # (231,) of the general position
        table_size = max_atoms + 1
        self.is_fixed = tables.degrees_of_freedom == 0  # a fixed site holds at most one orbit
        # can_start[site, n]: n atoms fit on this and later sites of the group, with at least one orbit on this site.
        self.can_start = np.zeros((len(self.is_fixed), table_size), dtype=bool)
        # can_hold[group, n]: n atoms fit on the sites of the group.
        self.can_hold = np.zeros((GROUP_COUNT, table_size), dtype=bool)
        for group in set(range(1, GROUP_COUNT)) - set(ENANTIOMORPH_REPRESENTATIVES):
            can_hold = self.can_hold[group]  # for the sites processed so far
            can_hold[0] = True
            for site in range(self.first_site[group + 1] - 1, self.first_site[group] - 1, -1):
                multiplicity, can_continue = int(tables.multiplicity[site]), can_hold
                if not self.is_fixed[site]:  # any number of further orbits may follow on this site
                    by_residue = np.resize(can_hold, (max_atoms // multiplicity + 1, multiplicity))
                    can_continue = np.logical_or.accumulate(by_residue).ravel()
                self.can_start[site, multiplicity:] = can_continue[: max(table_size - multiplicity, 0)]
                can_hold |= self.can_start[site]

    def get_allowed_formula_units(self, formulas: FormulaBatch) -> np.ndarray:
        """Return the mask (formulas, max_atoms + 1) of the formula units that give 1 to `max_atoms` atoms."""
        atom_counts = np.outer(formulas.atom_counts, np.arange(self.max_atoms + 1))
        return (atom_counts > 0) & (atom_counts <= self.max_atoms)

    def get_allowed_groups(
        self, formulas: FormulaBatch, formula_indices: np.ndarray, formula_units: np.ndarray
    ) -> np.ndarray:
        """Return the mask (k, 231) of the groups that can hold each element of k cells.

        Cell i contains `formula_units[i]` copies of the formula at `formula_indices[i]`.
        """
        counts, starts = formulas.count_cell_atoms(formula_indices, formula_units)
        return np.logical_and.reduceat(self.can_hold.T[counts], starts)

    def count_min_orbits(
        self, formulas: FormulaBatch, formula_indices: np.ndarray, formula_units: np.ndarray
    ) -> np.ndarray:
        """Return a lower bound (k, 231) on the orbits of the cells of `get_allowed_groups` in each group."""
        counts, starts = formulas.count_cell_atoms(formula_indices, formula_units)
        return np.add.reduceat(-(-counts[:, None] // self.general_multiplicity), starts)

    def get_allowed_sites(
        self, groups: np.ndarray, remaining_atoms: np.ndarray, previous_sites: np.ndarray, occupied_bits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the sites (k, MAX_SITES) of k partial labels, and the mask of those that may hold the next orbit.

        Args:
            groups: Space-group numbers (k,).
            remaining_atoms: Atoms of the current element that have no site yet (k,).
            previous_sites: The site of the current element's last orbit, or 0 (k,).
            occupied_bits: Bit masks of the fixed sites in use (k,); see `get_site_bits`.
        """
        offsets = np.arange(MAX_SITES)
        sites = self.first_site[groups, None] + offsets
        allowed = (sites < self.first_site[groups + 1, None]) & (sites >= previous_sites[:, None])
        sites = np.where(allowed, sites, 0)
        is_vacant = occupied_bits[:, None] >> offsets & 1 == 0
        return sites, allowed & self.can_start[sites, remaining_atoms[:, None]] & is_vacant

    def get_site_bits(self, groups: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Return the bit that each of `sites` sets in `occupied_bits`, or 0 for a site with a free coordinate."""
        return self.is_fixed[sites].astype(np.int64) << sites - self.first_site[groups]
