import pytest

from ase_uflow.search.rattle import RattleTest
from ase_uflow.search.stability import DistortionSource, StabilityResult
from tests.search.builders import build_copper, create_emt_context, create_relaxed_pool


class RecordingTest:
    """A stability test that reports every state as unstable, without a distortion."""

    def __init__(self):
        self.states = []

    def assess_states(self, states):
        self.states += states
        return [StabilityResult(is_unstable=True) for _ in states]


def test_rattle_test_distinguishes_a_saddle_point_from_a_minimum():
    states = [
        candidate.relaxation for candidate in create_relaxed_pool([build_copper(), build_copper("sc")]).candidates
    ]
    minimum, saddle_point = RattleTest(create_emt_context()).assess_states(states)
    assert minimum == StabilityResult(is_unstable=False)
    assert saddle_point.is_unstable
    assert saddle_point.distortions[0].enthalpy < states[1].enthalpy


def test_distortion_source_derives_a_candidate_from_an_unstable_parent():
    pool = create_relaxed_pool([build_copper("sc", prior=0.2)])
    (distortion,) = DistortionSource(RattleTest(create_emt_context()), 5).propose_candidates(pool)
    assert pool.candidates[0].unstable is True
    assert distortion.unstable is False
    assert distortion.origin == "distortion"
    assert distortion.distortion_of == "Pm-3m"
    assert distortion.prior == pytest.approx(0.01)
    assert distortion.count == 0


def test_distortion_source_tests_only_likely_candidates_once():
    pool, test = create_relaxed_pool([build_copper(lattice) for lattice in ("sc", "bcc", "fcc")]), RecordingTest()
    source = DistortionSource(test, 5)
    assert source.propose_candidates(pool) == []
    assert source.propose_candidates(pool) is None
    assert [candidate.unstable for candidate in pool.candidates] == [None, True, True]
    assert len(test.states) == 2
