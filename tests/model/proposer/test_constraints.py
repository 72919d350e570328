import numpy as np
import pytest

from ase_uflow.model.proposer.constraints import FormulaBatch, WyckoffConstraints
from tests.model.builders import build_counts, find_sites

MAX_ATOMS = 200


@pytest.fixture(scope="module")
def constraints(tables):
    return WyckoffConstraints(tables, MAX_ATOMS)


def test_from_counts_reduces_and_sorts_rarest_first(tables):
    formulas = FormulaBatch.from_counts(build_counts({8: 6, 22: 2, 38: 2}, {6: 4}), tables)
    assert formulas.numbers.tolist() == [38, 22, 8, 6]
    assert formulas.counts.tolist() == [1, 1, 3, 1]
    assert formulas.atom_counts.tolist() == [5, 1]


def test_get_allowed_formula_units_applies_atom_limit(constraints, tables):
    (allowed,) = constraints.get_allowed_formula_units(FormulaBatch.from_counts(build_counts({14: 1, 8: 2}), tables))
    assert np.flatnonzero(allowed).tolist() == list(range(1, MAX_ATOMS // 3 + 1))


@pytest.mark.parametrize(
    ("group", "formula_units", "expected"),
    [(1, 1, True), (19, 1, False), (19, 4, True), (152, 3, True), (154, 3, False)],  # 152 represents 154
)
def test_get_allowed_groups_requires_matching_multiplicities(constraints, tables, group, formula_units, expected):
    formulas = FormulaBatch.from_counts(build_counts({14: 1, 8: 2}), tables)
    assert constraints.get_allowed_groups(formulas, np.array([0]), np.array([formula_units]))[0, group] == expected


def test_get_allowed_sites_excludes_occupied_fixed_site(constraints, tables):
    groups, one_atom, no_site = np.array([225]), np.array([1]), np.array([0])
    first_site, second_site = find_sites(tables, 225, 1)
    sites, allowed = constraints.get_allowed_sites(groups, one_atom, no_site, np.array([0]))
    assert sites[allowed].tolist() == [first_site, second_site]
    occupied_bits = constraints.get_site_bits(groups, np.array([first_site]))
    sites, allowed = constraints.get_allowed_sites(groups, one_atom, no_site, occupied_bits)
    assert sites[allowed].tolist() == [second_site]


@pytest.mark.parametrize("group", [2, 47, 166, 225, 230])
def test_can_hold_equals_exhaustive_subset_sums(constraints, tables, group):
    sums = {0}
    for site in range(tables.first_site[group], tables.first_site[group + 1]):
        multiplicity = int(tables.multiplicity[site])
        max_repeats = MAX_ATOMS // multiplicity if tables.degrees_of_freedom[site] else 1
        sums = {total + repeats * multiplicity for total in sums for repeats in range(max_repeats + 1)}
    assert np.flatnonzero(constraints.can_hold[group]).tolist() == sorted(total for total in sums if total <= MAX_ATOMS)


def test_count_min_orbits_divides_by_the_general_multiplicity(constraints, tables):
    formulas = FormulaBatch.from_counts(build_counts({14: 1, 8: 2}), tables)
    (min_orbits,) = constraints.count_min_orbits(formulas, np.array([0]), np.array([50]))
    assert min_orbits[[1, 14, 230]].tolist() == [150, 13 + 25, 2 + 3]
