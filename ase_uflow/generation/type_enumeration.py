"""One structure for each small structure type of a stoichiometry, however improbable it is at ambient pressure."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from ase.atoms import Atoms
from scipy.special import softmax

from .. import info_keys
from .._utils.threads import limit_to_one_thread
from ..model.proposer.beam_search import Label, unbatch_labels
from ..model.proposer.type_scorer import TypeScorer, enumerate_assignments
from .generator import UFlowGenerator, repair_geometry
from .request import CellSizes, GenerationRequest, build_requested_atoms
from .sampling_order import SampleSpec


@dataclass(frozen=True)
class TypeEnumerationConfig:
    """The limits of `generate_structure_types`. Most high-pressure phases have small, symmetric cells."""

    max_atoms: int = 24  # in the primitive cell
    max_atoms_per_operation: float = 5.0  # proportional to the cost of a relaxation step
    max_flow_steps: int = 2  # a type's code determines its geometry


TYPE_ENUMERATION = TypeEnumerationConfig()


@torch.inference_mode()
def _select_labels(
    scorer: TypeScorer, request: GenerationRequest, cell_sizes: CellSizes, max_count: int
) -> list[Label]:
    """Return the `max_count` likeliest small types that `request` allows, each with its likeliest role assignment."""
    tables, index, counts = scorer.tables, scorer.type_index, request.composition.reduced.counts
    numbers = np.array(sorted(counts, key=lambda number: (counts[number], tables.element_rank[number])))
    stoichiometry = tuple(counts[number] for number in numbers.tolist())
    types = index.find_types(stoichiometry)
    atom_counts, units = index.atom_counts[types], index.formula_units[types]
    is_allowed = np.isin(units, list(cell_sizes)) & (atom_counts <= TYPE_ENUMERATION.max_atoms)
    is_allowed &= atom_counts <= TYPE_ENUMERATION.max_atoms_per_operation * index.operation_counts[types]
    is_allowed &= request.get_group_weights(1)[index.vocabulary.groups[types]] > 0
    if not len(types := types[is_allowed]):
        return []
    points, statistics = scorer.embed(numbers[None], stoichiometry), scorer.get_type_statistics(types, stoichiometry)
    logits = scorer(points, types, statistics, stoichiometry)[0].cpu().numpy().astype(float)
    probabilities = softmax(logits.max(axis=1))
    best = np.argsort(-probabilities, kind="stable")[:max_count]
    roles = index.vocabulary.orbits.take(types[best])
    assignments = numbers[enumerate_assignments(stoichiometry).element_indices[logits[best].argmax(axis=1)]]
    batch, _ = roles.replace_elements(assignments[roles.batch_index, roles.numbers], tables)
    return unbatch_labels(batch, probabilities[best], index.formula_units[types[best]])


def generate_structure_types(generator: UFlowGenerator, request: GenerationRequest, max_count: int) -> list[Atoms]:
    """Return noise-free samples of up to `max_count` types in the checkpoint's vocabulary, likeliest first.

    The result is empty if `request` has an input cell, or if `generator` proposes no types. `info["uflow_prior"]` is
    the type scorer's probability, conditional on the limits of `TYPE_ENUMERATION`.
    """
    scorer = generator.model.scorer
    if scorer is None or not generator.symmetry or request.lattices or not max_count:
        return []
    cell_sizes = {units: copies for sizes in reversed(request.cell_sizes) for units, copies in sizes.items()}
    sampler = replace(generator.flow_sampler, steps=min(generator.steps, TYPE_ENUMERATION.max_flow_steps))
    with limit_to_one_thread():  # so that the rounding equals that in a worker process
        labels = _select_labels(scorer, request, cell_sizes, max_count)
        specs = [SampleSpec(label, cell_sizes[label.formula_units], 0, label.probability) for label in labels]
        crystals = sampler.sample_crystals(specs, [np.random.default_rng(0)] * len(specs)) if specs else []
    structures = []
    for spec, crystal in zip(specs, crystals, strict=True):
        crystal, failure = repair_geometry(crystal)
        if failure is None:
            info = generator.provenance | {
                info_keys.UFLOW_STEPS: sampler.steps,
                info_keys.UFLOW_PRIOR: spec.prior,
                info_keys.UFLOW_PROPOSAL: spec.kind.value,
                info_keys.UFLOW_SPACEGROUP: request.spacegroup or spec.label.group,
            }
            structures.append(build_requested_atoms(crystal, request, spec.copy_count, None, info))
    return structures
