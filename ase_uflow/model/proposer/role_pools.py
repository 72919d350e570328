"""An index of the structure types whose stoichiometry equals a formula's once roles and elements are pooled.

A *pool* is one or two roles of a type, or one or two elements of a formula, counted together. A type matches a formula
if the two pools hold the same fraction of the atoms, and the other roles hold the same fractions as the other elements.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.ragged import ragged_arange
from ..tables import SymmetryTables
from .vocabulary import TypeIndex

FRACTION_BITS = 40
NO_MEMBER = -1  # in place of a pool's absent member
SINGLE_SEED = 0x9E3779B97F4A7C15
POOL_SEED = 0x3C6EF372FE94F82A
SPLITMIX64_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))  # shift and multiplier


class PoolMatches(NamedTuple):
    """Ways to fill a type with a formula, as arrays of shape (matches,).

    All atoms of the guest element are on orbits of the shared role. The host element has the other orbits of that role,
    and all of the second role. Either the guest or the second role may be `NO_MEMBER`.
    """

    shared_roles: np.ndarray  # indices into `TypeIndex.role_counts`
    second_roles: np.ndarray
    guests: np.ndarray  # indices into the formula's elements
    hosts: np.ndarray
    guest_counts: np.ndarray  # atoms in the type's primitive cell; 0 without a guest
    formula_units: np.ndarray  # of the formula in that cell


def _hash_fractions(counts: np.ndarray, totals: np.ndarray | int, seed: int) -> np.ndarray:
    """Return pseudo-random integers that are equal for equal fractions `counts / totals`."""
    values = ((counts << FRACTION_BITS) // totals).astype(np.uint64) + np.uint64(seed)
    for shift, multiplier in SPLITMIX64_ROUNDS:
        values = (values ^ values >> np.uint64(shift)) * np.uint64(multiplier)
    return values


def _enumerate_pools(counts: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the members and the hash of every pool of the concatenated stoichiometries `counts`.

    `starts` holds the first index of each stoichiometry. The two members of a pool of one are equal.
    """
    sizes = np.diff(starts, append=len(counts))
    totals = np.repeat(np.add.reduceat(counts, starts), sizes)
    hashes = _hash_fractions(counts, totals, SINGLE_SEED)
    partner_counts = ragged_arange(sizes) + 1
    first = np.repeat(np.arange(len(counts)), partner_counts)
    second = first - ragged_arange(partner_counts)
    is_pair = first != second
    others = np.repeat(np.add.reduceat(hashes, starts), sizes)[first] - hashes[first] - hashes[second] * is_pair
    pooled = _hash_fractions(counts[first] + counts[second] * is_pair, totals[first], POOL_SEED)
    return first, second, others + pooled


class RolePoolIndex:
    """All pools of the types in `type_index`, sorted by hash."""

    def __init__(self, type_index: TypeIndex, tables: SymmetryTables) -> None:
        self.type_index = type_index
        first, second, hashes = _enumerate_pools(type_index.role_counts, type_index.first_role)
        order = np.argsort(hashes, kind="stable")
        self._first, self._second, self._hashes = first[order], second[order], hashes[order]
        multiplicities = tables.multiplicity[type_index.vocabulary.sites]
        self._multiplicity_gcds = np.gcd.reduceat(multiplicities, type_index.role_starts)
        self._min_multiplicities = np.minimum.reduceat(multiplicities, type_index.role_starts)

    def find_matches(self, stoichiometry: np.ndarray) -> PoolMatches:
        """Return the matches of the reduced atom counts `stoichiometry`, ascending, in types of other stoichiometries.

        The guest's count passes necessary conditions only: a subset of the shared role's orbits may not add up to it.
        """
        index = self.type_index
        first, second, hashes = _enumerate_pools(stoichiometry, np.zeros(1, dtype=np.int64))
        starts, ends = (np.searchsorted(self._hashes, hashes, side) for side in ("left", "right"))
        rows = np.repeat(starts, ends - starts) + ragged_arange(ends - starts)
        types = index.role_types[self._first[rows]]
        is_other = index.stoichiometry_keys[types] != index.hash_stoichiometry(stoichiometry)
        roles = np.array([self._first[rows], self._second[rows]])[:, is_other]
        elements = np.repeat([first, second], ends - starts, axis=1)[:, is_other]
        has_two_roles, has_guest = roles[0] != roles[1], elements[0] != elements[1]
        # With a guest, either role may be the shared one, and either element the guest.
        variants = [
            (roles, elements, has_guest | has_two_roles),
            (roles, elements[::-1], has_guest),
            (roles[::-1], elements, has_guest & has_two_roles),
            (roles[::-1], elements[::-1], has_guest & has_two_roles),
        ]
        shared, second_roles, guests, hosts = np.hstack([np.vstack(pools)[:, mask] for *pools, mask in variants])
        has_guest = guests != hosts
        formula_units, remainders = np.divmod(index.atom_counts[index.role_types[shared]], stoichiometry.sum())
        guest_counts = stoichiometry[guests] * formula_units * has_guest
        smaller_part = np.minimum(guest_counts, index.role_counts[shared] - guest_counts)
        can_divide = (smaller_part >= self._min_multiplicities[shared]) & (
            guest_counts % self._multiplicity_gcds[shared] == 0
        )
        second_roles = np.where(second_roles == shared, NO_MEMBER, second_roles)
        columns = shared, second_roles, np.where(has_guest, guests, NO_MEMBER), hosts, guest_counts, formula_units
        is_valid = (remainders == 0) & (can_divide | ~has_guest)
        return PoolMatches(*(column[is_valid] for column in columns))
