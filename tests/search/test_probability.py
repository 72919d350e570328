import math

import numpy as np
import pytest

from ase_uflow.relaxation.settings import RelaxationSettings
from ase_uflow.search.candidate import Candidate
from ase_uflow.search.probability import (
    FEATURE_NAMES,
    ProbabilityScorer,
    compute_feature_matrix,
    compute_probabilities,
)
from tests.search.builders import build_copper, create_relaxed_pool


def test_compute_probabilities_multiplies_softmax_and_logistic():
    features = np.log([[3.0], [1.0]])
    probabilities = compute_probabilities(features, np.array([1.0]), np.array([math.log(4), 0.0]))
    assert probabilities == pytest.approx([0.75 * 0.8, 0.25 * 0.8])


def test_compute_feature_matrix_follows_feature_names():
    fcc, bcc = create_relaxed_pool([build_copper(), build_copper("bcc", prior=0.2)]).candidates
    features = dict(zip(FEATURE_NAMES, compute_feature_matrix([fcc, bcc])[1], strict=True))
    assert features == pytest.approx(
        {
            "log_prior": math.log(0.2),
            "enthalpy": bcc.enthalpy - fcc.enthalpy,
            "log_atoms": 0,
            "log_symmetry": math.log(48),
            "relaxation": math.sqrt(bcc.enthalpy_decrease),
            "metal_enthalpy": bcc.enthalpy - fcc.enthalpy,
            "untyped_size": 0,
            "reassigned": 0,
        }
    )


@pytest.mark.parametrize(
    ("proposal", "untyped_size", "reassigned"),
    [("known_type", 0, 0), ("template", 0, 0), ("reassigned_type", 0, 1), ("label", math.log1p(1 / 48), 0)],
)
def test_compute_feature_matrix_reads_the_kind_of_proposal(proposal, untyped_size, reassigned):
    atoms = build_copper()
    atoms.info["uflow_proposal"] = proposal
    (features,) = compute_feature_matrix(create_relaxed_pool([atoms]).candidates)
    assert features[FEATURE_NAMES.index("untyped_size")] == pytest.approx(untyped_size)
    assert features[FEATURE_NAMES.index("reassigned")] == reassigned


@pytest.mark.parametrize(("prior", "expected"), [(0.01, False), (1e-6, True)])
def test_is_negligible_compares_a_pending_candidate_with_the_unknown_structure(prior, expected):
    candidate = Candidate(build_copper(), RelaxationSettings(), symprec=0.01, prior=prior, origin="provided")
    assert ProbabilityScorer({}).is_negligible(candidate) == expected


@pytest.mark.parametrize(("count", "expected"), [(1, "a"), (2, "ac"), (3, "abc"), (9, "abcd")])
def test_select_results_includes_the_lowest_enthalpy(count, expected):
    assert ProbabilityScorer({}).select_results(list("abcd"), "c", count) == list(expected)
