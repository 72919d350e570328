from fractions import Fraction

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from ase_uflow.crystal.orderings import enumerate_orderings, is_enumerable
from ase_uflow.crystal.symmetry.detection import find_symmetry_dataset, to_spglib_cell

COPPER, GOLD = 29, 79


def get_spacegroups(orderings):
    return [find_symmetry_dataset(ordering.crystal, 1e-3).number for ordering in orderings]


@pytest.mark.parametrize(
    ("fraction", "copy_count", "expected_count"),
    [(Fraction(1, 2), 2, 2), (Fraction(1, 3), 3, 3), (Fraction(1, 4), 4, 7), (Fraction(1, 2), 4, 5)],
)
def test_enumerate_orderings_gives_the_published_counts_for_fcc(fraction, copy_count, expected_count):
    """The counts are those of Hart and Forcade, Phys. Rev. B 77, 224115."""
    orderings = enumerate_orderings(to_spglib_cell(bulk("Cu")), COPPER, GOLD, fraction, [copy_count], 100)
    assert len(orderings) == expected_count


def test_enumerate_orderings_puts_the_most_symmetric_first():
    orderings = enumerate_orderings(to_spglib_cell(bulk("Cu")), COPPER, GOLD, Fraction(1, 4), [4], 3)
    assert get_spacegroups(orderings)[0] == 221  # L1_2
    assert set(get_spacegroups(orderings)[1:]) == {123, 139}  # Z1 and D0_22 have equally many operations


def test_enumerate_orderings_omits_those_that_keep_the_symmetry():
    parent = Atoms("Cu2O", scaled_positions=[[0, 0, 0], [0.5, 0.5, 0.4], [0, 0, 0.45]], cell=[3, 3, 5], pbc=True)
    assert enumerate_orderings(to_spglib_cell(parent), COPPER, GOLD, Fraction(1, 2), [1], 10) == []


@pytest.mark.parametrize("seed", range(4))
def test_enumerate_orderings_reports_the_index_that_spglib_finds(seed):
    rng = np.random.default_rng(seed)
    structure = ["wurtzite", "zincblende", "fluorite", "rocksalt"][seed]
    parent = bulk("OCu2" if structure == "fluorite" else "CuO", structure, a=4)
    parent.translate(rng.random(3))
    parent.set_cell(np.array([[1, 0, 0], [rng.integers(3), 1, 0], [0, -1, 1]]) @ parent.cell)
    parent_order = len(find_symmetry_dataset(to_spglib_cell(parent), 1e-3).rotations)
    orderings = enumerate_orderings(to_spglib_cell(parent), COPPER, GOLD, Fraction(1, 2), [2, 4], 12)
    assert orderings
    for crystal, subgroup_index in orderings:
        numbers = crystal[2]
        assert np.sum(numbers == GOLD) == np.sum(numbers == COPPER)
        order = len(find_symmetry_dataset(crystal, 1e-3).rotations)
        assert subgroup_index * order * len(parent) == parent_order * len(numbers)


@pytest.mark.parametrize(
    ("site_count", "fraction", "expected"),
    [(4, Fraction(1, 4), True), (6, Fraction(1, 4), False), (16, Fraction(1, 2), True), (32, Fraction(1, 2), False)],
)
def test_is_enumerable_requires_whole_sites_and_few_choices(site_count, fraction, expected):
    assert is_enumerable(site_count, fraction) == expected
