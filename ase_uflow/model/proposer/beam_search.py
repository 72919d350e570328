"""Beam search for the proposer's most probable labels, batched over formulas."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..._utils.ragged import compute_run_offsets
from ...crystal.constants import GROUP_COUNT
from ..batch import OrbitBatch
from ..tables import SymmetryTables
from .constraints import FormulaBatch
from .network import FormulaEmbeddings, Proposer

MIN_PROBABILITY = 1e-300  # keeps logarithms and ratios of probabilities finite


class Label(NamedTuple):
    """A space group and the element and Wyckoff position of each orbit, in canonical order."""

    probability: float
    formula_units: int  # reduced formulas in the primitive cell
    group: int
    numbers: np.ndarray  # (tokens,) atomic numbers
    sites: np.ndarray  # (tokens,)
    codes: np.ndarray  # (tokens,) as in `OrbitBatch`
    is_reassigned: bool = False  # whether the elements divide the orbits differently from the type of `codes`


def batch_labels(labels: Sequence[Label]) -> OrbitBatch:
    """Return a batch with one crystal for each of `labels`."""
    return OrbitBatch(
        groups=np.array([label.group for label in labels]),
        token_counts=np.array([len(label.sites) for label in labels]),
        numbers=np.concatenate([label.numbers for label in labels]),
        sites=np.concatenate([label.sites for label in labels]),
        codes=np.concatenate([label.codes for label in labels]),
    )


def unbatch_labels(
    batch: OrbitBatch, probabilities: np.ndarray, formula_units: np.ndarray, *, is_reassigned: bool = False
) -> list[Label]:
    """Return a label for each crystal of `batch`, with its entries of `probabilities` and `formula_units`."""
    ends = (batch.starts + batch.token_counts).tolist()
    tokens = map(slice, batch.starts.tolist(), ends)
    crystals = zip(probabilities.tolist(), formula_units.tolist(), batch.groups.tolist(), tokens, strict=True)
    return [
        Label(probability, units, group, batch.numbers[rows], batch.sites[rows], batch.codes[rows], is_reassigned)
        for probability, units, group, rows in crystals
    ]


@dataclass
class _Beam:
    """The k partial labels of all formulas. Arrays have shape (k,) unless stated."""

    formula_indices: np.ndarray
    scores: np.ndarray  # log of the probability times the group weight
    formula_units: np.ndarray
    groups: np.ndarray
    entry_indices: np.ndarray  # the current element, as an entry of the `FormulaBatch`
    remaining_atoms: np.ndarray
    previous_sites: np.ndarray
    occupied_bits: np.ndarray
    orbits: np.ndarray  # (k, steps, 2) atomic number and site of each orbit so far
    state: Tensor  # (k, width)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


class _Hypothesis(NamedTuple):
    """A completed row of a `_Beam`."""

    score: float
    formula_units: int
    group: int
    orbits: np.ndarray  # (orbits, 2) atomic number and site


def _select_top_scores(
    formula_indices: np.ndarray, scores: np.ndarray, allowed: np.ndarray, beam_width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of each formula's `beam_width` highest `allowed` `scores` (k, choices)."""
    rows, columns = np.nonzero(allowed)
    order = np.lexsort((-scores[rows, columns], formula_indices[rows]))
    order = order[compute_run_offsets(formula_indices[rows[order]]) < beam_width]
    return rows[order], columns[order]


def _start_beam(
    proposer: Proposer,
    formulas: FormulaBatch,
    embeddings: FormulaEmbeddings,
    unit_scores: np.ndarray,
    group_weights: np.ndarray,
    beam_width: int,
) -> _Beam:
    """Choose the formula units, among those with finite `unit_scores`, and the space group."""
    formula_indices, formula_units = np.nonzero(np.isfinite(unit_scores))
    atom_counts = formulas.atom_counts[formula_indices] * formula_units
    state = proposer.embed_cell(embeddings, formula_indices, formula_units, atom_counts)
    allowed = proposer.constraints.get_allowed_groups(formulas, formula_indices, formula_units)
    weights = group_weights[formula_indices, formula_units]
    scores = unit_scores[formula_indices, formula_units, None] + proposer.score_groups(state, allowed).cpu().numpy()
    scores += np.log(weights.clip(min=MIN_PROBABILITY))
    min_orbits = proposer.constraints.count_min_orbits(formulas, formula_indices, formula_units)
    is_viable = allowed & (weights > 0) & (min_orbits <= proposer.architecture.max_orbits)
    if beam_width < GROUP_COUNT:  # no score below the `beam_width` best of any one row can be selected
        row_bounds = np.partition(np.where(is_viable, scores, -np.inf), -beam_width, axis=1)[:, -beam_width]
        bounds = np.full(len(formulas), -np.inf)
        np.maximum.at(bounds, formula_indices, row_bounds)
        is_viable &= scores >= bounds[formula_indices, None]
    rows, groups = _select_top_scores(formula_indices, scores, is_viable, beam_width)
    entry_indices = formulas.starts[formula_indices[rows]]
    return _Beam(
        formula_indices=formula_indices[rows],
        scores=scores[rows, groups],
        formula_units=formula_units[rows],
        groups=groups,
        entry_indices=entry_indices,
        remaining_atoms=formulas.counts[entry_indices] * formula_units[rows],
        previous_sites=np.zeros_like(rows),
        occupied_bits=np.zeros_like(rows),
        orbits=np.empty((len(rows), 0, 2), dtype=np.int64),
        state=state[rows] + proposer.embed_groups(groups),
    )


