"""Known structure types of another stoichiometry, with their orbits divided differently among the elements.

Many compounds of an unknown type have the sites of a known one: two elements order on the orbits of one role, or one
element fills two roles. The flow generates these from the known type's codes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ..._utils.ragged import ragged_arange
from .beam_search import Label, unbatch_labels
from .role_pools import NO_MEMBER, PoolMatches
from .type_scorer import Stoichiometry, TypeScorer


@dataclass(frozen=True)
class ReassignmentConfig:
    """The search limits, and the coefficients of a softmax over the matches in which "none of them" has logit 0.

    The coefficients maximise the likelihood of 1,200 observed training crystals that are alone in their type.
    """

    min_unknown_probability: float = 0.1  # below this, the known types leave too little probability to search
    max_match_count: int = 24
    max_division_count: int = 8  # a role that can be divided in more ways is skipped, as each way is improbable
    role_score_weight: float = 0.28
    type_score_weight: float = 0.57
    log_match_count_weight: float = -0.74
    no_guest_offset: float = 1.36  # for one element on two whole roles


REASSIGNMENT = ReassignmentConfig()


def iter_divisions(multiplicities: list[int], atom_count: int, start: int = 0) -> Iterator[list[int]]:
    """Yield the ascending index lists, from `start` on, of the `multiplicities` that add up to `atom_count`."""
    if atom_count == 0:
        yield []
        return
    reachable = [1] * (len(multiplicities) + 1)  # bit n of entry i: a subset of multiplicities[i:] adds up to n
    for index in range(len(multiplicities) - 1, start - 1, -1):
        reachable[index] = reachable[index + 1] | reachable[index + 1] << multiplicities[index]
    for index in range(start, len(multiplicities)):
        remainder = atom_count - multiplicities[index]
        if remainder >= 0 and reachable[index + 1] >> remainder & 1:
            yield from ([index, *rest] for rest in iter_divisions(multiplicities, remainder, index + 1))


def _score_matches(
    scorer: TypeScorer, numbers: np.ndarray, stoichiometry: np.ndarray, matches: PoolMatches
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Score the roles of `matches`.

    Returns:
        Each match's sum over its roles (matches,), with the best element in each role outside the pool; the scores
        (roles of all matches, elements), which are -inf unless both are outside the pool and have equal counts; and
        the bounds (matches + 1,) of each match's rows in those scores.
    """
    index = scorer.type_index
    types = index.role_types[matches.shared_roles]
    role_counts = np.diff(index.first_role, append=len(index.role_counts))[types]
    starts, rows = np.cumsum(role_counts) - role_counts, np.repeat(np.arange(len(types)), role_counts)
    roles = index.first_role[types][rows] + ragged_arange(role_counts)
    unique_roles, inverse = np.unique(roles, return_inverse=True)
    points = scorer.embed(numbers[None], tuple(stoichiometry.tolist()))[0]
    scores = scorer.score_roles(points, unique_roles).cpu().numpy().T[inverse]

    elements = np.arange(len(numbers))
    is_host, is_guest = elements == matches.hosts[rows, None], elements == matches.guests[rows, None]
    is_shared = roles == matches.shared_roles[rows]
    is_pooled = is_shared | (roles == matches.second_roles[rows])
    guest_fractions = (is_shared * matches.guest_counts[rows] / index.role_counts[roles])[:, None]
    pooled_scores = (scores * (is_guest * guest_fractions + is_host * (1 - guest_fractions))).sum(axis=1)
    has_count = stoichiometry * matches.formula_units[rows, None] == index.role_counts[roles, None]
    fixed_scores = np.where(has_count & ~is_host & ~is_guest & ~is_pooled[:, None], scores, -np.inf)
    role_scores = np.where(is_pooled, pooled_scores, fixed_scores.max(axis=1))
    return np.add.reduceat(role_scores, starts), fixed_scores, np.append(starts, len(roles))


