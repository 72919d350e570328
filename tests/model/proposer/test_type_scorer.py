import numpy as np
import torch

from ase_uflow.model.proposer.type_scorer import MAX_ASSIGNMENTS, TypeScorer, TypeStatistics, enumerate_assignments
from tests.model.builders import build_vocabulary


def test_enumerate_assignments_permutes_only_equal_counts():
    assert enumerate_assignments((1, 1, 3)).element_indices.tolist() == [[0, 1, 2], [1, 0, 2]]


def test_enumerate_assignments_is_bounded():
    assert len(enumerate_assignments((1,) * 12).element_indices) == MAX_ASSIGNMENTS


@torch.no_grad()
def test_forward_prefers_assignment_with_elements_at_role_centres(tables):
    scorer, stoichiometry, types = TypeScorer(8, tables, build_vocabulary(tables)), (1, 1), np.array([0])
    points = scorer.embed(np.array([[11, 17]]), stoichiometry)
    for centres, expected_assignment in (points, 0), (points.flip(1), 1):
        statistics = TypeStatistics(centres, torch.zeros(1, 2), torch.zeros(1, 2))
        assert scorer(points, types, statistics, stoichiometry).argmax() == expected_assignment
