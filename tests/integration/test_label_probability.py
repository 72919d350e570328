"""The beam search and the training loss must assign the same probability to a label."""

import numpy as np
import torch

from ase_uflow.crystal.constants import ELEMENT_COUNT, GROUP_COUNT
from ase_uflow.model.batch import OrbitBatch
from ase_uflow.model.proposer.beam_search import search_labels
from ase_uflow.training.tasks.proposer import compute_label_log_probability
from tests.crystal.symmetry.helpers import build_orbit_batch

BEAM_WIDTH = 16


def test_search_labels_matches_training_probability_for_unseen_counts(generator, tables):
    proposer = generator.model.proposer
    counts, allowed_units = (
        np.zeros((2, ELEMENT_COUNT), dtype=int),
        np.zeros((2, proposer.architecture.max_atoms + 1), dtype=bool),
    )
    counts[0, [14, 8]], allowed_units[0, 1 : proposer.architecture.max_atoms // 3 + 1] = [1, 2], True
    counts[1, [3, 26, 15, 8]], allowed_units[1, 1] = [7, 5, 3, 22], True
    labels_by_formula, unit_probabilities = search_labels(
        proposer, counts, allowed_units, np.ones(GROUP_COUNT, dtype=bool), BEAM_WIDTH
    )
    allowed_probabilities = (unit_probabilities * allowed_units).sum(axis=1)  # the labels are conditional on these
    for formula_counts, labels, allowed_probability in zip(
        counts, labels_by_formula, allowed_probabilities, strict=True
    ):
        assert len(labels) == BEAM_WIDTH
        batch = OrbitBatch.concatenate([build_orbit_batch(label.group, label.numbers, label.sites) for label in labels])
        expected_counts = np.outer([label.formula_units for label in labels], formula_counts)
        np.testing.assert_array_equal(batch.count_elements(tables), expected_counts)
        with torch.no_grad():
            expected_log_probabilities = compute_label_log_probability(proposer, batch).numpy()
        log_probabilities = np.log([label.probability * allowed_probability for label in labels])
        np.testing.assert_allclose(log_probabilities, expected_log_probabilities, atol=2e-3)
        assert (np.diff(log_probabilities) <= 0).all()
