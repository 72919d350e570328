import math

import pytest

from ase_uflow.search.candidate import CandidateStatus
from ase_uflow.search.scheduler import CandidateSummary, get_round_step_count, select_active_candidates


def summarize_pending(score, window=math.inf):
    return CandidateSummary(CandidateStatus.PENDING, score, score, window)


def summarize_relaxing(expected, optimistic=None, window=math.inf, **flags):
    optimistic = expected if optimistic is None else optimistic
    return CandidateSummary(CandidateStatus.RELAXING, expected, optimistic, window, **flags)


def test_select_active_candidates_accepts_no_candidates():
    assert select_active_candidates([], [], 5) == []


def test_select_active_candidates_starts_with_the_best_pending():
    summaries = [summarize_pending(score, window=1) for score in (-3, -1, -2)]
    assert select_active_candidates(summaries, [], 2) == [1, 2]


def test_select_active_candidates_starts_with_the_cheaper_of_equal_scores():
    assert select_active_candidates([summarize_pending(0, window=1), summarize_pending(0, window=2)], [], 1) == [1]


@pytest.mark.parametrize("top_scores", [[], [0.0]], ids=["empty top", "full top"])
def test_select_active_candidates_starts_all_with_unbounded_scores(top_scores):
    assert select_active_candidates([summarize_pending(math.inf)] * 3, top_scores, 1) == [0, 1, 2]


@pytest.mark.parametrize("status", [CandidateStatus.RELAXED, CandidateStatus.FAILED, CandidateStatus.MERGED])
def test_select_active_candidates_skips_finished(status):
    assert select_active_candidates([CandidateSummary(status, 9, 9, is_required=True)], [0], 5) == []


def test_select_active_candidates_fills_vacancies_from_outside_the_window():
    summaries = [summarize_pending(score, window=1) for score in (-30, -10, -20)]
    assert select_active_candidates(summaries, [0], 3) == [1, 2]


def test_select_active_candidates_continues_required_at_any_score():
    summaries = [summarize_relaxing(-50, window=1), summarize_relaxing(-50, window=1, is_required=True)]
    assert select_active_candidates(summaries, [0], 1) == [1]


@pytest.mark.parametrize(("optimistic", "expected_indices"), [(0.1, [0]), (-0.1, [])])
def test_select_active_candidates_is_optimistic_only_for_the_first_rank(optimistic, expected_indices):
    assert select_active_candidates([summarize_relaxing(-5, optimistic)], [0, -1], 2) == expected_indices


@pytest.mark.parametrize(
    ("score", "window", "expected_indices"),
    [(-2, 3, [0]), (-2, 1, []), (-5, 9, []), (-4, 4, [0])],
    ids=["inside", "outside the window", "below the last rank", "on both limits"],
)
def test_select_active_candidates_applies_the_window_and_the_last_score(score, window, expected_indices):
    assert select_active_candidates([summarize_relaxing(score, window=window)], [0, -4], 2) == expected_indices


def test_select_active_candidates_ignores_the_last_score_of_an_incomplete_top():
    assert select_active_candidates([summarize_relaxing(-5)], [0, -4], 3) == [0]


def test_select_active_candidates_defers_others_while_a_better_one_relaxes():
    deferred = summarize_pending(-1, window=2)
    assert select_active_candidates([deferred], [0, -4], 2) == [0]
    assert select_active_candidates([deferred, summarize_relaxing(5)], [0, -4], 2) == [1]


def test_select_active_candidates_ignores_excluded():
    summaries = [summarize_pending(-1, window=2), summarize_relaxing(5, is_excluded=True)]
    assert select_active_candidates(summaries, [0, -4], 2) == [0]


@pytest.mark.parametrize(("round_counts", "expected"), [([0], 1), ([5, 2], 3), ([7], 20), ([99, 50], 20)])
def test_get_round_step_count_follows_the_newest_candidate(round_counts, expected):
    assert get_round_step_count(round_counts) == expected
