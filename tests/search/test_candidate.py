import math

import pytest
from ase.build import bulk

from ase_uflow.errors import FailureKind
from ase_uflow.search.candidate import CandidateStatus
from ase_uflow.search.context import DEFAULT_PRIOR
from tests.search.builders import build_copper, create_emt_context


def test_status_follows_the_relaxation():
    context = create_emt_context()
    (candidate,) = context.create_candidates([build_copper(scale=1.1)], "test")
    assert candidate.status is CandidateStatus.PENDING
    context.relax_candidates([candidate], 1)
    assert candidate.status is CandidateStatus.RELAXING
    initial_enthalpy = candidate.enthalpy
    context.relax_candidates([candidate])
    assert candidate.status is CandidateStatus.RELAXED
    assert candidate.enthalpy_decrease == pytest.approx(initial_enthalpy - candidate.enthalpy)


def test_status_reports_a_calculator_error():
    context = create_emt_context()
    (candidate,) = context.create_candidates([bulk("Fe")], "test")
    context.relax_candidates([candidate])
    assert candidate.status is CandidateStatus.FAILED
    assert candidate.failure.kind is FailureKind.CALCULATOR_ERROR
    assert candidate.enthalpy == math.inf


def test_properties_do_not_start_the_relaxation():
    (candidate,) = create_emt_context().create_candidates([bulk("Cu", cubic=True)], "test")
    assert candidate.prior == DEFAULT_PRIOR
    assert candidate.atom_count == 4
    assert candidate.step_cost == 4.5
    assert not candidate.is_nearly_converged
    with pytest.raises(RuntimeError, match="start_relaxation"):
        _ = candidate.relaxation
    assert not candidate.is_started


def test_start_relaxation_is_idempotent():
    (candidate,) = create_emt_context().create_candidates([bulk("Cu", cubic=True)], "test")
    assert candidate.start_relaxation() is candidate.start_relaxation()
    assert candidate.atom_count == 1
    assert candidate.operation_count == 48


def test_derive_candidate_does_not_count_as_a_sample():
    (parent,) = create_emt_context().create_candidates([build_copper(prior=0.3)], "test")
    derived = parent.derive_candidate(parent.start_relaxation(), "derived")
    assert derived.count == 0
    assert derived.origin == "derived"
    assert derived.prior == 0.3