def _fill_orbits(scorer: TypeScorer, match: PoolMatches, fixed_scores: np.ndarray) -> list[np.ndarray]:
    """Return the element index of each orbit, for each division of the shared role of one `match`."""
    index, vocabulary = scorer.type_index, scorer.type_index.vocabulary
    type_row = index.role_types[match.shared_roles]
    start = vocabulary.orbits.starts[type_row]
    orbits = slice(start, start + vocabulary.orbit_counts[type_row])
    shared_orbits = np.flatnonzero(vocabulary.roles[orbits] == match.shared_roles - index.first_role[type_row])
    multiplicities = scorer.tables.multiplicity[vocabulary.sites[orbits][shared_orbits]].tolist()
    divisions = iter_divisions(multiplicities, int(match.guest_counts))
    divisions = list(islice(divisions, REASSIGNMENT.max_division_count + 1))
    if len(divisions) > REASSIGNMENT.max_division_count:
        return []
    role_elements = np.full(len(fixed_scores), match.hosts)
    remaining = fixed_scores.copy()
    while np.isfinite(remaining).any():  # the best pair first, where elements have equal counts
        role, element = np.unravel_index(remaining.argmax(), remaining.shape)
        role_elements[role] = element
        remaining[role] = remaining[:, element] = -np.inf
    fillings = [role_elements[vocabulary.roles[orbits]] for _ in divisions]
    for elements, division in zip(fillings, divisions, strict=True):
        elements[shared_orbits[division]] = match.guests
    return fillings


def propose_reassigned_types(
    scorer: TypeScorer,
    numbers: np.ndarray,
    stoichiometry: Stoichiometry,
    group_weights: np.ndarray,
    unknown_probability: float,
) -> list[Label]:
    """Return the best reassigned types of a formula. Their probabilities sum to less than `unknown_probability`.

    Args:
        scorer: The type scorer.
        numbers: The formula's atomic numbers, in the order of `stoichiometry`.
        stoichiometry: The reduced atom counts, ascending.
        group_weights: The weights (max_atoms + 1, 231) of the formula units and groups; 0 excludes one.
        unknown_probability: The probability that the formula has no known type of its own stoichiometry.
    """
    config, index, counts = REASSIGNMENT, scorer.type_index, np.array(stoichiometry)
    if unknown_probability < config.min_unknown_probability:
        return []
    matches = scorer.role_pools.find_matches(counts)
    weights = group_weights[matches.formula_units, index.vocabulary.groups[index.role_types[matches.shared_roles]]]
    if not weights.any():
        return []
    matches, weights = PoolMatches(*(column[weights > 0] for column in matches)), weights[weights > 0]
    types = index.role_types[matches.shared_roles]
    role_scores, fixed_scores, bounds = _score_matches(scorer, numbers, counts, matches)
    ratios = np.exp(
        config.role_score_weight * role_scores
        + config.type_score_weight * scorer.score_types(types).cpu().numpy()
        + config.log_match_count_weight * np.log(len(types))
        + config.no_guest_offset * (matches.guests == NO_MEMBER)
    )
    probabilities = unknown_probability * ratios / (1 + ratios.sum())

    rows, elements, label_probabilities = [], [], []
    for row in np.argsort(-ratios * weights, kind="stable")[: config.max_match_count]:
        match = PoolMatches(*(column[row] for column in matches))
        fillings = _fill_orbits(scorer, match, fixed_scores[bounds[row] : bounds[row + 1]])
        rows += [row] * len(fillings)
        label_probabilities += [probabilities[row] / len(fillings) for _ in fillings]
        elements += fillings
    if not rows:
        return []
    batch, _ = index.vocabulary.orbits.take(types[rows]).replace_elements(
        numbers[np.concatenate(elements)], scorer.tables
    )
    return unbatch_labels(batch, np.array(label_probabilities), matches.formula_units[rows], is_reassigned=True)