def _extend_beam(
    proposer: Proposer,
    formulas: FormulaBatch,
    embeddings: FormulaEmbeddings,
    beam: _Beam,
    min_scores: np.ndarray,
    beam_width: int,
) -> _Beam:
    """Add one orbit to each partial label, and keep the best extensions that exceed `min_scores` (formulas,)."""
    constraints, remaining_atoms, previous_sites = proposer.constraints, beam.remaining_atoms, beam.previous_sites
    sites, allowed = constraints.get_allowed_sites(beam.groups, remaining_atoms, previous_sites, beam.occupied_bits)
    entries = embeddings.entries[beam.entry_indices]
    site_scores = proposer.score_sites(beam.state, entries, remaining_atoms, previous_sites, (sites, allowed))
    scores = beam.scores[:, None] + site_scores.cpu().numpy()
    is_viable = allowed & (scores > min_scores[beam.formula_indices, None])
    rows, columns = _select_top_scores(beam.formula_indices, scores, is_viable, beam_width)
    beam, new_sites = beam.take(rows), sites[rows, columns]
    beam.scores, beam.previous_sites = scores[rows, columns], new_sites
    beam.remaining_atoms -= proposer.tables.multiplicity[new_sites]
    beam.occupied_bits |= constraints.get_site_bits(beam.groups, new_sites)
    beam.orbits = np.hstack([beam.orbits, np.stack([formulas.numbers[beam.entry_indices], new_sites], axis=1)[:, None]])
    beam.state = beam.state + proposer.embed_sites(entries[rows], new_sites)
    return beam


def _build_label(hypothesis: _Hypothesis, group_weights: np.ndarray, tables: SymmetryTables) -> Label:
    """Sort the orbits canonically, and divide the formula's `group_weights` (formula units, 231) out of the score."""
    score, formula_units, group, orbits = hypothesis
    numbers, sites = orbits[np.argsort(tables.element_rank[orbits[:, 0]], kind="stable")].T
    probability = max(float(np.exp(score) / group_weights[formula_units, group]), MIN_PROBABILITY)
    return Label(probability, int(formula_units), int(group), numbers, sites, np.zeros_like(sites))


@torch.inference_mode()
def search_labels(
    proposer: Proposer, counts: np.ndarray, allowed_units: np.ndarray, group_weights: np.ndarray, beam_width: int
) -> tuple[list[list[Label]], np.ndarray]:
    """Find the most probable labels of each formula.

    Args:
        proposer: The label distribution.
        counts: Atoms of each element (formulas, 119).
        allowed_units: Mask (formulas, max_atoms + 1) of the formula units that a primitive cell may have.
        group_weights: Broadcastable to (formulas, max_atoms + 1, 231). The search maximises probability times
            weight, and 0 excludes a group. The weights do not enter the returned probabilities.
        beam_width: The maximum number of partial labels, and of returned labels, for each formula.

    Returns:
        Each formula's labels, best first, with probabilities conditional on `allowed_units`; and the unconditional
        probabilities (formulas, max_atoms + 1) of the formula units.
    """
    formulas = FormulaBatch.from_counts(counts, proposer.tables)
    embeddings = proposer.encode(formulas)
    supported_units = proposer.constraints.get_allowed_formula_units(formulas)
    unit_log_probabilities = proposer.score_formula_units(embeddings, supported_units).cpu().numpy().astype(float)
    unit_scores = np.where(allowed_units, unit_log_probabilities, -np.inf)
    unit_scores -= np.logaddexp.reduce(unit_scores, axis=1, keepdims=True)
    group_weights = np.broadcast_to(group_weights, (*allowed_units.shape, GROUP_COUNT))
    beam = _start_beam(proposer, formulas, embeddings, unit_scores, group_weights, beam_width)
    completed: list[list[_Hypothesis]] = [[] for _ in counts]
    min_scores = np.full(len(counts), -np.inf)  # the lowest completed score, once a formula has `beam_width` labels
    for _ in range(proposer.architecture.max_orbits):  # each iteration adds one orbit
        if not len(beam.scores):
            break
        beam = _extend_beam(proposer, formulas, embeddings, beam, min_scores, beam_width)
        is_element_complete = beam.remaining_atoms == 0
        is_last_element = beam.entry_indices + 1 == (formulas.starts + formulas.element_counts)[beam.formula_indices]
        is_complete = is_element_complete & is_last_element
        for row in np.flatnonzero(is_complete):
            hypothesis = _Hypothesis(beam.scores[row], beam.formula_units[row], beam.groups[row], beam.orbits[row])
            completed[beam.formula_indices[row]].append(hypothesis)
        for index in np.unique(beam.formula_indices[is_complete]):
            completed[index] = sorted(completed[index], key=lambda hypothesis: -hypothesis.score)[:beam_width]
            if len(completed[index]) == beam_width:
                min_scores[index] = completed[index][-1].score
        beam, is_element_complete = beam.take(np.flatnonzero(~is_complete)), is_element_complete[~is_complete]
        beam.entry_indices += is_element_complete
        element_atoms = formulas.counts[beam.entry_indices] * beam.formula_units
        beam.remaining_atoms = np.where(is_element_complete, element_atoms, beam.remaining_atoms)
        beam.previous_sites = np.where(is_element_complete, 0, beam.previous_sites)

    labels = [
        [_build_label(hypothesis, weights, proposer.tables) for hypothesis in hypotheses]
        for hypotheses, weights in zip(completed, group_weights, strict=True)
    ]
    return labels, np.exp(unit_log_probabilities)
