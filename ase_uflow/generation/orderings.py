"""Structures in which two alike elements are ordered on the sites that one element has in a known type.

A *parent* is a known type of the formula in which a *host* element also stands for a *guest*. Unlike a reassigned type,
an ordering splits an orbit of its parent, and so has a lower symmetry or a larger cell.
`python -m benchmarks.ordering_prior` fits the coefficients.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import permutations
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms
from scipy.special import expit, softmax

from .. import info_keys
from ..crystal.composition import Composition
from ..crystal.orderings import ORDERING_LIMITS, Ordering, enumerate_orderings, is_enumerable
from ..model.proposer.beam_search import Label
from .element_distances import compute_element_distances
from .generator import UFlowGenerator
from .proposal_kind import ProposalKind
from .request import GenerationRequest, build_requested_atoms
from .sampling_order import SampleSpec
from .type_matches import match_known_types

# Of a softmax over `ParentType.features`, in which "none of them" has the logit 0.
PARENT_COEFFICIENTS = (-0.83, 1.02, -4.79, 0.07, 0.88)


@dataclass(frozen=True)
class OrderingConfig:
    """The limits on parents and orderings."""

    max_element_distance: float = 1.1  # see `compute_element_distances`
    max_types_per_formula: int = 4
    min_type_logit: float = -8.0
    max_parent_count: int = 3
    min_parent_probability: float = 0.002
    max_ordering_count: int = 4  # of one parent
    subgroup_index_exponent: float = -1.6  # an ordering's fraction of its parent's probability is a power of its index


ORDERINGS = OrderingConfig()


class ParentType(NamedTuple):
    """A known type whose `host` sites, in one of the supercells `copy_counts`, can hold the `guest` too."""

    label: Label
    host: int
    guest: int
    guest_fraction: Fraction
    copy_counts: list[int]
    features: tuple[float, ...]


def _iter_shared_pairs(composition: Composition, distances: np.ndarray) -> Iterator[tuple[int, int, Composition]]:
    """Yield each host, its guest, and the parent's formula. The host is the more abundant of the two."""
    counts = composition.counts
    for host, guest in permutations(sorted(counts), 2):
        if counts[host] >= counts[guest] and distances[host, guest] < ORDERINGS.max_element_distance:
            others = {number: count for number, count in counts.items() if number != guest}
            yield host, guest, Composition(others | {host: counts[host] + counts[guest]}).reduced


def find_parent_types(request: GenerationRequest, generator: UFlowGenerator) -> list[ParentType]:
    """Return the parents that have an ordering in one of the primitive cell sizes of `request`."""
    composition, scorer = request.composition.reduced, generator.model.scorer
    assert scorer is not None
    counts, distances = composition.counts, compute_element_distances(generator.model)
    atom_counts = {units * composition.atom_count for cell_sizes in request.cell_sizes for units in cell_sizes}
    pairs, parents = list(_iter_shared_pairs(composition, distances)), []
    for (host, guest, formula), matches in zip(
        pairs, match_known_types([pair[2] for pair in pairs], scorer), strict=True
    ):
        if matches is None:
            continue
        fraction = Fraction(counts[guest], counts[host] + counts[guest])
        for label in matches.build_labels(scorer, ORDERINGS.max_types_per_formula):
            parent_atoms, site_count = (
                size * label.formula_units for size in (formula.atom_count, formula.counts[host])
            )
            copy_counts = [
                copy_count
                for copy_count in range(1, ORDERING_LIMITS.max_copy_count + 1)
                if parent_atoms * copy_count in atom_counts and is_enumerable(site_count * copy_count, fraction)
            ]
            if copy_counts and label.probability > math.exp(ORDERINGS.min_type_logit):
                sizes = math.log(parent_atoms * copy_counts[0]), math.log(len(counts))
                features = 1, math.log(label.probability), distances[host, guest], *sizes
                parents.append(ParentType(label, host, guest, fraction, copy_counts, features))
    return parents


def order_parents(parents: Sequence[ParentType], generator: UFlowGenerator) -> list[list[Ordering]]:
    """Generate each of `parents` without noise, and return its most symmetric orderings."""
    specs = [SampleSpec(parent.label, copy_count=1, temperature=0, prior=1) for parent in parents]
    crystals = generator.flow_sampler.sample_crystals(specs, [np.random.default_rng(0)] * len(specs))
    return [
        enumerate_orderings(
            crystal, parent.host, parent.guest, parent.guest_fraction, parent.copy_counts, ORDERINGS.max_ordering_count
        )
        for parent, crystal in zip(parents, crystals, strict=True)
    ]


def generate_orderings(request: GenerationRequest, generator: UFlowGenerator) -> list[Atoms]:
    """Return the probable orderings for `request`, most probable first, with priors on the generator's scale.

    There are none for a request with a space group or a cell, or for a checkpoint without structure types.
    """
    scorer, composition = generator.model.scorer, request.composition.reduced
    if scorer is None or not generator.symmetry or request.spacegroup or request.lattices:
        return []
    (formula_types,) = match_known_types([composition], scorer)
    unknown_probability = 1.0 if formula_types is None else float(expit(-formula_types.total_logit))
    if unknown_probability < ORDERINGS.min_parent_probability or not (parents := find_parent_types(request, generator)):
        return []
    logits = np.array([parent.features for parent in parents]) @ PARENT_COEFFICIENTS
    probabilities = unknown_probability * softmax(np.append(logits, 0))[:-1]
    best = np.argsort(-probabilities, kind="stable")[: ORDERINGS.max_parent_count]
    if not len(best := best[probabilities[best] >= ORDERINGS.min_parent_probability]):
        return []
    copy_counts = {units: count for cell_sizes in reversed(request.cell_sizes) for units, count in cell_sizes.items()}
    structures = []
    for index, orderings in zip(best, order_parents([parents[index] for index in best], generator), strict=True):
        weights = [ordering.subgroup_index**ORDERINGS.subgroup_index_exponent for ordering in orderings]
        for (crystal, _), weight in zip(orderings, weights, strict=True):
            info = generator.provenance | {
                info_keys.UFLOW_PRIOR: float(probabilities[index] * weight / sum(weights)),
                info_keys.UFLOW_PROPOSAL: ProposalKind.ORDERING.value,
            }
            copy_count = copy_counts[len(crystal[2]) // composition.atom_count]
            structures.append(build_requested_atoms(crystal, request, copy_count, None, info))
    return sorted(structures, key=lambda atoms: -atoms.info[info_keys.UFLOW_PRIOR])
