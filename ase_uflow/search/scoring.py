"""The `Scorer` protocol, and the scorer that orders by enthalpy."""

import math
from collections.abc import Sequence
from typing import Protocol

from .candidate import Candidate


class Scorer(Protocol):
    """Defines the order of a pool. A subclass must provide `order` and `compute_score`; the rest has defaults.

    Attributes:
        order: The value of `info["order"]` in the results.
        low_score_reason: The words for a candidate whose score was too low to finish its relaxation.
        max_gain_ev_per_atom: How far below the lowest enthalpy an unfinished candidate is assumed able to end.
    """

    order: str
    low_score_reason: str = "score too low"
    max_gain_ev_per_atom: float = math.inf

    def compute_score(self, candidate: Candidate, excess_enthalpy: float) -> float:
        """Return the score of `candidate` at `excess_enthalpy` eV/atom above the lowest. Higher is better."""
        ...

    def compute_score_window(self, candidate: Candidate) -> float:
        """Return how far below the best score `candidate` is still worth the cost of its relaxation."""
        return math.inf

    def is_negligible(self, candidate: Candidate) -> bool:
        """Return whether the pending `candidate` is not worth relaxing, however poor the others are."""
        return False

    def compute_probabilities(self, candidates: Sequence[Candidate]) -> dict[Candidate, float]:
        """Return the probability of each of the evaluated `candidates`, or `{}` if the scorer defines none."""
        return {}

    def select_results(self, ranked: Sequence[Candidate], lowest: Candidate, count: int) -> list[Candidate]:
        """Return at most `count` results from the `ranked` candidates and the one of `lowest` enthalpy."""
        return list(ranked[:count])


class EnthalpyScorer(Scorer):
    """Orders candidates by enthalpy, lowest first."""

    order = "enthalpy"
    low_score_reason = "too high"

    def compute_score(self, candidate: Candidate, excess_enthalpy: float) -> float:
        return -excess_enthalpy

    def select_results(self, ranked: Sequence[Candidate], lowest: Candidate, count: int) -> list[Candidate]:
        """Sort again, because a later block of ranks may hold a lower enthalpy than an earlier one."""
        return sorted(ranked, key=lambda candidate: candidate.enthalpy)[:count]
