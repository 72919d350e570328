"""Labels far beyond the most probable ones, for a search: random samples of the proposer, and every known type."""

import numpy as np
import torch

from ..crystal.constants import ELEMENT_COUNT, GROUP_COUNT
from ..model.proposer.beam_search import Label
from ..model.proposer.constraints import FormulaBatch
from ..model.proposer.network import Proposer
from ..model.proposer.type_scorer import TypeScorer
from ..model.proposer.type_search import merge_structure_types
from .request import CellSizes, GenerationRequest


def merge_cell_sizes(request: GenerationRequest) -> CellSizes:
    """Return the smallest number of copies that `request` allows for each size of the primitive cell."""
    return {units: count for cell_sizes in reversed(request.cell_sizes) for units, count in cell_sizes.items()}


def _count_elements(request: GenerationRequest) -> np.ndarray:
    counts = request.composition.counts
    return np.bincount(list(counts), list(counts.values()), ELEMENT_COUNT).astype(np.int64)


def _compute_group_weights(request: GenerationRequest, max_atoms: int) -> np.ndarray:
    """Return the weights (max_atoms + 1, 231) that `request` gives to formula units and space groups."""
    weights = np.zeros((max_atoms + 1, GROUP_COUNT))
    for formula_units in merge_cell_sizes(request):
        weights[formula_units] = request.get_group_weights(formula_units)
    return weights


@torch.inference_mode()
def compute_cell_probabilities(proposer: Proposer, request: GenerationRequest) -> np.ndarray:
    """Return the probability (max_atoms + 1, 231) of formula units and space group, times the weight in `request`."""
    constraints, formulas = (
        proposer.constraints,
        FormulaBatch.from_counts(_count_elements(request)[None], proposer.tables),
    )
    embeddings, formula_units = proposer.encode(formulas), np.array(list(merge_cell_sizes(request)))
    unit_scores = proposer.score_formula_units(embeddings, constraints.get_allowed_formula_units(formulas))[0]
    indices = np.zeros_like(formula_units)
    allowed = constraints.get_allowed_groups(formulas, indices, formula_units)
    state = proposer.embed_cell(embeddings, indices, formula_units, formulas.atom_counts[0] * formula_units)
    scores = (
        (unit_scores[formula_units.tolist(), None] + proposer.score_groups(state, allowed)).cpu().numpy().astype(float)
    )
    allowed &= constraints.count_min_orbits(formulas, indices, formula_units) <= proposer.architecture.max_orbits
    probabilities = _compute_group_weights(request, proposer.architecture.max_atoms)
    probabilities[formula_units] *= np.exp(scores) * allowed
    return probabilities


@torch.inference_mode()
def sample_labels(
    proposer: Proposer,
    request: GenerationRequest,
    formula_units: np.ndarray,
    groups: np.ndarray,
    temperatures: np.ndarray,
    rng: np.random.Generator,
) -> list[Label]:
    """Sample the Wyckoff positions of k labels, given their `formula_units`, `groups` and `temperatures`, each (k,).

    A temperature of 1 follows the proposer, and an infinite one chooses sites in proportion to their multiplicity.
    A sample is omitted if its elements compete for a fixed site, or if it exceeds the checkpoint's orbit limit. The
    `probability` of a label is that of its positions at temperature 1, given its size and group.
    """
    constraints, tables = proposer.constraints, proposer.tables
    formulas = FormulaBatch.from_counts(_count_elements(request)[None], tables)
    embeddings = proposer.encode(formulas)
    entries, previous_sites, occupied_bits = np.zeros((3, len(groups)), dtype=np.int64)
    state = proposer.embed_cell(embeddings, entries, formula_units, formulas.atom_counts[0] * formula_units)
    state += proposer.embed_groups(groups)
    remaining_atoms, log_probabilities = formulas.counts[0] * formula_units, np.zeros(len(groups))
    orbits: list[list[tuple[int, int]]] = [[] for _ in groups]
    rows = np.arange(len(groups))
    for _ in range(proposer.architecture.max_orbits):
        if not len(rows):
            break
        progress, embedded = (remaining_atoms[rows], previous_sites[rows]), embeddings.entries[entries[rows].tolist()]
        sites, allowed = constraints.get_allowed_sites(groups[rows], *progress, occupied_bits[rows])
        scores = proposer.score_sites(state[rows.tolist()], embedded, *progress, (sites, allowed)).cpu().numpy()
        uniform_scores = np.log(tables.multiplicity[sites])
        tempered_scores = uniform_scores + (scores - uniform_scores) / temperatures[rows, None]
        noisy_scores = np.where(allowed, tempered_scores + rng.gumbel(size=scores.shape), -np.inf)
        choices = np.arange(len(rows)), noisy_scores.argmax(axis=1)
        state[rows.tolist()] += proposer.embed_sites(embedded, sites[choices])
        is_valid = allowed[choices]
        rows, sites = rows[is_valid], sites[choices][is_valid]
        for row, site in zip(rows, sites, strict=True):
            orbits[row].append((formulas.numbers[entries[row]], site))
        log_probabilities[rows] += scores[choices][is_valid]
        remaining_atoms[rows] -= tables.multiplicity[sites]
        occupied_bits[rows] |= constraints.get_site_bits(groups[rows], sites)
        previous_sites[rows] = sites
        advancing = rows[(remaining_atoms[rows] == 0) & (entries[rows] + 1 < len(formulas.counts))]
        entries[advancing] += 1
        previous_sites[advancing] = 0
        remaining_atoms[advancing] = formulas.counts[entries[advancing]] * formula_units[advancing]
        rows = rows[remaining_atoms[rows] > 0]

    labels = []
    for row in np.flatnonzero(remaining_atoms == 0):
        numbers, sites = np.array(sorted(orbits[row], key=lambda orbit: tables.element_rank[orbit[0]])).T
        probability, units, group = float(np.exp(log_probabilities[row])), int(formula_units[row]), int(groups[row])
        labels.append(Label(probability, units, group, numbers, sites, np.zeros_like(sites)))
    return labels


def list_known_types(scorer: TypeScorer, request: GenerationRequest, max_atoms: int, max_count: int) -> list[Label]:
    """Return up to `max_count` known and reassigned structure types that satisfy `request`, most probable first."""
    weights = _compute_group_weights(request, max_atoms)
    return merge_structure_types(scorer, _count_elements(request), [], weights, 1.0, max_count, reassignment=True)
