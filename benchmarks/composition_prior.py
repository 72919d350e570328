"""Fit the coefficients of `generation.compositions`, and measure the ranks that they give to observed compounds.

Each structure of `systems` gives one chemical system. Its positive examples are the formulas of `observed` within it.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from ase_uflow import UFlowGenerator
from ase_uflow.crystal.composition import Composition, parse_formula
from ase_uflow.generation import compositions as prior

NEGATIVES_PER_SUBSYSTEM = 300  # sampled, and weighted to represent all
RIDGE_WEIGHT = 0.05
REPORTED_RANKS = (30, 100, 300, 1000)


def read_formulas(path: Path) -> list[Composition]:
    """Return the reduced formula on each line of `path`."""
    return [parse_formula(line).reduced for line in path.read_text().split()]


def fit_logistic_regression(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    """Return the coefficients, rounded to three decimals."""

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ coefficients
        loss = weights @ (np.logaddexp(0, logits) - labels * logits) + RIDGE_WEIGHT * coefficients @ coefficients
        return loss, (weights * (expit(logits) - labels)) @ features + 2 * RIDGE_WEIGHT * coefficients

    return tuple(minimize(compute_loss, np.zeros(features.shape[1]), jac=True, method="BFGS").x.round(3).tolist())


def fit_formula_coefficients(
    systems: list[Composition], observed: set[Composition], generator: UFlowGenerator
) -> tuple[float, ...]:
    """Fit the first regression to all enumerated formulas of `systems`."""
    rng, seen_subsets, batches = np.random.default_rng(0), set(), []
    observed_counts: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
    for composition in observed:
        numbers, counts = zip(*composition.key, strict=True)
        observed_counts.setdefault(numbers, []).append(counts)
    for system in systems:
        for subset, counts, features in prior.iter_formula_features(system.counts, generator.model.scorer):
            if subset not in seen_subsets:
                seen_subsets.add(subset)
                positives = np.array(observed_counts.get(subset, [])).reshape(-1, len(subset))
                labels = (counts[:, None] == positives).all(axis=2).any(axis=1)
                scores = features[:, 1] + 4 * features[:, 6]  # samples common and balanced formulas more often
                rates = np.exp(scores / 2) * NEGATIVES_PER_SUBSYSTEM / np.exp(scores / 2).sum()
                rates = np.where(labels, 1, np.minimum(rates, 1))
                is_sampled = rng.random(len(rates)) < rates
                batches.append((features[is_sampled], labels[is_sampled], 1 / rates[is_sampled]))
    return fit_logistic_regression(*map(np.concatenate, zip(*batches, strict=True)))


def fit_type_coefficients(
    systems: list[Composition], observed: set[Composition], generator: UFlowGenerator
) -> tuple[float, ...]:
    """Fit the second regression to the shortlists of `systems`."""
    scorer, features_by_formula = generator.model.scorer, {}
    for system in systems:
        shortlist = prior.shortlist_compositions(system.counts, scorer, prior.COMPOSITION_PRIOR.shortlist_size)
        features_by_formula |= dict(zip(*shortlist, strict=True))
    type_features = prior.compute_type_features(prior.match_known_types(list(features_by_formula), scorer), scorer)
    labels = np.array([composition in observed for composition in features_by_formula])
    features = np.hstack([list(features_by_formula.values()), type_features])
    return fit_logistic_regression(features, labels, np.ones(len(labels)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", type=Path, help="observed formulas outside the training data, one per line")
    parser.add_argument("observed", type=Path, help="observed formulas in the training data, one per line")
    parser.add_argument("--fit", action="store_true", help="print new coefficients instead of the ranks")
    parser.add_argument("--checkpoint")
    options = parser.parse_args()
    systems, seen = read_formulas(options.systems), set(read_formulas(options.observed))
    generator = UFlowGenerator(options.checkpoint)
    if options.fit:
        vars(prior)["FORMULA_COEFFICIENTS"] = fit_formula_coefficients(systems, seen | set(systems), generator)
        print(f"FORMULA_COEFFICIENTS = {prior.FORMULA_COEFFICIENTS}")
        print(f"TYPE_COEFFICIENTS = {fit_type_coefficients(systems, seen | set(systems), generator)}")
        return
    ranks: dict[str, list[float]] = {"seen": [], "unseen": []}
    for system in systems:
        ranked = prior.rank_compositions(system.counts, generator)
        rank_by_formula = {entry.composition: rank for rank, entry in enumerate(ranked, 1)}
        ranks["unseen"].append(rank_by_formula.get(system, np.inf))
        members = [formula for formula in seen if formula.counts.keys() <= system.counts.keys()]
        ranks["seen"] += [rank_by_formula.get(formula, np.inf) for formula in members if len(formula.counts) > 1]
    for name, values in ranks.items():
        fractions = ", ".join(f"{np.mean(np.less_equal(values, rank)):.0%} within {rank}" for rank in REPORTED_RANKS)
        print(f"{len(values)} {name} formulas: median rank {np.median(values):.0f}; {fractions}")


if __name__ == "__main__":
    main()
