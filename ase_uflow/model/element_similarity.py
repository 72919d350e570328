"""Element similarity, measured by how often elements substitute for each other in known compounds."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from ..crystal.constants import ELEMENT_COUNT
from .batch import OrbitBatch

DESCRIPTOR_WEIGHT = 0.1  # weight of the descriptor distance relative to the substitution distance
PSEUDOCOUNT = 1e-9  # keeps the profile of an element without substitutions normalisable

type Roles = Mapping[int, Hashable]  # atomic number -> the element's sites, or only its count, in one compound


def get_element_roles(orbits: OrbitBatch) -> list[dict[int, tuple[int, ...]]]:
    """Return, for each crystal of `orbits`, a mapping from atomic number to occupied sites."""
    roles: list[dict[int, tuple[int, ...]]] = [{} for _ in range(len(orbits))]
    tokens = zip(orbits.batch_index.tolist(), orbits.numbers.tolist(), orbits.sites.tolist(), strict=True)
    for crystal_index, number, site in tokens:
        roles[crystal_index][number] = (*roles[crystal_index].get(number, ()), site)
    return roles


def count_substitutions(compounds: Iterable[Roles]) -> np.ndarray:
    """Return weighted counts (119, 119) of the compound pairs that have equal roles and differ in one element."""
    elements_by_context = defaultdict(set)
    for roles in compounds:
        for number, role in roles.items():
            elements_by_context[role, frozenset(item for item in roles.items() if item[0] != number)].add(number)
    counts = np.zeros((ELEMENT_COUNT, ELEMENT_COUNT))
    for elements in elements_by_context.values():
        if len(elements) > 1:
            counts[np.ix_(list(elements), list(elements))] += 1 / len(elements) ** 0.5
    np.fill_diagonal(counts, 0)
    return counts


def compute_element_distances(compounds: Iterable[Roles], descriptors: np.ndarray) -> np.ndarray:
    """Return distances (119, 119): the cosine distance of substitution profiles plus a `descriptors` (119, 4) term."""
    counts = count_substitutions(compounds)
    profiles = np.sqrt(counts + np.diag(counts.max(axis=1) + PSEUDOCOUNT))
    profiles /= np.linalg.norm(profiles, axis=1, keepdims=True)
    return 1 - profiles @ profiles.T + DESCRIPTOR_WEIGHT * np.linalg.norm(descriptors[:, None] - descriptors, axis=2)
