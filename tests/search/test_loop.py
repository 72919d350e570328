import pytest

from ase_uflow.search.candidate import CandidateStatus
from ase_uflow.search.loop import SearchLoop
from ase_uflow.search.pool import CandidatePool
from ase_uflow.search.probability import ProbabilityScorer
from ase_uflow.search.scoring import EnthalpyScorer
from ase_uflow.search.sources import StructureSource
from tests.search.builders import build_copper, create_emt_context, get_spacegroups


def create_loop(structures, scorer, fmax=0.002, **arguments):
    context = create_emt_context(fmax)
    return SearchLoop(CandidatePool(scorer), [StructureSource(structures, context)], context, **arguments)


@pytest.mark.parametrize(
    ("relax_all", "expected_status"), [(False, CandidateStatus.PENDING), (True, CandidateStatus.RELAXED)]
)
def test_find_top_skips_an_improbable_candidate(relax_all, expected_status):
    structures = [build_copper(prior=0.9), build_copper("sc", prior=1e-8)]
    loop = create_loop(structures, ProbabilityScorer({}), relax_all=relax_all)
    (best,) = loop.find_top(1).candidates
    assert best.status is CandidateStatus.RELAXED
    assert loop.pool.candidates[1].status is expected_status


def test_find_top_abandons_a_high_enthalpy():
    loop = create_loop([build_copper(), build_copper("diamond", scale=1.1)], EnthalpyScorer())
    assert get_spacegroups(loop.find_top(1).candidates) == [225]
    assert loop.pool.candidates[1].status is CandidateStatus.RELAXING


def test_find_top_relaxes_the_proposals_of_a_source_that_reads_the_pool():
    loop = create_loop([build_copper("sc")], EnthalpyScorer())

    class MutationSource:
        origin = "mutation"

        def propose_candidates(self, pool):
            if not pool.evaluated or any(candidate.origin == self.origin for candidate in pool.candidates):
                return None
            return loop.context.create_candidates([build_copper(scale=1.2)], self.origin)

    loop.sources = [*loop.sources, MutationSource()]
    (best,) = loop.find_top(1).candidates
    assert best.origin == "mutation"
    assert best.status is CandidateStatus.RELAXED


def test_rank_candidates_reports_the_scorers_probabilities():
    structures = [build_copper("sc", prior=0.5), build_copper("bcc", prior=0.3), build_copper(prior=0.01)]
    loop = create_loop(structures, ProbabilityScorer({}))
    results = loop.rank_candidates(3).candidates
    expected = loop.pool.compute_probabilities()
    assert get_spacegroups(results) == [229, 225, 221]
    assert [candidate.probability for candidate in results] == [expected[candidate] for candidate in results]


def test_rank_candidates_includes_an_improbable_lowest_enthalpy():
    structures = [build_copper("sc", prior=0.5), build_copper("bcc", prior=0.3), build_copper(prior=0.01)]
    loop = create_loop(structures, ProbabilityScorer({"log_prior": 1.0, "found": 2.0}))
    assert get_spacegroups(loop.rank_candidates(2).candidates) == [221, 225]


def test_rank_candidates_accepts_an_empty_pool():
    assert create_loop([], EnthalpyScorer()).rank_candidates(5).candidates == []


def test_set_pressure_continues_from_the_relaxed_geometry():
    loop = create_loop([build_copper()], EnthalpyScorer())
    (candidate,) = loop.find_top().candidates
    volume = candidate.relaxation.atoms.cell.volume
    loop.set_pressure(20)
    assert candidate.status is CandidateStatus.RELAXING
    assert candidate.relaxation.atoms.cell.volume == volume
    loop.find_top()
    assert candidate.relaxation.atoms.cell.volume < 0.95 * volume


@pytest.mark.parametrize(
    ("scorer", "prior", "expected_status"),
    [
        (ProbabilityScorer({}), 1e-8, CandidateStatus.RELAXING),
        (ProbabilityScorer({"log_prior": 1.0, "found": 2.0}), 0.3, CandidateStatus.RELAXED),
        (EnthalpyScorer(), 1e-8, CandidateStatus.RELAXED),
    ],
    ids=["negligible", "probable", "by enthalpy"],
)
def test_rank_candidates_limits_the_cost_of_a_negligible_result(scorer, prior, expected_status):
    vacancy = build_copper(prior=prior).repeat((2, 3, 3))[1:]
    vacancy.rattle(0.2)
    first, second = create_loop([build_copper(prior=0.6), vacancy], scorer, fmax=1e-5).rank_candidates(10).candidates
    assert first.status is CandidateStatus.RELAXED
    assert second.status is expected_status
