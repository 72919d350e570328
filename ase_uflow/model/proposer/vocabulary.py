"""The structure types for which a checkpoint has learned codes.

One label can include many structure types: hundreds of frameworks have space group P2_1/c with every atom on the
general position. The vocabulary distinguishes them by index. It lists only each type's space group and sites; the
type's chemistry and geometry are in the networks' parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from ..._utils.ragged import mark_run_starts
from ...crystal.constants import ELEMENT_COUNT, MAX_ELEMENTS
from ..batch import OrbitBatch
from ..tables import SymmetryTables


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Structure types as concatenated orbits. A *role* is the set of orbits that one element occupies in a type."""

    keys: np.ndarray  # (types,) identifiers, equal in all training runs that include the type's first crystal
    groups: np.ndarray  # (types,) space-group numbers
    orbit_counts: np.ndarray  # (types,)
    roles: np.ndarray  # (orbits,) role index within the type, by ascending atom count
    sites: np.ndarray  # (orbits,)

    @classmethod
    def create_empty(cls) -> Self:
        return cls(*(np.empty(0, dtype=np.int64) for _ in fields(cls)))

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def orbits(self) -> OrbitBatch:
        """The types as a batch with role indices as `numbers`. Codes start at 1, as 0 means an unknown type."""
        return OrbitBatch(self.groups, self.orbit_counts, self.roles, self.sites, 1 + np.arange(len(self.sites)))

    def find_indices(self, other: Self) -> np.ndarray:
        """Return the index in this vocabulary of each type of `other`, or -1 if it is absent."""
        index_by_key = {key: index for index, key in enumerate(self.keys.tolist())}
        return np.array([index_by_key.get(key, -1) for key in other.keys.tolist()], dtype=np.int64)

    def merge(self, other: Self) -> Self:
        """Return this vocabulary followed by the new types of `other`, so that existing indices stay valid."""
        new_types = np.flatnonzero(self.find_indices(other) < 0)
        merged = OrbitBatch.concatenate([self.orbits, other.orbits.take(new_types)])
        keys = np.r_[self.keys, other.keys[new_types]]
        return type(self)(keys, merged.groups, merged.token_counts, merged.numbers, merged.sites)


def _generate_hash_keys(count: int, seed: int) -> np.ndarray:
    """Return `count` random integers. Their sums, which wrap on overflow, serve as hashes of multisets."""
    return np.random.default_rng(seed).integers(2**63, size=count)


ROLE_INDEX_KEYS = _generate_hash_keys(MAX_ELEMENTS, seed=0)
ELEMENT_KEYS = _generate_hash_keys(ELEMENT_COUNT, seed=1)


class TypeIndex:
    """Looks up the types of `vocabulary` by stoichiometry, and hashes them for comparison with labels.

    Attributes:
        role_counts: Atoms of each role in the primitive cell (roles,), concatenated over all types.
        role_starts: The index of each role's first orbit (roles,).
        role_types: The type of each role (roles,).
        first_role: The index of each type's first role (types,).
        atom_counts: Atoms in each type's primitive cell (types,).
        formula_units: Reduced formulas in each type's primitive cell (types,).
        operation_counts: The order of each type's point group (types,).
        stoichiometry_keys: A hash of each type's reduced role counts (types,).
    """

    def __init__(self, vocabulary: Vocabulary, tables: SymmetryTables) -> None:
        self.vocabulary, orbits = vocabulary, vocabulary.orbits
        self.role_starts = role_starts = np.flatnonzero(mark_run_starts(orbits.batch_index, orbits.numbers))
        self.role_types = orbits.batch_index[role_starts]
        self.role_counts = np.add.reduceat(tables.multiplicity[orbits.sites], role_starts)
        self.first_role = np.searchsorted(role_starts, orbits.starts)
        self.atom_counts = np.add.reduceat(self.role_counts, self.first_role)
        self.operation_counts = tables.multiplicity[tables.first_site[orbits.groups]]
        self._site_keys = _generate_hash_keys(len(tables.multiplicity), seed=2)
        self._role_keys = np.add.reduceat(self._site_keys[orbits.sites], role_starts)
        self.formula_units = np.gcd.reduceat(self.role_counts, self.first_role)
        reduced_counts = self.role_counts // self.formula_units[self.role_types]
        role_hashes = reduced_counts * ROLE_INDEX_KEYS[orbits.numbers[role_starts]]
        self.stoichiometry_keys = np.add.reduceat(role_hashes, self.first_role)

    @staticmethod
    def hash_stoichiometry(stoichiometry: Sequence[int] | np.ndarray) -> int:
        """Return the value in `stoichiometry_keys` of the ascending reduced counts `stoichiometry`."""
        return int((ROLE_INDEX_KEYS[: len(stoichiometry)] * stoichiometry).sum())

    def find_types(self, stoichiometry: Sequence[int]) -> np.ndarray:
        """Return the indices of the types whose reduced role counts equal the ascending `stoichiometry`."""
        return np.flatnonzero(self.stoichiometry_keys == self.hash_stoichiometry(stoichiometry))

    def hash_label(self, numbers: np.ndarray, sites: np.ndarray) -> int:
        """Return a hash that is equal for labels with the same atomic `numbers` on the same `sites`."""
        return int(self._site_keys[sites] @ ELEMENT_KEYS[numbers])

    def hash_assignments(self, types: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Return `hash_label` (types, assignments) of `types` with the atomic `numbers` (assignments, roles)."""
        return self._role_keys[self.first_role[types, None] + np.arange(numbers.shape[1])] @ ELEMENT_KEYS[numbers].T
