"""Sample weights that favour the structures found in experiments over the computed ones that fill a database."""

from dataclasses import dataclass

import numpy as np

from ase_uflow._utils.ragged import mark_run_starts
from ase_uflow.model.dataset import DatasetSplit


@dataclass(frozen=True)
class SampleWeightConfig:
    """The parameters of `compute_laboratory_weights`."""

    unobserved_weight: float = 0.15  # relative to an observed structure
    hull_scale_ev_per_atom: float = 0.025  # the weight decays exponentially with the energy above the hull
    hull_weight_floor: float = 0.1  # added to that exponential
    report_weight: float = 2.0  # a weight is multiplied by 1 + report_weight * report_count
    default_observed: float = 0.5  # replaces a missing label
    default_e_above_hull_ev_per_atom: float = 0.02  # replaces a missing label
    # A weight is divided by the mean weight of its formula to this power. At 1, all formulas have the same mean weight.
    formula_normalisation_exponent: float = 0.6
    half_weight_polymorph_count: int = 3  # this many polymorphs with smaller cells halve a weight


SAMPLE_WEIGHTS = SampleWeightConfig()


def _count_smaller_polymorphs(weights: np.ndarray, formula_ids: np.ndarray, atom_counts: np.ndarray) -> np.ndarray:
    """Return, for each structure (n,), the number of structures with its formula and fewer atoms.

    A polymorph with a lower weight counts as the ratio of the two weights.
    """
    polymorph_counts = np.zeros(len(weights))
    order = np.argsort(formula_ids, kind="stable")
    for rows in np.split(order, np.flatnonzero(mark_run_starts(formula_ids[order]))[1:]):
        weight_ratios = np.minimum(weights[rows] / weights[rows, None], 1)
        polymorph_counts[rows] = (weight_ratios * (atom_counts[rows] < atom_counts[rows, None])).sum(axis=1)
    return polymorph_counts


def compute_laboratory_weights(split: DatasetSplit, counts: np.ndarray, exponent: float) -> np.ndarray:
    """Return the weight of each structure (n,), from its labels and its atom `counts` (n, 119).

    `exponent` is the recipe's `laboratory`. The weights are uniform if it is 0, or if `split` has no labels.
    """
    config = SAMPLE_WEIGHTS
    observed = np.nan_to_num(split.observed, nan=config.default_observed)
    e_above_hull = np.nan_to_num(split.e_above_hull, nan=config.default_e_above_hull_ev_per_atom).clip(min=0)
    hull_factors = config.hull_weight_floor + np.exp(-e_above_hull / config.hull_scale_ev_per_atom)
    weights = config.unobserved_weight ** (1 - observed) * hull_factors
    weights *= 1 + config.report_weight * np.nan_to_num(split.report_count)
    counts = counts.astype(np.uint8)
    formula_ids = np.unique(counts // np.gcd.reduce(counts, axis=1, keepdims=True), axis=0, return_inverse=True)[1]
    if np.isfinite(split.observed).any() or np.isfinite(split.e_above_hull).any():
        # Of many observed polytypes, those with the smallest cells are the common ones.
        polymorph_counts = _count_smaller_polymorphs(weights, formula_ids, split.atom_counts)
        weights /= 1 + (polymorph_counts / config.half_weight_polymorph_count) ** 2
    formula_means = np.bincount(formula_ids, weights) / np.bincount(formula_ids)
    return (weights / formula_means[formula_ids] ** config.formula_normalisation_exponent) ** exponent
