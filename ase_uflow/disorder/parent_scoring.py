"""The probability of each parent of a formula, before any structure is generated.

It is a softmax over `compute_parent_features`. `benchmarks/disorder_fit.py` fits the coefficients.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii
from scipy.special import log_softmax

from ..crystal.composition import Composition, NominalComposition
from ..crystal.oxidation import is_charge_balanced
from .alloys import has_similar_metals
from .parents import PARENTS, Parent, is_simple_ratio

# Returns log(1 + the odds that it has a known structure type) for each reduced formula.
type EvidenceFunction = Callable[[Sequence[Composition]], Sequence[float]]

PARENT_COEFFICIENTS = {
    "substitution_count": 0.70,
    "substitution_distance": -6.75,
    "alloying_count": 2.00,
    "has_transfer": -0.48,
    "log_host_fraction": 0.76,
    "vacant_host_count": -2.70,
    "log_filling": 3.15,
    "interstitial_radius": -1.77,
    "has_interstitials": -2.91,
    "is_rescaled": -2.15,
    "log_multiple": -4.19,
    "is_ordered": -1.01,
    "log_atoms": 0.17,
    "type_evidence": 0.54,
    "is_charge_balanced": 0.16,
}
MAX_EVALUATED_PARENTS = 150  # the type scorer and the charge balance are computed for the best by the other features
NORMALISED_TOTALS = (1, 100)


class ScoredParent(NamedTuple):
    """A `parent` with its `features` and the logarithm of its probability."""

    parent: Parent
    features: Mapping[str, float]
    log_probability: float


def compute_parent_features(parent: Parent, nominal: NominalComposition, distances: np.ndarray) -> dict[str, float]:
    """Return the features of `parent` that need no network."""
    vacancies, total = parent.vacancies, sum(nominal.amounts.values())
    # Atomic fractions and percentages say nothing about the size of the formula unit.
    is_normalised = any(abs(total / unit - 1) < PARENTS.shared_tolerance for unit in NORMALISED_TOTALS)
    formula_count = 1 if is_normalised else parent.formula_count
    first_site, *other_sites = parent.occupancies.values()
    is_solid_solution = not (other_sites or parent.interstitials) and has_similar_metals(first_site)
    return {
        "substitution_count": len(parent.substitutions),
        "substitution_distance": float(sum(distances[pair] for pair in parent.substitutions)),
        "alloying_count": len(parent.substitutions) * is_solid_solution,
        "has_transfer": parent.has_transfer,
        "log_host_fraction": sum(
            math.log(site[host] / sum(site.values())) for host, site in parent.occupancies.items()
        ),
        "vacant_host_count": len(vacancies),
        "log_filling": sum(math.log(1 - fraction) for fraction in vacancies.values()),
        "interstitial_radius": float(sum(covalent_radii[number] for number in parent.interstitials)),
        "has_interstitials": bool(parent.interstitials),
        "is_rescaled": not is_simple_ratio(formula_count),
        "log_multiple": math.log(max(formula_count, 1)),
        "is_ordered": parent.is_ordered,
        "log_atoms": math.log(parent.composition.atom_count),
    }


def compute_score(features: Mapping[str, float], coefficients: Mapping[str, float]) -> float:
    """Return the sum of `features`, each multiplied by its entry in `coefficients`."""
    return sum(coefficients[name] * value for name, value in features.items())


def score_parents(
    parents: Sequence[Parent], nominal: NominalComposition, distances: np.ndarray, compute_evidence: EvidenceFunction
) -> list[ScoredParent]:
    """Return the best of the `parents` of `nominal` with their probabilities, most probable first."""
    features = {parent: compute_parent_features(parent, nominal, distances) for parent in parents}
    parents = sorted(parents, key=lambda parent: -compute_score(features[parent], PARENT_COEFFICIENTS))
    parents = parents[:MAX_EVALUATED_PARENTS]
    compositions = list(dict.fromkeys(parent.composition for parent in parents))
    formula_features = {
        composition: {"type_evidence": evidence, "is_charge_balanced": is_charge_balanced(composition)}
        for composition, evidence in zip(compositions, compute_evidence(compositions), strict=True)
    }
    for parent in parents:
        features[parent] |= formula_features[parent.composition]
    log_probabilities = log_softmax([compute_score(features[parent], PARENT_COEFFICIENTS) for parent in parents])
    scored = map(ScoredParent, parents, map(features.__getitem__, parents), log_probabilities.tolist(), strict=True)
    return sorted(scored, key=lambda item: -item.log_probability)
