"""`SearchLoop`: alternates between relaxing the best candidates of a pool and asking its sources for more."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ..relaxation.collapse import evaluate_unless_collapsed
from .candidate import Candidate
from .context import RelaxationContext
from .estimates import summarize_candidates
from .pool import CandidatePool, TopCandidates
from .scheduler import get_round_step_count, select_active_candidates
from .sources import CandidateSource
from .symmetrization import symmetrize_candidates

# Ranks are made final this many at a time, so that a larger `top` never changes the earlier ranks.
RANK_BLOCK_SIZE = 5


class SearchLoop:
    """Spends relaxation steps only on the candidates that can still enter the top.

    Args:
        pool: The pool, with its scorer.
        sources: Asked for candidates, in this order, whenever the top has converged.
        context: Runs the relaxations.
        relax_all: Whether to finish every relaxation. A ranker implies it, because the relaxer's energies then do
            not determine the order.
    """

    def __init__(
        self,
        pool: CandidatePool,
        sources: Sequence[CandidateSource],
        context: RelaxationContext,
        *,
        relax_all: bool = False,
    ) -> None:
        self.pool = pool
        self.sources = sources
        self.context = context
        self.relax_all = relax_all or context.ranker is not None
        self._round_counts: Counter[Candidate] = Counter()

    def poll_sources(self) -> bool:
        """Add one batch from each source to the pool. Return False if no source had anything to attempt."""
        has_batch = False
        for source in self.sources:
            if (batch := source.propose_candidates(self.pool)) is not None:
                self.pool.add(batch)
                has_batch = True
        return has_batch

    def converge_top(self, top_count: int) -> TopCandidates:
        """Relax until the best `top_count` candidates are finished and symmetrized, and no other can join them.

        An expensive candidate of negligible probability may remain unfinished, unless it is first or lowest.
        """
        pool = self.pool
        while True:
            pool.merge_duplicates()
            top = pool.get_top(top_count)
            if active := self._select_active(top, top_count):
                step_count = get_round_step_count(self._round_counts[candidate] for candidate in active)
                self._round_counts.update(active)
                self.context.relax_candidates(active, step_count)
            elif not top.candidates or not self._symmetrize_new([*top.candidates, pool.lowest]):
                return top

    def find_top(self, top_count: int = RANK_BLOCK_SIZE) -> TopCandidates:
        """Alternate `converge_top` and `poll_sources` until the sources are exhausted. Energies are the relaxer's."""
        top = self.converge_top(top_count)
        while self.poll_sources():
            top = self.converge_top(top_count)
        return top

    def run_search(self) -> None:
        """Run `find_top`, and then replace the energies with the ranker's if there is one."""
        self.find_top()
        if (ranker := self.context.ranker) is not None:
            self._symmetrize_new(self.pool.evaluated)
            for candidate in self.pool.evaluated:
                state = candidate.relaxation
                evaluation = evaluate_unless_collapsed(ranker, state.configuration, state.settings.pressure_gpa)
                candidate.set_relaxation(state.copy_with_evaluation(evaluation))

    def rank_candidates(self, top_count: int) -> TopCandidates:
        """Call `run_search`, make the ranks final, and return at most `top_count` results. Call it once per pool."""
        self.run_search()
        pool, top = self.pool, TopCandidates([], {})
        for rank_count in range(RANK_BLOCK_SIZE, top_count + RANK_BLOCK_SIZE, RANK_BLOCK_SIZE):
            top = self.converge_top(rank_count)
            pool.freeze_ranks(top.candidates)
            if len(top.candidates) < rank_count:
                break
        if not pool.ranked:
            return top
        results = pool.scorer.select_results(pool.ranked, pool.lowest, top_count)
        pool.freeze_ranks(results)
        return TopCandidates(results, top.excluded_variants)

    def set_pressure(self, pressure_gpa: float) -> None:
        """Continue every candidate from its current geometry at `pressure_gpa`."""
        self._round_counts.clear()
        for candidate in self.pool.candidates:
            candidate.set_relaxation(candidate.start_relaxation().copy_at_pressure(pressure_gpa))
            candidate.settings = candidate.relaxation.settings
            candidate.is_symmetrized = False

    def _select_active(self, top: TopCandidates, top_count: int) -> list[Candidate]:
        """Return the candidates that take steps in the next round."""
        pool = self.pool
        unfinished = [
            candidate for candidate in pool.candidates if not (candidate.is_finished or candidate in pool.ranked)
        ]
        if self.relax_all or not unfinished:
            return unfinished
        lowest_enthalpy = pool.lowest.enthalpy if top.candidates else 0.0
        top_scores = [
            pool.scorer.compute_score(candidate, candidate.enthalpy - lowest_enthalpy) for candidate in top.candidates
        ]
        indices = select_active_candidates(summarize_candidates(unfinished, pool, top), top_scores, top_count)
        return [unfinished[index] for index in indices]

    def _symmetrize_new(self, candidates: Iterable[Candidate]) -> bool:
        """Symmetrize the finished `candidates` that are not yet symmetrized. Return whether there were any."""
        pending = [candidate for candidate in candidates if candidate.is_finished and not candidate.is_symmetrized]
        symmetrize_candidates(pending, self.context)
        return bool(pending)
