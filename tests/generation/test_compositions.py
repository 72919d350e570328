import numpy as np
import pytest

from ase_uflow import UFlowGenerator
from ase_uflow.crystal.composition import parse_formula
from ase_uflow.crystal.oxidation import compute_balance_likelihoods
from ase_uflow.generation.compositions import rank_compositions, score_compositions, shortlist_compositions


@pytest.fixture(scope="module")
def generator():
    return UFlowGenerator()


@pytest.fixture(scope="module")
def ranked(generator):
    return rank_compositions([26, 8], generator, 40)


def test_compute_balance_likelihoods_separates_single_and_mixed_valence():
    single, mixed = compute_balance_likelihoods([26, 8], np.array([[2, 3], [3, 4], [9, 1]]))
    assert np.isfinite(single).tolist() == [True, False, False]
    assert np.isfinite(mixed[1:]).tolist() == [True, False]


def test_compute_balance_likelihoods_prefers_common_state():
    (nickel_2, nickel_3), _ = compute_balance_likelihoods([8, 28], np.array([[1, 1], [3, 2]]))
    assert nickel_2 > nickel_3


@pytest.mark.parametrize("numbers", [[10, 18], [11, 19], [26]])
def test_compute_balance_likelihoods_handles_elements_without_anion(numbers):
    single, _ = compute_balance_likelihoods(numbers, np.ones((1, len(numbers))))
    assert single[0] == -np.inf


def test_rank_compositions_returns_elements_and_sorted_compounds(ranked):
    log_priors = [entry.log_prior for entry in ranked]
    assert log_priors == sorted(log_priors, reverse=True)
    assert len({entry.composition for entry in ranked}) == 42
    assert {"Fe", "O", "FeO", "Fe2O3", "Fe3O4"} <= {entry.composition.name for entry in ranked}


def test_score_compositions_equals_rank_compositions(ranked, generator):
    scored = score_compositions([entry.composition * 2 for entry in ranked], generator)
    assert [entry.log_prior for entry in scored] == pytest.approx([entry.log_prior for entry in ranked], abs=1e-3)


def test_build_labels_has_requested_formula(generator):
    (entry,) = score_compositions([parse_formula("SrTiO3")], generator)
    for label in entry.matches.build_labels(generator.model.scorer, 4):
        counts = np.bincount(label.numbers, generator.model.tables.multiplicity[label.sites])
        assert (counts[[38, 22, 8]] / label.formula_units).tolist() == [1, 1, 3]


def test_shortlist_compositions_works_without_scorer():
    compositions, _ = shortlist_compositions([12, 8], None, 3)
    assert parse_formula("MgO") in compositions


def test_shortlist_compositions_includes_quota_of_each_element_count():
    compositions, features = shortlist_compositions([20, 15, 8, 9], None, 2, quota=5)
    assert sorted(len(composition.counts) for composition in compositions) == [2] * 5 + [3] * 5 + [4] * 5
    assert len(features) == 15
