"""The plausible compositions of a set of elements.

Two logistic regressions estimate the odds that a formula is an observed compound. The first is cheap: it uses charge
balance and how common the stoichiometry is. The second adds the type scorer's evidence, for the first one's shortlist.
`python -m benchmarks.composition_prior` fits both.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import combinations, combinations_with_replacement, compress, permutations
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._utils.threads import limit_to_one_thread
from ..crystal.composition import Composition
from ..crystal.oxidation import compute_balance_likelihoods, get_electronegativity
from ..model.proposer.type_scorer import Stoichiometry, TypeScorer
from .generator import UFlowGenerator
from .type_matches import TypeMatches, match_known_types

# fmt: off
FORMULA_COEFFICIENTS = (
    2.115, 0.557, -0.171, -1.182, -2.902, -8.3, 0.61, 0.048, 4.1, 1.642, 0.58, 0.146, 5.456, -0.096, 1.976,
)
TYPE_COEFFICIENTS = (
    0.899, 0.228, 0.059, -1.708, -1.185, -2.273, 0.262, -0.394, 1.656, 1.164, 0.216, 0.14, 2.3, -0.138, 1.029, 0.899,
    1.365, 0.384, -1.233, 1.04,
)
# fmt: on


@dataclass(frozen=True)
class CompositionPriorConfig:
    """The limits of the enumeration, and the scales of the features."""

    max_atoms: int = 40  # in a reduced formula
    max_elements: int = 5
    max_exhaustive_atoms: tuple[int, ...] = (1, 12, 10, 8, 7)  # by element count; larger formulas need a known type
    min_support_for_max_elements: float = 1.5  # of a stoichiometry, in training crystals
    shortlist_size: int = 1000
    support_floor: float = 0.05
    min_log_frequency: float = -8.0
    ionic_electronegativity: float = 2.3  # a compound with a more electronegative element is mostly ionic
    ionic_electronegativity_scale: float = 0.2
    element_log_odds: float = -1.0  # an element is known, but seldom present in a sample of several
    min_type_logit: float = -8.0


COMPOSITION_PRIOR = CompositionPriorConfig()


class RankedComposition(NamedTuple):
    """A reduced formula, the log odds that it is an observed compound, and its known types if it has any."""

    composition: Composition
    log_prior: float
    matches: TypeMatches | None


@lru_cache(maxsize=4)
def _get_stoichiometry_support(scorer: TypeScorer | None) -> dict[Stoichiometry, float]:
    """Return the total training weight of the crystals of each stoichiometry."""
    support = defaultdict[Stoichiometry, float](float)
    if scorer is not None and len(scorer.support):
        index = scorer.type_index
        counts = (index.role_counts // index.formula_units[index.role_types]).tolist()
        starts, weights = index.first_role.tolist(), scorer.support.sum(dim=1).exp().tolist()
        for start, end, weight in zip(starts, [*starts[1:], len(counts)], weights, strict=True):
            support[tuple(counts[start:end])] += weight
    return dict(support)


@cache
def _count_orderings(stoichiometry: Stoichiometry) -> int:
    return math.factorial(len(stoichiometry)) // math.prod(map(math.factorial, Counter(stoichiometry).values()))


def _describe_stoichiometry(stoichiometry: Stoichiometry, scorer: TypeScorer | None) -> list[float]:
    """Return the features that do not depend on the elements."""
    supports, atom_count = _get_stoichiometry_support(scorer), sum(stoichiometry)
    # Without a vocabulary, small stoichiometries are assumed to be the common ones.
    support = supports.get(stoichiometry, 0) if supports else math.exp(-atom_count / len(stoichiometry)) * 1000
    log_support = math.log(support + COMPOSITION_PRIOR.support_floor)
    return [log_support, math.log(_count_orderings(stoichiometry)), math.log(atom_count), len(stoichiometry)]


@lru_cache(maxsize=16)
def _enumerate_counts(element_count: int, scorer: TypeScorer | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the atom counts (formulas, element_count) to consider, and their `_describe_stoichiometry`."""
    config = COMPOSITION_PRIOR
    max_small = config.max_exhaustive_atoms[element_count - 1]
    small = combinations_with_replacement(range(1, max_small + 1), element_count)
    stoichiometries = {counts for counts in small if sum(counts) <= max_small and math.gcd(*counts) == 1}
    min_support = config.min_support_for_max_elements * (element_count == config.max_elements)
    stoichiometries |= {
        counts
        for counts, support in _get_stoichiometry_support(scorer).items()
        if len(counts) == element_count and sum(counts) <= config.max_atoms and support > min_support
    }
    orderings = {counts: sorted(set(permutations(counts))) for counts in sorted(stoichiometries)}
    features = [_describe_stoichiometry(counts, scorer) for counts in orderings]
    rows = np.array([ordering for group in orderings.values() for ordering in group])
    return rows, np.repeat(features, list(map(len, orderings.values())), axis=0)


def _compute_formula_features(numbers: Sequence[int], counts: np.ndarray, descriptions: np.ndarray) -> np.ndarray:
    """Return the features (formulas, coefficients) of `counts` (formulas, elements) of the atomic `numbers`."""
    config, electronegativities = COMPOSITION_PRIOR, np.array([get_electronegativity(number) for number in numbers])
    highest = electronegativities.max()
    ionic = np.full(
        len(counts), expit((highest - config.ionic_electronegativity) / config.ionic_electronegativity_scale)
    )
    single, mixed = compute_balance_likelihoods(numbers, counts)
    is_single, is_mixed = np.isfinite(single), np.isfinite(mixed) & ~np.isfinite(single)
    log_frequency = np.maximum(np.where(is_single, single, np.where(is_mixed, mixed, 0)), config.min_log_frequency)
    anion_fraction = counts[:, electronegativities.argmax()] / counts.sum(axis=1)
    ionic_features = [is_single, is_mixed, log_frequency * is_single, log_frequency * is_mixed, anion_fraction]
    ionic_features += [descriptions[:, 0], descriptions[:, 3]]
    spread = np.full(len(counts), highest - electronegativities.min())
    return np.column_stack(
        [np.ones(len(counts)), descriptions, ionic, is_single, spread, *(ionic * value for value in ionic_features)]
    )


