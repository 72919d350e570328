from collections import Counter
from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest

from ase_uflow.model.proposer.role_pools import NO_MEMBER, RolePoolIndex
from ase_uflow.model.proposer.vocabulary import TypeIndex, Vocabulary


def build_p1_index(role_counts_by_type, tables):
    """Return the index of types in P1, where every atom is an orbit and any division of a role is possible."""
    roles = np.concatenate([np.repeat(np.arange(len(counts)), counts) for counts in role_counts_by_type])
    type_count, orbit_counts = len(role_counts_by_type), np.array(list(map(sum, role_counts_by_type)))
    sites = np.full(len(roles), tables.first_site[1])
    vocabulary = Vocabulary(np.arange(type_count), np.ones(type_count, dtype=int), orbit_counts, roles, sites)
    return TypeIndex(vocabulary, tables)


def count_matches_exhaustively(role_counts, stoichiometry):
    units = Fraction(sum(role_counts), sum(stoichiometry))
    counts = [count * units for count in stoichiometry]
    if units.denominator > 1 or counts == list(role_counts):
        return 0
    match_count = 0
    for shared, second in permutations([*range(len(role_counts)), None], 2):
        for host, guest in permutations([*range(len(counts)), None], 2):
            if shared is None or host is None or (guest is None and (second is None or second > shared)):
                continue
            other_roles = [count for role, count in enumerate(role_counts) if role not in (shared, second)]
            other_elements = [count for element, count in enumerate(counts) if element not in (host, guest)]
            match_count += other_roles == other_elements and (guest is None or counts[guest] < role_counts[shared])
    return match_count


@pytest.mark.parametrize("stoichiometry", [(1,), (1, 2), (3, 4), (1, 1, 2), (1, 2, 4), (1, 1, 2, 4)])
def test_find_matches_equals_exhaustive_search(tables, stoichiometry):
    rng = np.random.default_rng(0)
    types = [sorted(rng.integers(1, 9, size=rng.integers(1, 6)).tolist()) for _ in range(600)]
    index = build_p1_index(types, tables)
    matches = RolePoolIndex(index, tables).find_matches(np.array(stoichiometry))
    expected = +Counter({row: count_matches_exhaustively(counts, stoichiometry) for row, counts in enumerate(types)})
    assert expected
    assert Counter(index.role_types[matches.shared_roles].tolist()) == expected


def test_find_matches_puts_one_element_on_both_cation_roles_of_spinel(tables):
    matches = RolePoolIndex(build_p1_index([[2, 4, 8]], tables), tables).find_matches(np.array([3, 4]))
    (row,) = np.flatnonzero(matches.guests == NO_MEMBER)
    assert {matches.shared_roles[row], matches.second_roles[row]} == {0, 1}
    assert matches.hosts[row] == 0
    assert matches.formula_units[row] == 2
