"""The labels (space group and Wyckoff positions) that satisfy a request, with their probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..crystal.constants import ELEMENT_COUNT, GROUP_COUNT
from ..errors import SpacegroupError
from ..model.checkpoint.metadata import CheckpointMetadata
from ..model.model import Model
from ..model.proposer.beam_search import Label
from ..model.proposer.type_search import propose_labels
from ..model.tables import SymmetryTables
from .request import CellSizes, GenerationRequest, describe_size_limit

MAX_LISTED_SIZES = 12  # in an error message


@dataclass(frozen=True)
class ProposalConfig:
    """The beam widths of the label search, and the weight of unlabelled samples."""

    min_beam_width: int = 16
    max_beam_width: int = 256
    beam_width_factor: float = 1.25  # beam width per requested candidate
    retry_beam_width: int = 4096  # used if the first search finds no label
    unlabelled_probability: float = 0.0005


PROPOSAL = ProposalConfig()


class Proposal(NamedTuple):
    """The labels for one entry of `GenerationRequest.cell_sizes`."""

    cell_sizes: CellSizes
    labels: list[Label]


def compute_setting_invariant_key(label: Label, tables: SymmetryTables) -> tuple[int, ...]:
    """Return a key that is equal for labels that differ only by a change of setting."""
    settings = np.sort(tables.site_images[label.sites].T + label.numbers * len(tables.multiplicity))
    return min(map(tuple, settings.tolist()))


def has_free_coordinates(label: Label, tables: SymmetryTables) -> bool:
    """Return whether any site of `label` has a free coordinate."""
    return bool(tables.degrees_of_freedom[label.sites].any())


def _merge_equivalent_labels(labels: list[Label], tables: SymmetryTables) -> list[Label]:
    """Sum the probabilities of `labels` that have no free coordinate and differ only by a change of setting."""
    merged: dict[object, Label] = {}
    for label in labels:
        key = id(label) if has_free_coordinates(label, tables) else compute_setting_invariant_key(label, tables)
        first = merged.setdefault(key, label)
        if first is not label:
            merged[key] = first._replace(probability=first.probability + label.probability)
    return list(merged.values())


def _make_group_zero_label(
    request: GenerationRequest, formula_units: int, probability: float, tables: SymmetryTables
) -> Label:
    """Return the label of an unconditioned sample, which has one token for each atom."""
    counts = (request.composition.reduced * formula_units).counts
    elements = sorted(counts, key=lambda number: tables.element_rank[number])
    numbers = np.repeat(elements, [counts[number] for number in elements])
    return Label(probability, formula_units, 0, numbers, np.zeros_like(numbers), np.zeros_like(numbers))


def _run_label_search(
    model: Model, queries: Sequence[tuple[GenerationRequest, CellSizes]], beam_width: int
) -> tuple[list[list[Label]], np.ndarray]:
    """Return the labels of each query, and the probabilities (queries, max_atoms + 1) of its formula units."""
    counts = np.zeros((len(queries), ELEMENT_COUNT), dtype=np.int64)
    allowed_units = np.zeros((len(queries), model.architecture.max_atoms + 1), dtype=bool)
    group_weights = np.zeros((*allowed_units.shape, GROUP_COUNT))
    for row, (request, cell_sizes) in enumerate(queries):
        counts[row, list(request.composition.counts)] = list(request.composition.counts.values())
        allowed_units[row, list(cell_sizes)] = True
        group_weights[row, list(cell_sizes)] = list(map(request.get_group_weights, cell_sizes))
    if model.proposer is None:
        return [[] for _ in queries], allowed_units / allowed_units.sum(axis=1, keepdims=True)
    return propose_labels(model.proposer, model.scorer, counts, allowed_units, group_weights, beam_width)


def propose_for_requests(
    model: Model, requests: Sequence[GenerationRequest], candidate_count: int, *, symmetry: bool
) -> list[list[Proposal]]:
    """Return, for each request, a proposal for each entry of its `cell_sizes` that has labels.

    A proposal has enough labels for `candidate_count` distinct candidates. With `symmetry=False`, all have group 0.
    """
    queries = [(request, cell_sizes) for request in requests for cell_sizes in request.cell_sizes]
    beam_width = 1
    if symmetry:
        unclipped_width = min(candidate_count, PROPOSAL.max_beam_width) * PROPOSAL.beam_width_factor
        beam_width = int(np.clip(unclipped_width, PROPOSAL.min_beam_width, PROPOSAL.max_beam_width))
    proposals: dict[int, list[Proposal]] = {id(request): [] for request in requests}
    results = _run_label_search(model, queries, beam_width)
    for (request, cell_sizes), labels, unit_probabilities in zip(queries, *results, strict=True):
        if symmetry and not labels:  # a narrow beam may hold only partial labels that cannot be completed
            labels = _run_label_search(model, [(request, cell_sizes)], PROPOSAL.retry_beam_width)[0][0]
        labels = _merge_equivalent_labels(labels, model.tables) if symmetry else []
        if request.spacegroup:  # make the probabilities conditional on the group
            total = sum(label.probability for label in labels)
            labels = [label._replace(probability=label.probability / total) for label in labels]
        else:
            probabilities = unit_probabilities * (PROPOSAL.unlabelled_probability if labels else 1)
            max_units = model.architecture.max_orbits // request.composition.reduced.atom_count
            labels += [
                _make_group_zero_label(request, formula_units, probabilities[formula_units], model.tables)
                for formula_units in cell_sizes
                if formula_units <= max_units
            ]
        if labels:
            proposals[id(request)].append(Proposal(cell_sizes, labels))
    return [proposals[id(request)] for request in requests]


def make_proposal_error(request: GenerationRequest, metadata: CheckpointMetadata) -> SpacegroupError:
    """Return the error for a `request` that has no label within its space group and the limits of `metadata`."""
    composition, limit = request.composition, describe_size_limit(metadata)
    if not request.spacegroup:
        return SpacegroupError(f"formula must fit the size limit; got {composition}, which needs more orbits. {limit}")
    formula_atoms = composition.reduced.atom_count
    atom_counts = sorted({units * formula_atoms for cell_sizes in request.cell_sizes for units in cell_sizes})
    sizes = ", ".join(map(str, atom_counts)) if len(atom_counts) <= MAX_LISTED_SIZES else f"up to {atom_counts[-1]}"
    return SpacegroupError(
        f"spacegroup must be compatible with the formula; got {request.spacegroup}. "
        f"{composition} cannot fit space group {request.spacegroup}: "
        + ("the cell lacks its symmetry, or " if request.lattices else "")
        + f"its Wyckoff positions do not add up to a primitive cell of {sizes} atoms within the size limit. {limit}"
    )