def iter_formula_features(
    numbers: Collection[int], scorer: TypeScorer | None
) -> Iterator[tuple[tuple[int, ...], np.ndarray, np.ndarray]]:
    """Yield each subset of two or more of the atomic `numbers`, its enumerated counts, and their features."""
    for element_count in range(2, min(len(numbers), COMPOSITION_PRIOR.max_elements) + 1):
        counts, descriptions = _enumerate_counts(element_count, scorer)
        for subset in combinations(sorted(numbers), element_count):
            yield subset, counts, _compute_formula_features(subset, counts, descriptions)


def compute_type_features(matches: Sequence[TypeMatches | None], scorer: TypeScorer | None) -> np.ndarray:
    """Return (formulas, 5): whether there are types, their total logit in two ranges, and their mean support."""
    features = np.zeros((len(matches), 5))
    support = np.empty((0, 2)) if scorer is None else scorer.support.cpu().numpy()
    for row, match in zip(features, matches, strict=True):
        if match is not None:
            weights, total = np.exp(match.logits - np.logaddexp.reduce(match.logits)), match.total_logit
            row[:] = 1, max(total, COMPOSITION_PRIOR.min_type_logit), max(total, 0), *(weights @ support[match.types])
    return features


def _rank_with_types(
    compositions: Sequence[Composition], formula_features: np.ndarray, scorer: TypeScorer | None
) -> list[RankedComposition]:
    with limit_to_one_thread():
        matches = match_known_types(compositions, scorer)
    if _get_stoichiometry_support(scorer):
        log_priors = np.hstack([formula_features, compute_type_features(matches, scorer)]) @ TYPE_COEFFICIENTS
    else:
        log_priors = formula_features @ FORMULA_COEFFICIENTS
    log_priors[[len(composition.counts) == 1 for composition in compositions]] = COMPOSITION_PRIOR.element_log_odds
    return list(map(RankedComposition, compositions, log_priors.tolist(), matches, strict=True))


def score_compositions(compositions: Sequence[Composition], generator: UFlowGenerator) -> list[RankedComposition]:
    """Return the reduced formula of each of `compositions` with its log prior, in the same order."""
    scorer, reduced = generator.model.scorer, [composition.reduced for composition in compositions]
    features, indices_by_elements = np.zeros((len(reduced), len(FORMULA_COEFFICIENTS))), defaultdict(list)
    for index, composition in enumerate(reduced):
        indices_by_elements[tuple(sorted(composition.counts))].append(index)
    for numbers, indices in indices_by_elements.items():
        counts = np.array([[reduced[index].counts[number] for number in numbers] for index in indices])
        descriptions = np.array([_describe_stoichiometry(tuple(sorted(row)), scorer) for row in counts.tolist()])
        features[indices] = _compute_formula_features(numbers, counts, descriptions)
    return _rank_with_types(reduced, features, scorer)


def shortlist_compositions(
    numbers: Collection[int], scorer: TypeScorer | None, count: int, quota: int = 0
) -> tuple[list[Composition], np.ndarray]:
    """Return the `count` compounds of the atomic `numbers` that the first regression rates highest, with features.

    The best `quota` of each element count are included too, since that regression rates all complex formulas low.
    """
    rows = []
    for subset, counts, features in iter_formula_features(numbers, scorer):
        scores = features @ FORMULA_COEFFICIENTS
        best = np.argsort(-scores, kind="stable")[: max(count, quota)]
        rows += zip(scores[best].tolist(), [subset] * len(best), counts[best].tolist(), features[best], strict=True)
    rows.sort(key=lambda row: -row[0])
    element_counts = np.array([len(subset) for _, subset, _, _ in rows])
    is_selected = np.arange(len(rows)) < count
    for element_count in np.unique(element_counts):
        is_selected[np.flatnonzero(element_counts == element_count)[:quota]] = True
    rows = list(compress(rows, is_selected))
    compositions = [Composition(dict(zip(subset, counts, strict=True))) for _, subset, counts, _ in rows]
    return compositions, np.array([row[3] for row in rows]).reshape(-1, len(FORMULA_COEFFICIENTS))


def rank_compositions(
    numbers: Collection[int],
    generator: UFlowGenerator,
    count: int = COMPOSITION_PRIOR.shortlist_size,
    *,
    quota: int = 0,
) -> list[RankedComposition]:
    """Return the elements `numbers` and up to `count` of their compounds, by descending log prior.

    All subsystems are on one scale. The formulas are reduced, and fit the size limit of `generator`. `quota` is
    passed to `shortlist_compositions`.
    """
    scorer = generator.model.scorer
    compounds, features = shortlist_compositions(numbers, scorer, max(count, COMPOSITION_PRIOR.shortlist_size), quota)
    compositions = [*(Composition({number: 1}) for number in sorted(numbers)), *compounds]
    ranked = _rank_with_types(compositions, np.pad(features, [(len(numbers), 0), (0, 0)]), scorer)
    elements, by_prior = ranked[: len(numbers)], sorted(ranked[len(numbers) :], key=lambda entry: -entry.log_prior)
    supported = [entry for entry in by_prior if entry.composition.atom_count <= generator.metadata.max_atoms]
    return sorted([*elements, *supported[:count]], key=lambda entry: -entry.log_prior)
