import pytest
from ase.build import bulk

from ase_uflow.search.candidate import CandidateStatus
from ase_uflow.search.probability import ProbabilityScorer
from tests.search.builders import build_copper, build_stacking, create_emt_context, create_relaxed_pool, get_spacegroups


def test_merge_duplicates_sums_priors_and_counts():
    pool = create_relaxed_pool([build_copper(prior=0.1), build_copper("sc"), build_copper(prior=0.2, scale=0.95)])
    candidates = list(pool.candidates)
    distinct = pool.merge_duplicates()
    assert get_spacegroups(distinct) == [225, 221]
    assert distinct[0].prior == pytest.approx(0.3)
    assert distinct[0].count == 2
    (merged,) = set(candidates) - set(pool.candidates)
    assert merged.status is CandidateStatus.MERGED


def test_merge_duplicates_leaves_the_prior_of_a_final_rank():
    context, pool = create_emt_context(), create_relaxed_pool([build_copper(prior=0.1)])
    pool.freeze_ranks(pool.candidates)
    pool.add(context.create_candidates([build_copper(prior=0.5, scale=0.95)], "later"))
    context.relax_candidates(pool.candidates[1:])
    pool.merge_duplicates()
    assert pool.candidates == pool.ranked
    assert pool.ranked[0].prior == 0.1
    assert pool.ranked[0].count == 2


@pytest.mark.parametrize(("same_symmetry", "expected_counts"), [(False, [48]), (True, [16, 48])])
def test_merge_duplicates_keeps_the_higher_symmetry_or_both(same_symmetry, expected_counts):
    tetragonal = bulk("Cu", "bct", a=2.45, c=3.8)
    pool = create_relaxed_pool([tetragonal, build_copper()])
    first, second = pool.candidates
    pool.merge_duplicates([second], representatives=[first], same_symmetry=same_symmetry)
    assert [candidate.operation_count for candidate in pool.candidates] == expected_counts
    assert pool.candidates[0] is first


def test_get_top_orders_by_score_without_changing_the_pool():
    pool = create_relaxed_pool([build_copper("sc"), build_copper(), build_copper("bcc"), build_copper()])
    candidates = list(pool.candidates)
    assert get_spacegroups(pool.get_top(3).candidates) == [225, 225, 229]
    assert pool.candidates == candidates
    assert [candidate.count for candidate in candidates] == [1, 1, 1, 1]
    assert pool.ranked == []


def test_get_top_starts_with_the_final_ranks():
    pool = create_relaxed_pool([build_copper("sc"), build_copper()])
    pool.freeze_ranks(pool.candidates[:1])
    assert get_spacegroups(pool.get_top(5).candidates) == [221, 225]
    assert get_spacegroups(pool.get_top(1).candidates) == [221]


def test_get_top_limits_polytypes_but_admits_a_smaller_cell():
    structures = [build_stacking(sequence) for sequence in ("ABCACB", "ABCABACB", "ABAC")]
    for atoms, prior in zip(structures, (0.5, 0.1, 1e-4), strict=True):
        atoms.info["uflow_prior"] = prior
    pool = create_relaxed_pool(structures, ProbabilityScorer({}), max_polytypes=1)
    best, larger, smaller = pool.candidates
    top = pool.get_top(5)
    assert top.candidates == [best, smaller]
    assert top.excluded_variants == {larger: best}


@pytest.mark.parametrize(("proposal", "expected_count"), [("ordering", 2), ("known_type", 3)])
def test_get_top_lists_one_of_several_tied_orderings(proposal, expected_count):
    structures = [build_stacking("ABC"), build_stacking("ABCACB"), build_copper("sc")]
    for atoms in structures:
        atoms.info["uflow_proposal"] = proposal
    assert len(create_relaxed_pool(structures).get_top(5).candidates) == expected_count


def test_freeze_ranks_caps_probability_at_the_preceding_rank():
    pool = create_relaxed_pool([build_copper("bcc", prior=0.01), build_copper(prior=0.5)], ProbabilityScorer({}))
    unlikely, likely = pool.candidates
    probabilities = pool.compute_probabilities()
    pool.freeze_ranks([unlikely, likely])
    assert probabilities[likely] > probabilities[unlikely]
    assert likely.probability == unlikely.probability == probabilities[unlikely]
