"""`CandidatePool`: holds candidates, merges their duplicates and returns the best."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..crystal.similarity import SIMILARITY
from .candidate import Candidate
from .duplicates import merge_duplicates
from .scoring import Scorer


class TopCandidates(NamedTuple):
    """The best candidates of a pool.

    Attributes:
        candidates: The candidates, best first.
        excluded_variants: Maps each excluded polytype or tied ordering to the member of `candidates` that it resembles.
    """

    candidates: list[Candidate]
    excluded_variants: dict[Candidate, Candidate]


def _get_size_key(candidate: Candidate) -> tuple[int, int]:
    """Return a sort key that prefers fewer atoms, and then more symmetry operations."""
    return candidate.atom_count, -candidate.operation_count


class CandidatePool:
    """The candidates of one task. Only `add`, `remove`, `merge_duplicates` and `freeze_ranks` change it or its members.

    Attributes:
        scorer: Defines the order of the candidates.
        max_polytypes: The number of polytypes of one layer after which `get_top` admits only those with fewer
            atoms. None sets no limit.
        candidates: All candidates that have not been merged, in insertion order.
        ranked: The candidates whose ranks are final, best first.
    """

    def __init__(self, scorer: Scorer, *, max_polytypes: int | None = None) -> None:
        self.scorer = scorer
        self.max_polytypes = max_polytypes
        self.candidates: list[Candidate] = []
        self.ranked: list[Candidate] = []

    def add(self, candidates: Iterable[Candidate]) -> None:
        """Append `candidates`, without looking for duplicates."""
        self.candidates.extend(candidates)

    def remove(self, candidates: Iterable[Candidate]) -> None:
        """Drop `candidates`, which must have no final rank."""
        removed = set(candidates)
        self.candidates = [candidate for candidate in self.candidates if candidate not in removed]

    def merge_duplicates(
        self,
        candidates: Iterable[Candidate] | None = None,
        *,
        representatives: Iterable[Candidate] = (),
        same_symmetry: bool = False,
    ) -> list[Candidate]:
        """Merge each duplicate into its representative and remove it from the pool.

        Args:
            candidates: Evaluated members of the pool, with the preferred representatives first. By default, all
                nearly converged candidates without a final rank, lowest enthalpy first.
            representatives: Members that are known to be distinct, in addition to `ranked`.
            same_symmetry: Whether duplicates must also have equal atom and operation counts.

        Returns:
            The members of `candidates` that remain.
        """

        def is_duplicate(representative: Candidate, candidate: Candidate) -> bool:
            if same_symmetry and _get_size_key(representative) != _get_size_key(candidate):
                return False
            return representative.fingerprint.is_duplicate_of(candidate.fingerprint)

        def get_enthalpy(candidate: Candidate) -> float:
            return candidate.enthalpy

        if candidates is None:
            unranked = (candidate for candidate in self.candidates if candidate not in self.ranked)
            candidates = sorted(
                (candidate for candidate in unranked if candidate.is_nearly_converged), key=get_enthalpy
            )
        representatives = [*sorted(self.ranked, key=get_enthalpy), *representatives]
        return merge_duplicates(candidates, is_duplicate, self._merge_pair, representatives=representatives).distinct

    def _merge_pair(self, representative: Candidate, duplicate: Candidate) -> None:
        """Merge `duplicate` into `representative`. If the latter's rank is final, only its `count` changes."""
        if representative not in self.ranked:
            decrease = min(representative.enthalpy_decrease, duplicate.enthalpy_decrease)
            is_degenerate = duplicate.enthalpy - representative.enthalpy < SIMILARITY.degenerate_enthalpy_ev_per_atom
            # The smaller or more symmetric of two degenerate cells is also the cheaper one to relax.
            if is_degenerate and _get_size_key(duplicate) < _get_size_key(representative):
                representative.set_relaxation(duplicate.relaxation)
                representative.is_symmetrized = duplicate.is_symmetrized
            representative.previous_enthalpy_decrease += decrease - representative.enthalpy_decrease
            if duplicate.prior > representative.prior:
                representative.proposal = duplicate.proposal
            representative.prior += duplicate.prior
            if representative.unstable is None:
                representative.unstable = duplicate.unstable
            representative.distortion_of = representative.distortion_of or duplicate.distortion_of
        representative.count += duplicate.count
        duplicate.is_merged = True
        self.candidates.remove(duplicate)

    def freeze_ranks(self, candidates: Iterable[Candidate]) -> None:
        """Append those of `candidates` that have no final rank to `ranked`, and store their probabilities.

        Each probability is capped by that of the preceding rank, which may stem from an earlier state of the pool.
        """
        probabilities = self.compute_probabilities()
        for candidate in candidates:
            if candidate in self.ranked:
                continue
            if candidate in probabilities:
                caps = [previous.probability for previous in self.ranked[-1:] if previous.probability is not None]
                candidate.probability = min([probabilities[candidate], *caps])
            self.ranked.append(candidate)

    @property
    def evaluated(self) -> list[Candidate]:
        """The candidates that have an energy and have not failed."""
        return [candidate for candidate in self.candidates if candidate.is_evaluated]

    @property
    def lowest(self) -> Candidate:
        """The evaluated candidate of lowest enthalpy. Raises `ValueError` if none is evaluated."""
        return min(self.evaluated, key=lambda candidate: candidate.enthalpy)

    def compute_probabilities(self) -> dict[Candidate, float]:
        """Return the probability of each evaluated candidate, or `{}` if the scorer defines none."""
        return self.scorer.compute_probabilities(self.evaluated)

    def sort_by_score(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Return `candidates` with the highest score first. One without an energy is scored at an excess of 0."""
        lowest_enthalpy = min((candidate.enthalpy for candidate in self.evaluated), default=0.0)

        def get_sort_key(candidate: Candidate) -> float:
            excess_enthalpy = candidate.enthalpy - lowest_enthalpy if candidate.is_evaluated else 0.0
            return -self.scorer.compute_score(candidate, excess_enthalpy)

        return sorted(candidates, key=get_sort_key)

    def get_top(self, count: int, candidates: Iterable[Candidate] | None = None) -> TopCandidates:
        """Return the first `count` of `ranked` followed by the best of `candidates` (by default, all evaluated)."""
        top = TopCandidates(self.ranked[:count], {})
        candidates = self.evaluated if candidates is None else candidates
        for candidate in self.sort_by_score(candidate for candidate in candidates if candidate not in self.ranked):
            if len(top.candidates) >= count:
                break
            tie = next((other for other in top.candidates if candidate.is_tied_ordering_with(other)), None)
            if variant := tie or self._find_excluding_polytype(candidate, top.candidates):
                top.excluded_variants[candidate] = variant
            else:
                top.candidates.append(candidate)
        return top

    def _find_excluding_polytype(self, candidate: Candidate, selected: Sequence[Candidate]) -> Candidate | None:
        """Return the best polytype of `candidate` in `selected` if `max_polytypes` excludes `candidate`."""
        if self.max_polytypes is None:
            return None
        polytypes = [
            other
            for other in selected
            if other.is_nearly_converged and other.fingerprint.is_polytype_of(candidate.fingerprint)
        ]
        if len(polytypes) < self.max_polytypes or all(candidate.atom_count < other.atom_count for other in polytypes):
            return None
        return polytypes[0]
