"""Ranks the ordered parents of a disordered formula with a checkpoint's type scorer."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np

from .._utils.threads import limit_to_one_thread
from ..crystal.composition import Composition, NominalComposition
from ..disorder.parent_scoring import ScoredParent, score_parents
from ..disorder.parents import Parent, enumerate_parents, enumerate_shared_site_parents
from ..model.model import Model
from .element_distances import compute_element_distances
from .type_matches import match_known_types

MAX_SHARING_DISTANCE = 0.6  # an integer formula without two elements that are more alike is read as ordered
MIN_SHARING_PROBABILITY = 0.5
# The type scorer's training data hold many computed orderings of solid solutions with four or more elements, so it
# overrates their ordered readings.
MULTINARY_ELEMENT_COUNT = 4
MIN_MULTINARY_SHARING_PROBABILITY = 0.15


def _compute_type_evidence(model: Model, compositions: Sequence[Composition]) -> list[float]:
    with limit_to_one_thread():
        matches = match_known_types(compositions, model.scorer)
    return [0.0 if match is None else float(np.logaddexp(match.total_logit, 0)) for match in matches]


def rank_parents(nominal: NominalComposition, model: Model) -> list[ScoredParent]:
    """Return the parents of `nominal` that are within the size limit of `model`, most probable first."""
    distances = compute_element_distances(model)
    parents = enumerate_parents(nominal, distances, model.max_atoms)
    return score_parents(parents, nominal, distances, partial(_compute_type_evidence, model))


def find_shared_site_parent(nominal: NominalComposition, model: Model) -> Parent | None:
    """Return the best parent with shared sites, if sharing is the likelier reading of the integer formula `nominal`."""
    distances = compute_element_distances(model)
    if not any(distances[pair] < MAX_SHARING_DISTANCE for pair in combinations(nominal.amounts, 2)):
        return None
    parents = enumerate_shared_site_parents(nominal, distances)
    shared = [
        scored
        for scored in score_parents(parents, nominal, distances, partial(_compute_type_evidence, model))
        if scored.parent.substitutions
        and all(distances[pair] < MAX_SHARING_DISTANCE for pair in scored.parent.substitutions)
    ]
    is_multinary = len(nominal.amounts) >= MULTINARY_ELEMENT_COUNT
    threshold = MIN_MULTINARY_SHARING_PROBABILITY if is_multinary else MIN_SHARING_PROBABILITY
    is_likelier = sum(math.exp(scored.log_probability) for scored in shared) > threshold
    return shared[0].parent if is_likelier else None
