"""The steps of `solve` on a `CandidatePool`: match every candidate, then relax and refine the best matches."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..crystal.symmetry.tolerances import SUPERGROUP_SYMPRECS, TIGHT_SYMPREC
from ..relaxation.settings import RelaxationSettings
from ..search.candidate import Candidate
from ..search.context import RelaxationContext
from ..search.pool import CandidatePool
from ..search.symmetrization import relax_in_higher_symmetry
from .scoring import PatternScorer

SUPERGROUP_ORIGIN = "supergroup"


@dataclass(frozen=True)
class SolveLoopConfig:
    """Thresholds of the refinement rounds. A window is a difference in log posterior from the best candidate."""

    refinement_window: float = 5.0
    result_window: float = 15.0
    max_candidates_per_round: int = 6
    coarse_fmax_ev_per_angstrom: float = 0.08  # sufficient for the intensities
    coarse_max_steps: int = 20


SOLVE_LOOP = SolveLoopConfig()


def create_coarse_settings(settings: RelaxationSettings) -> RelaxationSettings:
    """Return `settings` with a fixed cell, and loosened to the accuracy that intensities need."""
    fmax = max(SOLVE_LOOP.coarse_fmax_ev_per_angstrom, settings.fmax)
    return replace(settings, fixed_cell=True, fmax=fmax, max_steps=min(SOLVE_LOOP.coarse_max_steps, settings.max_steps))


class SolveLoop:
    """Moves the candidates of one pool through matching, refinement and convergence.

    The pattern determines each cell, so the potential relaxes only the atomic positions.
    """

    def __init__(self, scorer: PatternScorer, context: RelaxationContext) -> None:
        self.scorer, self.context, self.pool = scorer, context, CandidatePool(scorer)
        self._final_settings = replace(context.settings, fixed_cell=True)
        self._coarse_settings = create_coarse_settings(context.settings)
        self._attempted: set[Candidate] = set()

    def add_candidates(self, candidates: Iterable[Candidate]) -> None:
        """Add the `candidates` that have a valid geometry to the pool, each strained to its matched cell."""
        valid = [candidate for candidate in candidates if candidate.start_relaxation().failure is None]
        for candidate in valid:
            candidate.relaxation.reset(self._coarse_settings, self.scorer.match_candidate(candidate))
        self.pool.add(valid)

    def _relax_candidates(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Relax `candidates` until they finish, and return those that did not fail."""
        self.context.relax_candidates(candidates)
        return [candidate for candidate in candidates if candidate.is_evaluated]

    def _select_for_refinement(self) -> list[Candidate]:
        scores, matched = self.scorer.match_scores, self.scorer.rank_matched(self.pool)
        best_score = max((scores[candidate] for candidate in matched if candidate.failure is None), default=0)
        threshold = best_score - SOLVE_LOOP.refinement_window
        eligible = [candidate for candidate in matched if scores[candidate] > threshold]
        pending = [candidate for candidate in eligible if candidate not in self._attempted]
        return pending[: SOLVE_LOOP.max_candidates_per_round]

    def _derive_supergroup_candidates(self, candidates: Sequence[Candidate]) -> dict[Candidate, Candidate]:
        """Relax the more symmetric structures near `candidates`, since the data may not support a slight distortion.

        Returns:
            Each new candidate, with the candidate that it was derived from.
        """
        if self.context.keep_symmetry:
            return {}
        requests = [(candidate.relaxation, SUPERGROUP_SYMPRECS) for candidate in candidates]
        return {
            candidate.derive_candidate(state, SUPERGROUP_ORIGIN): candidate
            for candidate, states in zip(candidates, relax_in_higher_symmetry(requests, self.context), strict=True)
            for state in states
            if state.has_energy
        }

    def refine_best_matches(self) -> bool:
        """Coarsely relax and refine the best matches that were not attempted before. Return whether there were any."""
        selected = self._select_for_refinement()
        self._attempted.update(selected)
        relaxed = self._relax_candidates(selected)
        derived_from = self._derive_supergroup_candidates(relaxed)
        self.pool.add(derived_from)
        refined = self.scorer.rank_refined(self.pool)
        distinct = self.pool.merge_duplicates([*relaxed, *derived_from], representatives=refined, same_symmetry=True)
        for candidate in distinct:
            match = self.scorer.matches[derived_from.get(candidate, candidate)]
            self.scorer.refine_candidate(candidate, match.zero_shift)
        return bool(selected)

    def _converge_candidates(self, candidates: Sequence[Candidate]) -> None:
        """Relax `candidates` fully in their refined cells, and again in any higher symmetry that they reach."""
        for candidate in candidates:
            candidate.relaxation.reset(self._final_settings, self.scorer.refinements[candidate].deformation)
        relaxed = self._relax_candidates(candidates)
        requests = [(candidate.relaxation, [TIGHT_SYMPREC]) for candidate in relaxed]
        for candidate, states in zip(relaxed, relax_in_higher_symmetry(requests, self.context), strict=True):
            if states:
                candidate.set_relaxation(states[0])

    def converge_top_candidates(self, top: int) -> list[Candidate]:
        """Converge the best `top` refined candidates, and return the distinct ones, best first.

        If the first fails, the next ones are converged in its position, and further matches are refined if necessary.
        """
        ranked, converged = self.scorer.rank_refined(self.pool), set[Candidate]()
        while ranked or self.refine_best_matches():
            ranked = ranked or self.scorer.rank_refined(self.pool)
            scores = {candidate: self.scorer.compute_score(candidate, candidate.enthalpy) for candidate in ranked}
            threshold = max(scores.values(), default=-math.inf) - SOLVE_LOOP.result_window
            selected = [candidate for candidate in ranked[:top] if scores[candidate] > threshold]
            self._converge_candidates([candidate for candidate in selected if candidate not in converged])
            converged.update(selected)
            ranked = [candidate for candidate in ranked if candidate.is_evaluated]
            if selected and selected[0].is_evaluated:
                break
        results = [candidate for candidate in ranked if candidate in converged]
        return self.pool.merge_duplicates(results, same_symmetry=True)
