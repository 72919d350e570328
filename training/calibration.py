"""Fit the coefficients of `predict`'s probability to targets that the networks were not trained on."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, softmax

from ase_uflow.crystal.composition import parse_formula
from ase_uflow.search.probability import DEFAULT_COEFFICIENTS, FEATURE_NAMES, ProbabilityScorer, compute_probabilities

from .evaluation.config import Row


@dataclass(frozen=True)
class CalibrationConfig:
    """The parameters of the fit. Each coefficient has a normal prior centred on its default value."""

    fold_count: int = 5
    min_target_count: int = 10  # two for each fold
    outlier_probability: float = 0.003  # added to each likelihood, to bound the effect of a failure of the potential
    enthalpy_prior_std_atom_per_ev: float = 30.0
    relaxation_prior_std: float = 3.0
    # The two size features also decide which candidates are relaxed, and the logs hold only those. A free fit would
    # take that selection for a preference for large cells, so their softmax weights have narrow priors.
    log_atoms_prior_std: float = 0.15
    untyped_size_prior_std: float = 0.2
    untyped_size_prior_mean: float = -0.7
    intercept_prior_std: float = 3.0
    default_prior_std: float = 0.7
    coefficient_decimals: int = 4


CALIBRATION = CalibrationConfig()


def _get_prior_stds(**overrides: float) -> np.ndarray:
    """Return the prior standard deviation of each feature's coefficient (features,), with `overrides` by name."""
    stds = {
        "enthalpy": CALIBRATION.enthalpy_prior_std_atom_per_ev,
        "metal_enthalpy": CALIBRATION.enthalpy_prior_std_atom_per_ev,
        "relaxation": CALIBRATION.relaxation_prior_std,
        **overrides,
    }
    return np.array([stds.get(name, CALIBRATION.default_prior_std) for name in FEATURE_NAMES])


def _pad_rows(rows: Sequence[Row]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the features (targets, candidates, features), and masks of the real and of the matching candidates."""
    max_count = max(len(row["features"]) for row in rows)
    features = np.zeros((len(rows), max_count, len(FEATURE_NAMES)))
    is_present, is_match = np.zeros((2, len(rows), max_count), dtype=bool)
    for index, row in enumerate(rows):
        count = len(row["features"])
        features[index, :count] = row["features"]
        is_present[index, :count] = True
        is_match[index, :count] = [structure_match for structure_match, _ in row["matches"]]
    return features, is_present, is_match


def fit_coefficients(rows: Sequence[Row]) -> dict[str, float]:
    """Return the maximum a posteriori coefficients for `rows` of the "calibration" protocol.

    The softmax gives the probability of each candidate, given that one matches. The logistic regression on the
    softmax-weighted mean features gives the probability that one matches.
    """
    features, is_present, is_match = _pad_rows([row for row in rows if row.get("features")])
    has_match = is_match.any(axis=1)
    default = ProbabilityScorer(DEFAULT_COEFFICIENTS | {"untyped_size": CALIBRATION.untyped_size_prior_mean})
    softmax_stds = _get_prior_stds(
        log_atoms=CALIBRATION.log_atoms_prior_std, untyped_size=CALIBRATION.untyped_size_prior_std
    )

    def compute_conditional_probabilities(weights: np.ndarray) -> np.ndarray:
        return softmax(np.where(is_present, features @ weights, -np.inf), axis=1)

    def compute_softmax_loss(z_scores: np.ndarray) -> float:
        probabilities = compute_conditional_probabilities(default.softmax_weights + softmax_stds * z_scores)
        likelihoods = (probabilities * is_match).sum(axis=1)[has_match]
        return -np.log(likelihoods + CALIBRATION.outlier_probability).sum() + z_scores @ z_scores / 2

    z_scores = minimize(compute_softmax_loss, np.zeros(len(softmax_stds))).x
    softmax_weights = default.softmax_weights + softmax_stds * z_scores
    mean_features = (compute_conditional_probabilities(softmax_weights)[:, None] @ features)[:, 0]
    design_matrix = np.column_stack([np.ones(len(features)), mean_features])
    signs = 2 * has_match - 1
    logistic_stds = np.append(CALIBRATION.intercept_prior_std, _get_prior_stds())

    def compute_logistic_loss(z_scores: np.ndarray) -> float:
        logits = design_matrix @ (default.logistic_weights + logistic_stds * z_scores)
        return -log_expit(signs * logits).sum() + z_scores @ z_scores / 2

    z_scores = minimize(compute_logistic_loss, np.zeros(len(logistic_stds))).x
    logistic_weights = default.logistic_weights + logistic_stds * z_scores
    names = [*FEATURE_NAMES, "found", *(f"found.{name}" for name in FEATURE_NAMES)]
    return {
        name: round(float(value), CALIBRATION.coefficient_decimals)
        for name, value in zip(names, [*softmax_weights, *logistic_weights], strict=True)
    }


def _get_fold(row: Row) -> int:
    """Return a fold that depends only on the reduced formula, so that polymorphs are in the same fold."""
    return zlib.crc32(parse_formula(row["formula"]).reduced.name.encode()) % CALIBRATION.fold_count


def cross_validate_rows(rows: Sequence[Row], top: int) -> list[Row]:
    """Return each row with its `top` candidates, ranked by coefficients that were fitted to the other folds."""
    scorers = [
        ProbabilityScorer(fit_coefficients([row for row in rows if _get_fold(row) != fold]))
        for fold in range(CALIBRATION.fold_count)
    ]
    ranked_rows = []
    for row in rows:
        scorer, features = scorers[_get_fold(row)], np.array(row.get("features", []))
        probabilities = np.empty(0)
        if len(features):
            probabilities = compute_probabilities(features, scorer.softmax_weights, scorer.logistic_weights)
        top_indices = np.argsort(-probabilities, kind="stable")[:top]
        ranking = {
            "matches": [row["matches"][index] for index in top_indices],
            "probabilities": probabilities[top_indices].tolist(),
            "copies": [1] * len(top_indices),
        }
        ranked_rows.append(row | ranking)
    return ranked_rows
