from itertools import combinations

import numpy as np
import pytest
import torch

from ase_uflow.model.model import Model
from ase_uflow.model.proposer.beam_search import batch_labels
from ase_uflow.model.proposer.reassignment import iter_divisions, propose_reassigned_types
from ase_uflow.model.proposer.vocabulary import Vocabulary
from tests.model.builders import TYPED, build_counts, find_sites, perturb_parameters

ALL_GROUPS = np.ones((TYPED.max_atoms + 1, 231))


@pytest.fixture(scope="module")
def scorer(tables):
    """A scorer with the type of BiF3, whose second role has two orbits, of one and two atoms."""
    first, second = find_sites(tables, 225, 1)
    sites = np.array([first, *sorted([second, *find_sites(tables, 225, 2)])])
    vocabulary = Vocabulary(np.array([1]), np.array([225]), np.array([3]), np.array([0, 1, 1]), sites)
    return perturb_parameters(Model(TYPED, tables, vocabulary, max_atoms=20)).scorer


@torch.no_grad()
def propose(scorer, counts, group_weights=ALL_GROUPS, unknown_probability=0.5):
    numbers, stoichiometry = np.array(list(counts)), tuple(counts.values())
    return propose_reassigned_types(scorer, numbers, stoichiometry, group_weights, unknown_probability)


@pytest.mark.parametrize("seed", range(5))
def test_iter_divisions_equals_exhaustive_search(seed):
    multiplicities = np.random.default_rng(seed).choice([1, 2, 4, 6], size=8).tolist()
    subsets = [list(subset) for size in range(9) for subset in combinations(range(8), size)]
    for atom_count in range(12):
        expected = [subset for subset in subsets if sum(multiplicities[index] for index in subset) == atom_count]
        assert list(iter_divisions(multiplicities, atom_count)) == sorted(expected)


@pytest.mark.parametrize("counts", [{25: 1, 13: 1, 29: 2}, {26: 1}, {3: 1, 81: 1}], ids=["split", "merge", "both"])
def test_propose_reassigned_types_gives_the_composition_with_the_codes(scorer, tables, counts):
    labels = propose(scorer, counts)
    expected_counts = np.outer([label.formula_units for label in labels], build_counts(counts))
    np.testing.assert_array_equal(batch_labels(labels).count_elements(tables), expected_counts)
    assert all(sorted(label.codes) == [1, 2, 3] for label in labels)
    assert all(label.is_reassigned for label in labels)
    assert 0 < sum(label.probability for label in labels) < 0.5


@pytest.mark.parametrize("counts", [{83: 1, 9: 3}, {14: 1, 8: 2}], ids=["own stoichiometry", "no match"])
def test_propose_reassigned_types_can_be_empty(scorer, counts):
    assert propose(scorer, counts) == []


def test_propose_reassigned_types_obeys_group_weights(scorer):
    assert propose(scorer, {26: 1}, ALL_GROUPS * (np.arange(231) != 225)) == []
