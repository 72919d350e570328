import numpy as np
import pytest
from ase.build import bulk
from ase.neighborlist import neighbor_list

from ase_uflow.disorder.quasirandom import arrange_species

COPPER = bulk("Cu", cubic=True).repeat((2, 2, 3))


def arrange_alloy(counts, seed):
    class_indices, rng = np.zeros(len(COPPER), dtype=int), np.random.default_rng(seed)
    fractional = COPPER.get_scaled_positions()
    return arrange_species(COPPER.cell.array, fractional, COPPER.numbers, class_indices, np.array([counts]), rng)


def compute_short_range_order(species):
    """Return the largest Warren-Cowley parameter of species 0 with itself in the first three shells."""
    centres, neighbours, lengths = neighbor_list("ijd", COPPER, 4.6)
    is_first, shells = species == 0, lengths.round(2)
    like_fractions = [is_first[neighbours[(shells == shell) & is_first[centres]]].mean() for shell in np.unique(shells)]
    return np.abs((np.array(like_fractions) - is_first.mean()) / (1 - is_first.mean())).max()


@pytest.mark.parametrize("counts", [[24, 24, 0], [12, 12, 12, 12, 0], [36, 12]])
def test_arrange_species_has_less_order_than_random_permutations(counts):
    species, rng = arrange_alloy(counts, seed=0), np.random.default_rng(0)
    assert np.bincount(species, minlength=len(counts)).tolist() == counts
    random_orders = [compute_short_range_order(rng.permutation(species)) for _ in range(10)]
    assert compute_short_range_order(species) < 0.6 * np.median(random_orders)


def test_arrange_species_depends_only_on_seed():
    assert (arrange_alloy([24, 24, 0], seed=1) == arrange_alloy([24, 24, 0], seed=1)).all()
    assert (arrange_alloy([24, 24, 0], seed=1) != arrange_alloy([24, 24, 0], seed=2)).any()
