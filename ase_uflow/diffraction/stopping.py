"""The order in which `solve` queries its candidate sources, and the rule for stopping."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..search.candidate import Candidate
from ..search.sources import CandidateSource
from .acceptance import ACCEPTANCE, find_failed_criteria, has_enough_bragg_peaks
from .candidate_sources import RelaxedCellSource
from .loop import SolveLoop


@dataclass(frozen=True)
class SolveSchedule:
    """Feeds batches of candidates to `loop` until the best candidate is accepted.

    Attributes:
        loop: Holds the pool.
        generator_source: Queried first.
        relaxed_cell_source: Gives the lowest enthalpy. Queried if the generator's first batch has no excellent fit.
        fallback_sources: Queried in order, after the generator, while there is no good fit.
        distortion_source: Queried last, if there is no excellent fit.
    """

    loop: SolveLoop
    generator_source: CandidateSource
    relaxed_cell_source: RelaxedCellSource
    fallback_sources: Sequence[CandidateSource] = ()
    distortion_source: CandidateSource | None = None

    def find_failed_criteria(self, candidate: Candidate, min_fit: float) -> list[str]:
        """Return a message for each reason to reject the refined `candidate`, which needs a fit of `min_fit`."""
        scorer, lowest_enthalpy = self.loop.scorer, self.relaxed_cell_source.lowest_enthalpy
        return find_failed_criteria(
            scorer.pattern, scorer.refinements[candidate], candidate.relaxation, lowest_enthalpy, min_fit
        )

    def is_accepted(self, candidate: Candidate | None, min_fit: float) -> bool:
        """Return whether the refined `candidate` explains the pattern with a fit of at least `min_fit`."""
        return candidate is not None and not self.find_failed_criteria(candidate, min_fit)

    def get_best_candidate(self) -> Candidate | None:
        """Return the refined candidate of highest score, or None if there is none."""
        return next(iter(self.loop.scorer.rank_refined(self.loop.pool)), None)

    def _is_best_accepted(self, min_fit: float) -> bool:
        return self.is_accepted(self.get_best_candidate(), min_fit)

    def _process_batch(self, source: CandidateSource) -> bool:
        """Match the next batch of `source` and refine the best matches. Return False if `source` is exhausted."""
        candidates = source.propose_candidates(self.loop.pool)
        if candidates is None:
            return False
        self.loop.add_candidates(candidates)
        self.loop.refine_best_matches()
        return True

    def run_first_batch(self) -> None:
        """Process the generator's first batch, and estimate the lowest enthalpy. `run_search` continues from there."""
        self._process_batch(self.generator_source)
        self.relaxed_cell_source.start_relaxations(self.loop.pool)

    def run_search(self, explain_as_mixture: Callable[[Candidate], bool] = lambda _: False) -> None:
        """Query the sources in order, and call `explain_as_mixture` with the best candidate.

        If that returns True after the generator's batches, the slower sources are skipped.
        """
        if not self._search_generator():
            if (best := self.get_best_candidate()) is not None and explain_as_mixture(best):
                return
            self._search_fallbacks()
        if (best := self.get_best_candidate()) is not None:
            explain_as_mixture(best)

    def _search_generator(self) -> bool:
        """Query the generator and the relaxed cells. Return whether the search is finished.

        An excellent fit stops the search at any point. The generator stops after a further batch at a good fit, or at
        `solved_fit` if that batch did not change the best candidate. A pattern that has too few peaks to determine any
        structure gets only the first batch.
        """
        config = ACCEPTANCE
        if self.get_best_candidate() is None:  # otherwise the caller has run the first batch
            self.run_first_batch()
        if self._is_best_accepted(config.excellent_fit) or not has_enough_bragg_peaks(self.loop.scorer.pattern):
            return True
        self._process_batch(self.relaxed_cell_source)
        if self._is_best_accepted(config.excellent_fit):
            return True

        previous_best = self.get_best_candidate()
        while self._process_batch(self.generator_source):
            best = self.get_best_candidate()
            if self.is_accepted(best, config.solved_fit if best is previous_best else config.good_fit):
                break
            previous_best = best
        return False

    def _search_fallbacks(self) -> None:
        config = ACCEPTANCE
        for source in self.fallback_sources:
            while not self._is_best_accepted(config.good_fit) and self._process_batch(source):
                pass

        best = self.get_best_candidate()
        if self.distortion_source is not None and best is not None and not self.is_accepted(best, config.excellent_fit):
            self.loop.refine_best_matches()
            self._process_batch(self.distortion_source)
