"""Estimates where unfinished relaxations will end, and summarises that for the scheduler."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..relaxation.state import RelaxationState
from .candidate import Candidate
from .pool import CandidatePool, TopCandidates
from .scheduler import CandidateSummary


@dataclass(frozen=True)
class EstimateConfig:
    """The parameters of the final-enthalpy estimates.

    Attributes:
        optimistic_decrease_factor: Multiplies the predicted decrease in an optimistic estimate.
        recent_step_count: The steps over which the recent decrease per step is averaged.
        initial_margin_ev_per_atom: Subtracted from an optimistic estimate at step 0.
        margin_half_life_steps: The steps in which that margin halves.
        typical_decrease_ev_per_atom: The total decrease that is allowed beyond that of the lowest candidate.
        doubling_prior: The prior at which the allowed total decrease doubles.
        negligible_probability: The optimistic probability below which a result is left unconverged at the next limits.
        negligible_min_steps: The steps that such a result takes in any case.
        negligible_max_cost: Its limit on the steps times `Candidate.step_cost`. Small cells converge within it.
    """

    optimistic_decrease_factor: float = 2.5
    recent_step_count: int = 2
    initial_margin_ev_per_atom: float = 0.03
    margin_half_life_steps: float = 3.0
    typical_decrease_ev_per_atom: float = 0.2
    doubling_prior: float = 0.02
    negligible_probability: float = 0.002
    negligible_min_steps: int = 9
    negligible_max_cost: float = 150.0


ESTIMATES = EstimateConfig()


def estimate_expected_enthalpy(state: RelaxationState) -> float:
    """Return the minimum of the optimizer's quadratic model, in eV/atom."""
    return state.enthalpy - state.predicted_decrease


def estimate_optimistic_enthalpy(state: RelaxationState, config: EstimateConfig = ESTIMATES) -> float:
    """Return an enthalpy in eV/atom below which the relaxation is unlikely to end."""
    recent_decrease = state.enthalpy_history[-config.recent_step_count - 1 :][0] - state.enthalpy
    decrease = max(state.predicted_decrease, recent_decrease / config.recent_step_count)
    margin = config.initial_margin_ev_per_atom * 0.5 ** (state.step_count / config.margin_half_life_steps)
    return state.enthalpy - config.optimistic_decrease_factor * decrease - margin


def estimate_enthalpy_bound(candidate: Candidate, lowest: Candidate) -> float:
    """Return a lower bound in eV/atom on the estimates for `candidate`.

    A candidate with a small prior that starts much further from its minimum than `lowest` did rarely ends below it.
    """
    allowed_decrease = ESTIMATES.typical_decrease_ev_per_atom + max(lowest.enthalpy_decrease, 0)
    allowed_decrease *= 1 + candidate.prior / ESTIMATES.doubling_prior
    return min(candidate.enthalpy + candidate.enthalpy_decrease - allowed_decrease, candidate.enthalpy)


def _is_abandoned(candidate: Candidate, optimistic_score: float, pool: CandidatePool, first: Candidate) -> bool:
    """Return whether `candidate` has cost too much for one that can neither become probable nor overtake `first`."""
    step_count = candidate.relaxation.step_count
    if step_count < max(ESTIMATES.negligible_min_steps, ESTIMATES.negligible_max_cost / candidate.step_cost):
        return False
    if (probability := pool.compute_probabilities().get(candidate)) is None:
        return False
    score, first_score = (
        pool.scorer.compute_score(member, member.enthalpy - pool.lowest.enthalpy) for member in (candidate, first)
    )
    max_probability = ESTIMATES.negligible_probability * math.exp(min(score - optimistic_score, 0))
    return optimistic_score < first_score and probability < max_probability


def summarize_candidates(
    candidates: Sequence[Candidate], pool: CandidatePool, top: TopCandidates
) -> list[CandidateSummary]:
    """Return the scheduler's summary of each of the unfinished `candidates` of `pool`, given its current `top`."""
    scorer = pool.scorer
    min_excess = -scorer.max_gain_ev_per_atom
    lowest = pool.lowest if top.candidates else None
    summaries = []
    for candidate in candidates:
        is_listed = candidate in top.candidates
        if lowest is not None and candidate.is_evaluated:
            state, bound = candidate.relaxation, estimate_enthalpy_bound(candidate, lowest)
            expected_score, optimistic_score = (
                scorer.compute_score(candidate, max(max(enthalpy, bound) - lowest.enthalpy, min_excess))
                for enthalpy in (estimate_expected_enthalpy(state), estimate_optimistic_enthalpy(state))
            )
            # Until it is nearly converged, an excluded variant may still merge into a top candidate.
            is_excluded = candidate in top.excluded_variants and candidate.is_nearly_converged
            if candidate is not top.candidates[0] and _is_abandoned(
                candidate, optimistic_score, pool, top.candidates[0]
            ):
                is_listed, is_excluded = False, True
        else:
            expected_score = optimistic_score = scorer.compute_score(candidate, min_excess)
            is_excluded = scorer.is_negligible(candidate)
        summaries.append(
            CandidateSummary(
                candidate.status,
                expected_score,
                optimistic_score,
                scorer.compute_score_window(candidate),
                is_required=candidate is lowest or is_listed,
                is_excluded=is_excluded,
            )
        )
    return summaries
