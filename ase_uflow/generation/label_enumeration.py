"""Candidates in each of several space groups, however improbable, for a search that has independent evidence."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from ..model.sampler import LOW_TEMPERATURE
from .cell_constraint import enumerate_lattices
from .generator import UFlowGenerator
from .proposal import propose_for_requests
from .request import GenerationRequest
from .sampling_order import SampleSpec

CANDIDATES_PER_GROUP = 16


def generate_for_spacegroups(
    generator: UFlowGenerator,
    request: GenerationRequest,
    cell: np.ndarray,
    groups: Iterable[int],
    rng: np.random.Generator,
) -> Iterator[Atoms]:
    """Yield one-step samples of the most probable labels of each of `groups`, on the primitive lattice `cell` (3, 3).

    `request.cell_sizes` must have one entry. Atoms may overlap. `info["uflow_prior"]` is the probability of the label,
    conditional on its group.
    """
    lattice, tables = enumerate_lattices(cell)[0], generator.model.tables
    constrained = replace(request, lattices={formula_units: [lattice] for formula_units in request.cell_sizes[0]})
    requests = [replace(constrained, spacegroup=group) for group in groups]
    proposals_by_group = propose_for_requests(generator.model, requests, CANDIDATES_PER_GROUP, symmetry=True)
    labels = [label for proposals in proposals_by_group for proposal in proposals for label in proposal.labels]
    specs = [SampleSpec(label, 1, LOW_TEMPERATURE, label.probability) for label in labels]
    crystals = replace(generator.flow_sampler, steps=1).sample_crystals(specs, [rng] * len(specs))
    for label, (sampled_cell, fractional, numbers) in zip(labels, crystals, strict=True):
        if fit := lattice.fit(sampled_cell, label.group, tables):
            info = {
                **generator.provenance,
                info_keys.UFLOW_PRIOR: label.probability,
                info_keys.UFLOW_SPACEGROUP: request.spacegroup or label.group,
            }
            yield Atoms(numbers, cell=fit.cell, scaled_positions=fractional, pbc=True, info=info)
