import numpy as np
import pytest

from ase_uflow.model.proposer.beam_search import batch_labels
from ase_uflow.model.proposer.type_search import propose_labels
from tests.model.builders import TYPED, build_counts, build_random_model

SODIUM_CHLORIDE = build_counts({11: 1, 17: 1})


@pytest.fixture(scope="module")
def model(tables):
    return build_random_model(tables)


def make_unit_mask(*formula_units):
    return np.isin(np.arange(TYPED.max_atoms + 1), formula_units)[None]


def test_propose_labels_merges_known_types_best_first(model, tables):
    (labels,), _ = propose_labels(model.proposer, model.scorer, SODIUM_CHLORIDE, make_unit_mask(1), np.ones(231), 16)
    probabilities = [label.probability for label in labels]
    assert len(labels) == 16
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) <= 1
    assert {label.group for label in labels if label.codes.any()} == {221, 225}
    np.testing.assert_array_equal(batch_labels(labels).count_elements(tables), SODIUM_CHLORIDE.repeat(16, axis=0))


def test_propose_labels_without_scorer_gives_untyped_labels(model):
    (labels,), _ = propose_labels(model.proposer, None, SODIUM_CHLORIDE, make_unit_mask(1), np.ones(231), 4)
    assert not batch_labels(labels).codes.any()


def test_propose_labels_obeys_allowed_units(model):
    allowed_units = make_unit_mask(2, 3)
    (labels,), probabilities = propose_labels(
        model.proposer, model.scorer, SODIUM_CHLORIDE, allowed_units, np.ones(231), 4
    )
    assert {label.formula_units for label in labels} <= {2, 3}
    assert probabilities[allowed_units].sum() == pytest.approx(1)


def test_propose_labels_excludes_groups_with_zero_weight(model):
    weights = (np.arange(231) == 221).astype(float)
    (labels,), _ = propose_labels(model.proposer, model.scorer, SODIUM_CHLORIDE, make_unit_mask(1), weights, 4)
    assert {label.group for label in labels} == {221}
