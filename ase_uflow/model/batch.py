"""The discrete description of a batch of crystals: space groups, elements and sites, without coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from .._utils.ragged import ragged_arange
from ..crystal.constants import ELEMENT_COUNT
from .tables import SymmetryTables


@dataclass(frozen=True, eq=False)
class OrbitBatch:
    """The concatenated tokens of several crystals. A token is an orbit, or a single atom if the group is 0.

    Within a crystal, tokens are sorted by `SymmetryTables.element_rank` and then by site.
    """

    groups: np.ndarray  # (crystals,) space-group numbers; 0 for an unlabelled crystal
    token_counts: np.ndarray  # (crystals,)
    numbers: np.ndarray  # (tokens,) atomic numbers
    sites: np.ndarray  # (tokens,)
    codes: np.ndarray  # (tokens,) 1-based orbit index in the `Vocabulary`; 0 if the structure type is unknown

    @classmethod
    def from_orbits(cls, groups: np.ndarray, orbit_counts: np.ndarray, numbers: np.ndarray, sites: np.ndarray) -> Self:
        """Build a batch of labelled crystals whose structure types are unknown."""
        return cls(groups, orbit_counts, numbers, sites, np.zeros_like(sites))

    @classmethod
    def from_atoms(cls, numbers: np.ndarray, atom_counts: np.ndarray) -> Self:
        """Build a batch of unlabelled crystals, with one token for each atom."""
        return cls.from_orbits(np.zeros_like(atom_counts), atom_counts, numbers, np.zeros_like(numbers))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Return the crystals of all `batches`, in order."""
        return cls(*(np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def batch_index(self) -> np.ndarray:
        """The crystal index of each token (tokens,)."""
        return np.repeat(np.arange(len(self)), self.token_counts)

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of each crystal's first token (crystals,)."""
        return np.cumsum(self.token_counts) - self.token_counts

    def get_token_indices(self, crystal_indices: np.ndarray) -> np.ndarray:
        """Return the concatenated token indices of the crystals at `crystal_indices`."""
        token_counts = self.token_counts[crystal_indices]
        return np.repeat(self.starts[crystal_indices], token_counts) + ragged_arange(token_counts)

    def take(self, crystal_indices: np.ndarray) -> Self:
        """Return the crystals at `crystal_indices`, which may repeat."""
        tokens = self.get_token_indices(crystal_indices)
        groups, token_counts = self.groups[crystal_indices], self.token_counts[crystal_indices]
        return type(self)(groups, token_counts, self.numbers[tokens], self.sites[tokens], self.codes[tokens])

    def replace_elements(self, numbers: np.ndarray, tables: SymmetryTables) -> tuple[Self, np.ndarray]:
        """Assign the atomic `numbers` (tokens,). Return the re-sorted batch and each token's previous index."""
        order = np.lexsort((self.sites, tables.element_rank[numbers], self.batch_index))
        return replace(self, numbers=numbers[order], sites=self.sites[order], codes=self.codes[order]), order

    def count_elements(self, tables: SymmetryTables) -> np.ndarray:
        """Return the number of atoms of each element in each primitive cell (crystals, 119)."""
        bins = self.batch_index * ELEMENT_COUNT + self.numbers
        counts = np.bincount(bins, tables.multiplicity[self.sites], len(self) * ELEMENT_COUNT)
        return counts.reshape(-1, ELEMENT_COUNT).astype(np.int64)
