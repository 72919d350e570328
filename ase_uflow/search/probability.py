"""`ProbabilityScorer`: orders candidates by the probability of being the observed structure.

The probability is the product of two terms. A softmax over the candidates' features gives the probability of each,
provided that the observed structure is among them. A logistic regression on the softmax-weighted mean of the features
gives the probability that it is among them. `ase-uflow-train calibrate` fits the coefficients of both.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from ..generation.proposal_kind import ProposalKind
from .candidate import Candidate
from .scoring import Scorer

# Checkpoints store coefficients under these names. "found" is the logistic intercept, and "found.<name>" a weight.
FEATURE_NAMES = (
    "log_prior",
    "enthalpy",
    "log_atoms",
    "log_symmetry",
    "relaxation",
    "metal_enthalpy",
    "untyped_size",  # without a structure type, the flow finds a label's structure less often the more orbits it has
    "reassigned",
)
# Used with a checkpoint that stores no coefficients.
DEFAULT_COEFFICIENTS = {
    "log_prior": 1.0,
    "enthalpy": -60.0,
    "log_atoms": -0.4,
    "log_symmetry": 0.4,
    "relaxation": -0.5,
    "metal_enthalpy": 30.0,  # added to "enthalpy", because the potentials order the lattices of metals poorly
    "found": 2.0,
    "found.log_prior": 0.7,
}
LOG_PRIOR_EPSILON = 1e-9


@dataclass(frozen=True)
class ProbabilityConfig:
    """The thresholds of `ProbabilityScorer`.

    Attributes:
        min_relative_probability: The fraction of the best candidate's probability, per unit of `step_cost`, below
            which a pending candidate is not relaxed.
        evaluated_threshold_factor: Multiplies `min_relative_probability` once a candidate has an energy.
        max_gain_ev_per_atom: See `Scorer`.
        unknown_features: The features of the hypothesis that no candidate is the observed structure. A pending
            candidate also competes with it, so a pool of improbable candidates is not relaxed in full.
    """

    min_relative_probability: float = 0.006
    evaluated_threshold_factor: float = 0.02
    max_gain_ev_per_atom: float = 0.005
    unknown_features: tuple[tuple[str, float], ...] = (
        ("log_prior", math.log(0.15)),
        ("log_atoms", math.log(20)),
        ("log_symmetry", math.log(4)),
    )


PROBABILITY = ProbabilityConfig()


def compute_log_prior(prior: float) -> float:
    """Return the logarithm of `prior`, offset so that it is finite at 0."""
    return math.log(prior + LOG_PRIOR_EPSILON)


def compute_features(candidate: Candidate, excess_enthalpy: float) -> list[float]:
    """Return the features in `FEATURE_NAMES` for `candidate` at `excess_enthalpy` eV/atom above the lowest."""
    is_untyped = candidate.proposal in (ProposalKind.LABEL, ProposalKind.UNCONDITIONED)
    return [
        compute_log_prior(candidate.prior),
        excess_enthalpy,
        math.log(candidate.atom_count),
        math.log(candidate.operation_count),
        math.sqrt(max(candidate.enthalpy_decrease, 0)),
        excess_enthalpy * candidate.is_metallic,
        is_untyped * math.log1p(candidate.atom_count / candidate.operation_count),
        float(candidate.proposal == ProposalKind.REASSIGNED_TYPE),
    ]


def compute_feature_matrix(candidates: Sequence[Candidate]) -> np.ndarray:
    """Return the features (n_candidates, n_features) of one or more evaluated `candidates`."""
    lowest_enthalpy = min(candidate.enthalpy for candidate in candidates)
    return np.array([compute_features(candidate, candidate.enthalpy - lowest_enthalpy) for candidate in candidates])


def compute_probabilities(
    features: np.ndarray, softmax_weights: np.ndarray, logistic_weights: np.ndarray
) -> np.ndarray:
    """Return the probabilities (n_candidates,) for `features` (n_candidates, n_features).

    `softmax_weights` has shape (n_features,). `logistic_weights` has shape (1 + n_features,), intercept first.
    """
    conditional = softmax(features @ softmax_weights)
    return conditional * expit(logistic_weights[0] + conditional @ features @ logistic_weights[1:])


class ProbabilityScorer(Scorer):
    """Scores a candidate by its softmax logit. Empty `coefficients` select `DEFAULT_COEFFICIENTS`."""

    order = "probability"
    low_score_reason = "too improbable"
    max_gain_ev_per_atom = PROBABILITY.max_gain_ev_per_atom

    def __init__(self, coefficients: Mapping[str, float]) -> None:
        coefficients = coefficients or DEFAULT_COEFFICIENTS
        self.softmax_weights = np.array([coefficients.get(name, 0) for name in FEATURE_NAMES])
        self.unknown_score = sum(coefficients.get(name, 0) * value for name, value in PROBABILITY.unknown_features)
        self.logistic_weights = np.array(
            [coefficients["found"], *(coefficients.get(f"found.{name}", 0) for name in FEATURE_NAMES)]
        )

    def compute_score(self, candidate: Candidate, excess_enthalpy: float) -> float:
        return float(self.softmax_weights @ compute_features(candidate, excess_enthalpy))

    def compute_score_window(self, candidate: Candidate) -> float:
        factor = PROBABILITY.evaluated_threshold_factor if candidate.is_evaluated else 1
        return -math.log(PROBABILITY.min_relative_probability * candidate.step_cost * factor)

    def is_negligible(self, candidate: Candidate) -> bool:
        return self.compute_score(candidate, 0) < self.unknown_score - self.compute_score_window(candidate)

    def compute_probabilities(self, candidates: Sequence[Candidate]) -> dict[Candidate, float]:
        if not candidates:
            return {}
        features = compute_feature_matrix(candidates)
        probabilities = compute_probabilities(features, self.softmax_weights, self.logistic_weights)
        return dict(zip(candidates, probabilities.tolist(), strict=True))

    def select_results(self, ranked: Sequence[Candidate], lowest: Candidate, count: int) -> list[Candidate]:
        """If `count` exceeds 1, always include `lowest`, in the last position if need be."""
        results = list(ranked[:count])
        if count > 1 and lowest not in results:
            return [*results[: count - 1], lowest]
        return results
