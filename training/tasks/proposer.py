"""Batches, loss and match rate of the symmetry proposer."""

import numpy as np
import torch
from torch import Tensor

from ase_uflow._utils.ragged import mark_run_starts
from ase_uflow.crystal.constants import GROUP_COUNT
from ase_uflow.model.batch import OrbitBatch
from ase_uflow.model.dataset import DatasetSplit
from ase_uflow.model.proposer.beam_search import search_labels
from ase_uflow.model.proposer.constraints import FormulaBatch
from ase_uflow.model.proposer.network import Proposer

from ..data.sample_weights import compute_laboratory_weights
from ..data.substitution import ElementSubstitution
from ..recipe import ProposerRecipe
from .base import VALIDATION_TOP_COUNT


def _compute_exclusive_cumsum(values: np.ndarray, is_start: np.ndarray) -> np.ndarray:
    """Return the sum of the `values` before each one, restarting wherever `is_start` is True."""
    totals = np.cumsum(values) - values
    return totals - totals[is_start][np.cumsum(is_start) - 1]


def compute_label_log_probability(proposer: Proposer, orbits: OrbitBatch) -> Tensor:
    """Return the log probability (structures,) of the formula units, space group and sites, given the formula."""
    tables, constraints, to_tensor = proposer.tables, proposer.constraints, proposer.to_tensor
    counts, batch_index, indices = orbits.count_elements(tables), orbits.batch_index, np.arange(len(orbits))
    formulas = FormulaBatch.from_counts(counts, tables)
    formula_units, atom_counts = np.gcd.reduce(counts, axis=1), counts.sum(axis=1)
    embeddings = proposer.encode(formulas)

    def gather_targets(log_probabilities: Tensor, targets: np.ndarray) -> Tensor:
        return log_probabilities.gather(1, to_tensor(targets)[:, None])[:, 0]

    unit_scores = proposer.score_formula_units(embeddings, constraints.get_allowed_formula_units(formulas))
    total = gather_targets(unit_scores, formula_units)
    cell_states = proposer.embed_cell(embeddings, indices, formula_units, atom_counts)
    group_scores = proposer.score_groups(cell_states, constraints.get_allowed_groups(formulas, indices, formula_units))
    total = total + gather_targets(group_scores, orbits.groups)

    order = np.lexsort((counts[batch_index, orbits.numbers], batch_index))  # stable, so ties stay in canonical order
    numbers, sites, groups = orbits.numbers[order], orbits.sites[order], orbits.groups[batch_index]
    is_element_start = mark_run_starts(batch_index, numbers)
    entries = embeddings.entries[to_tensor(np.cumsum(is_element_start) - 1)]
    assigned_atoms = _compute_exclusive_cumsum(tables.multiplicity[sites], is_element_start)
    remaining_atoms = counts[batch_index, numbers] - assigned_atoms
    previous_sites = np.where(is_element_start, 0, np.roll(sites, 1))
    occupied_bits = _compute_exclusive_cumsum(constraints.get_site_bits(groups, sites), mark_run_starts(batch_index))

    updates = proposer.embed_sites(entries, sites).float()
    prefix_sums = torch.cumsum(updates, dim=0) - updates
    initial_states = cell_states + proposer.embed_groups(orbits.groups) - prefix_sums[to_tensor(orbits.starts)]
    states = initial_states[to_tensor(batch_index)] + prefix_sums
    allowed_sites = constraints.get_allowed_sites(groups, remaining_atoms, previous_sites, occupied_bits)
    site_scores = proposer.score_sites(states, entries, remaining_atoms, previous_sites, allowed_sites)
    return total.index_add(0, to_tensor(batch_index), gather_targets(site_scores, sites - tables.first_site[groups]))


class ProposerTask:
    """The `Task` of the proposer."""

    def __init__(self, proposer: Proposer, split: DatasetSplit, recipe: ProposerRecipe) -> None:
        self.split = split
        self.recipe = recipe
        self.tables = proposer.tables
        self.orbits = split.orbits
        self.substitution = ElementSubstitution(self.orbits, self.tables)

    def compute_sample_weights(self) -> np.ndarray:
        """Return the laboratory weights, divided by the number of elements to the power `simplicity`."""
        counts = self.orbits.count_elements(self.tables)
        element_counts = np.count_nonzero(counts, axis=1).astype(float)
        weights = compute_laboratory_weights(self.split, counts, self.recipe.laboratory)
        return weights / element_counts**self.recipe.simplicity

    def compute_match_rate(self, network: Proposer, indices: np.ndarray, rng: np.random.Generator) -> float:
        """Return the fraction of structures whose label is among the most probable for their cell's atom counts."""
        orbits = self.orbits.take(indices)
        counts = orbits.count_elements(network.tables)
        allowed_units = np.arange(network.architecture.max_atoms + 1) == np.gcd.reduce(counts, axis=1)[:, None]
        predictions, _ = search_labels(network, counts, allowed_units, np.ones(GROUP_COUNT), VALIDATION_TOP_COUNT)
        numbers, sites = (np.split(column, orbits.starts[1:]) for column in (orbits.numbers, orbits.sites))
        matches = [
            any(np.array_equal([label.numbers, label.sites], target) for label in labels)
            for labels, *target in zip(predictions, numbers, sites, strict=True)
        ]
        return float(np.mean(matches))

    def compute_loss(
        self,
        network: Proposer,
        ema_network: Proposer,
        indices: np.ndarray,
        progress: float,
        substitution_probability: float,
        rng: np.random.Generator,
    ) -> Tensor:
        """Return the mean negative log probability of the labels."""
        orbits, _ = self.substitution.substitute_elements(self.orbits.take(indices), substitution_probability, rng)
        return -compute_label_log_probability(network, orbits).mean()
