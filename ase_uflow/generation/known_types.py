"""Whether a crystal has one of the structure types of a checkpoint's training data.

A checkpoint stores only the space group and sites of each type. The flow therefore generates, with the crystal's
elements and without noise, the types that have the crystal's group and orbit sizes, and the results are compared.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from ase.atoms import Atoms

from .._utils.permutations import enumerate_tied_permutations
from .._utils.threads import limit_to_one_thread
from ..crystal.constants import MAX_ELEMENTS, get_enantiomorph_representative
from ..crystal.matching import MatchTolerances, find_lattice_mappings, iter_mismatches, reduce_cell
from ..crystal.similarity import find_reduced_cell
from ..crystal.symmetry.detection import SpglibCell, find_symmetry_dataset, to_spglib_cell
from ..crystal.symmetry.tolerances import REPORTED_SYMPREC
from ..model.proposer.beam_search import Label, unbatch_labels
from ..model.proposer.type_scorer import TypeScorer, enumerate_assignments
from .generator import UFlowGenerator
from .sampling_order import SampleSpec

type OrbitSizes = dict[int, tuple[int, ...]]  # for each atomic number, the ascending atom counts of its orbits


@dataclass(frozen=True)
class KnownTypeConfig:
    """The limits of the comparison. `tolerances` approximate those with which training sorts crystals into types."""

    tolerances: MatchTolerances = MatchTolerances(
        length_fraction=0.2, angle_degrees=10, rms_displacement=0.27, max_displacement=0.8
    )
    max_type_count: int = 32  # generated for one crystal, in the order of the type scorer
    max_role_orders: int = 24
    flow_steps: int = 1  # a type's code determines its geometry, so further steps change few results


KNOWN_TYPES = KnownTypeConfig()


def _find_orbit_sizes(crystal: SpglibCell) -> tuple[int, OrbitSizes]:
    """Return the space group of the primitive cell `crystal`, up to enantiomorphism, and its orbit sizes."""
    dataset, numbers = find_symmetry_dataset(crystal, REPORTED_SYMPREC), crystal[2]
    group, orbits = (dataset.number, dataset.equivalent_atoms) if dataset else (1, np.arange(len(numbers)))
    sizes = {number: tuple(sorted(Counter(orbits[numbers == number]).values())) for number in set(numbers.tolist())}
    return get_enantiomorph_representative(group), sizes


@torch.inference_mode()
def _select_labels(scorer: TypeScorer, group: int, orbit_sizes: OrbitSizes) -> list[Label]:
    """Return the best-scoring types with this `group` and these `orbit_sizes`, each with its best role assignment."""
    if len(orbit_sizes) > MAX_ELEMENTS:
        return []
    tables, type_index = scorer.tables, scorer.type_index
    elements = sorted(orbit_sizes, key=lambda number: (sum(orbit_sizes[number]), tables.element_rank[number]))
    numbers, counts = np.array(elements), np.array([sum(orbit_sizes[number]) for number in elements])
    formula_units = np.gcd.reduce(counts)
    stoichiometry = tuple((counts // formula_units).tolist())
    vocabulary, types = type_index.vocabulary, type_index.find_types(stoichiometry)
    types = types[(vocabulary.groups[types] == group) & (type_index.formula_units[types] == formula_units)]
    types = types[vocabulary.orbit_counts[types] == sum(map(len, orbit_sizes.values()))]
    if not len(types):
        return []

    # Row i of a histogram counts the orbits of each size in role i.
    roles, size_count = vocabulary.orbits.take(types), tables.multiplicity.max() + 1
    type_histograms = np.zeros((len(types), len(numbers), size_count), dtype=int)
    np.add.at(type_histograms, (roles.batch_index, roles.numbers, tables.multiplicity[roles.sites]), 1)
    histograms = np.array([np.bincount(orbit_sizes[number], minlength=size_count) for number in elements])
    element_indices = enumerate_assignments(stoichiometry).element_indices
    is_compatible = (type_histograms[:, None] == histograms[element_indices]).all(axis=(2, 3))  # (types, assignments)
    if not is_compatible.any():
        return []

    statistics = scorer.get_type_statistics(types, stoichiometry)
    logits = scorer(scorer.embed(numbers[None], stoichiometry), types, statistics, stoichiometry)[0]
    scores = np.where(is_compatible, logits.cpu().numpy(), -np.inf)
    type_count = min(is_compatible.any(axis=1).sum(), KNOWN_TYPES.max_type_count)
    best = np.argsort(-scores.max(axis=1), kind="stable")[:type_count]
    roles, assignments = vocabulary.orbits.take(types[best]), numbers[element_indices[scores[best].argmax(axis=1)]]
    batch, _ = roles.replace_elements(assignments[roles.batch_index, roles.numbers], tables)
    return unbatch_labels(batch, np.ones(type_count), np.full(type_count, formula_units))


def _has_same_type(crystal: SpglibCell, sample: SpglibCell, orbit_sizes: OrbitSizes) -> bool:
    """Return whether `crystal` matches `sample`, after any exchange of elements that have equal `orbit_sizes`."""
    lattice, fractional, numbers = reduce_cell(sample)
    if not len(find_lattice_mappings(crystal[0], lattice, KNOWN_TYPES.tolerances)):
        return False
    elements = sorted(orbit_sizes, key=orbit_sizes.__getitem__)
    roles = (numbers[:, None] == elements).argmax(axis=1)
    for order in enumerate_tied_permutations(elements, orbit_sizes.__getitem__, KNOWN_TYPES.max_role_orders):
        mismatches = iter_mismatches(crystal, (lattice, fractional, np.array(order)[roles]), KNOWN_TYPES.tolerances)
        if next(mismatches, None) is not None:
            return True
    return False


def detect_known_types(structures: Sequence[Atoms], generator: UFlowGenerator) -> list[bool] | None:
    """Return whether the training data of `generator` hold the structure type of each of `structures`.

    A structure may be any cell of any crystal; its `info` is not read. Return None if the checkpoint has no types.
    """
    scorer = generator.model.scorer
    if scorer is None or not len(generator.model.vocabulary):
        return None
    crystals = list(map(find_reduced_cell, structures))
    symmetries = [  # the symmetry of a result's own cell is already cached
        _find_orbit_sizes(to_spglib_cell(atoms) if len(atoms) == len(crystal[2]) else crystal)
        for atoms, crystal in zip(structures, crystals, strict=True)
    ]
    with limit_to_one_thread():
        labels = [
            (index, label) for index, symmetry in enumerate(symmetries) for label in _select_labels(scorer, *symmetry)
        ]
        specs = [SampleSpec(label, copy_count=1, temperature=0, prior=1) for _, label in labels]
        sampler = replace(generator.flow_sampler, steps=KNOWN_TYPES.flow_steps)
        samples = sampler.sample_crystals(specs, [np.random.default_rng(0)] * len(specs)) if specs else []
    is_known = [False] * len(crystals)
    for (index, _), sample in zip(labels, samples, strict=True):
        is_known[index] = is_known[index] or _has_same_type(crystals[index], sample, symmetries[index][1])
    return is_known
