"""Selects the candidates to relax next. The functions are pure, and read only numbers."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .candidate import CandidateStatus

# The evaluations per candidate in successive rounds. The last value repeats.
ROUND_STEP_COUNTS = (1, 2, 3, 4, 6, 8, 12, 20)


class CandidateSummary(NamedTuple):
    """What the scheduler knows about a candidate.

    Attributes:
        status: Only `PENDING` and `RELAXING` candidates can be selected.
        expected_score: The score at the predicted final enthalpy.
        optimistic_score: The score at an optimistic final enthalpy.
        score_window: How far `expected_score` may lie below the best score for the candidate to be selected.
        is_required: Whether the candidate is in the current top or has the lowest enthalpy.
        is_excluded: Whether the candidate is selected only if it is required or needed to fill the top.
    """

    status: CandidateStatus
    expected_score: float
    optimistic_score: float
    score_window: float = math.inf
    is_required: bool = False
    is_excluded: bool = False


def _select_pending(summaries: dict[int, CandidateSummary], vacancy_count: int) -> list[int]:
    """Return the indices of up to `vacancy_count` pending candidates, preferring high scores and low costs."""
    pending = [index for index, summary in summaries.items() if summary.status is CandidateStatus.PENDING]
    pending.sort(key=lambda index: -summaries[index].optimistic_score - summaries[index].score_window)
    return pending[:vacancy_count]


def select_active_candidates(
    summaries: Sequence[CandidateSummary], top_scores: Sequence[float], top_count: int
) -> list[int]:
    """Return the indices into `summaries` of the candidates that take steps in the next round.

    An unfinished candidate is selected if it is required, is needed to fill the top, could take the first rank at its
    optimistic score, or could enter the top at an expected score within its window of the best. The best score
    includes expected scores, so other candidates wait while a promising one is still relaxing.

    Args:
        summaries: One summary per candidate.
        top_scores: The current scores of the top candidates, in rank order.
        top_count: The number of ranks to fill.
    """
    unfinished = {
        index: summary
        for index, summary in enumerate(summaries)
        if summary.status in (CandidateStatus.PENDING, CandidateStatus.RELAXING)
    }
    pending_indices = _select_pending(unfinished, max(top_count - len(top_scores), 0))
    if not top_scores:
        # Unbounded scores give no basis for choosing among the candidates.
        is_unbounded = any(summary.optimistic_score == math.inf for summary in unfinished.values())
        return list(unfinished) if is_unbounded else pending_indices

    expected_scores = [summary.expected_score for summary in unfinished.values() if not summary.is_excluded]
    best_score = max([*top_scores, *expected_scores])
    last_score = top_scores[-1] if len(top_scores) >= top_count else -math.inf

    def is_competitive(summary: CandidateSummary) -> bool:
        if summary.is_excluded:
            return False
        if summary.status is CandidateStatus.RELAXING and summary.optimistic_score > best_score:
            return True
        is_within_window = (
            summary.score_window == math.inf or summary.expected_score >= best_score - summary.score_window
        )
        return is_within_window and summary.expected_score >= last_score

    return [
        index
        for index, summary in unfinished.items()
        if summary.is_required or index in pending_indices or is_competitive(summary)
    ]


def get_round_step_count(completed_round_counts: Iterable[int]) -> int:
    """Return the evaluations per candidate in the next round, given the rounds that each active one has completed."""
    return ROUND_STEP_COUNTS[min(*completed_round_counts, len(ROUND_STEP_COUNTS) - 1)]
