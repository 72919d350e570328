"""Episodes, loss and match rate of the type scorer.

An episode divides the structures of one stoichiometry into a query set and a support set, with no formula in both. The
statistics of each type come from the support set, and the scorer must predict the types of the queries. This matches
its use, which is to score a formula that it has not seen.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ase_uflow._utils.ragged import mark_run_starts
from ase_uflow.crystal.constants import ELEMENT_COUNT
from ase_uflow.model.dataset import DatasetSplit
from ase_uflow.model.proposer.type_scorer import Stoichiometry, TypeScorer, TypeStatistics

from ..data.sample_weights import compute_laboratory_weights
from ..data.structure_types import TypeAssignment
from ..recipe import ScorerRecipe
from .base import VALIDATION_TOP_COUNT

FORMULA_HASH_RANGE = 2**56
WEIGHT_EPSILON = 1e-9  # keeps the loss finite for a batch without queries


@dataclass(frozen=True)
class EpisodeConfig:
    """The size and weight of an episode."""

    query_fraction: float = 0.1  # of the structures of a stoichiometry
    max_query_count: int = 64
    # A query is repeated in proportion to the query count. These two exponents divide that out, and so sum to 1.
    sampling_exponent: float = 0.8
    loss_exponent: float = 0.2
    singleton_weight: float = 1e-3  # sample weight of a structure that has no support set


EPISODES = EpisodeConfig()


@dataclass(frozen=True, eq=False)
class _StoichiometryGroup:
    """Structures that have one stoichiometry and a known type."""

    stoichiometry: Stoichiometry
    numbers: np.ndarray  # (structures, roles) atomic numbers
    types: np.ndarray  # (structures,)
    formula_ids: np.ndarray  # (structures,) equal for polymorphs
    weights: np.ndarray  # (structures,)

    def __len__(self) -> int:
        return len(self.types)

    def take(self, rows: np.ndarray) -> _StoichiometryGroup:
        return _StoichiometryGroup(
            self.stoichiometry, self.numbers[rows], self.types[rows], self.formula_ids[rows], self.weights[rows]
        )


def _compute_type_statistics(scorer: TypeScorer, group: _StoichiometryGroup) -> tuple[np.ndarray, TypeStatistics]:
    """Return the sorted types that occur in `group`, and the weighted statistics of their members' embeddings."""
    types, type_indices, member_counts = np.unique(group.types, return_inverse=True, return_counts=True)
    total_weights = np.bincount(type_indices, group.weights)
    index = scorer.to_tensor(type_indices)
    fractions = scorer.to_tensor(group.weights / total_weights[type_indices])
    embeddings = scorer.embed(group.numbers, group.stoichiometry)

    def average_by_type(values: Tensor) -> Tensor:
        return values.new_zeros(len(types), *values.shape[1:]).index_add(0, index, values * fractions[:, None, None])

    centres = average_by_type(embeddings)
    spreads = average_by_type((embeddings - centres[index]).square()).sum(dim=2)
    support = scorer.to_tensor(np.log(np.column_stack([member_counts, total_weights / member_counts])))
    return types, TypeStatistics(centres, spreads, support)


class ScorerTask:
    """The `Task` of the type scorer. The support sets come from `support_task`, or by default from `split` itself."""

    def __init__(
        self,
        scorer: TypeScorer,
        split: DatasetSplit,
        assignment: TypeAssignment,
        recipe: ScorerRecipe,
        support_task: ScorerTask | None = None,
    ) -> None:
        self.support_task = support_task
        orbits, types = split.orbits, assignment.types
        counts = orbits.count_elements(scorer.tables)
        weights = compute_laboratory_weights(split, counts, recipe.laboratory)
        reduced_counts = counts // np.gcd.reduce(counts, axis=1, keepdims=True)
        formula_ids = reduced_counts @ np.random.default_rng(0).integers(FORMULA_HASH_RANGE, size=ELEMENT_COUNT)
        numbers_by_role = orbits.numbers[np.lexsort((assignment.codes, orbits.batch_index))]
        role_numbers = numbers_by_role[mark_run_starts(orbits.batch_index, numbers_by_role)]
        role_counts = np.count_nonzero(counts, axis=1)
        role_starts = np.cumsum(role_counts) - role_counts

        self.groups: list[_StoichiometryGroup] = []
        # The group of each structure and its row in that group, or -1 for an unknown type
        self.group_indices, self.row_indices = np.full((2, len(split)), -1)
        keys = scorer.type_index.stoichiometry_keys[types]
        order = np.flatnonzero(types >= 0)[np.argsort(keys[types >= 0], kind="stable")]
        for rows in np.split(order, np.flatnonzero(mark_run_starts(keys[order]))[1:]) if len(order) else []:
            stoichiometry = tuple(sorted(filter(None, reduced_counts[rows[0]].tolist())))
            numbers = role_numbers[role_starts[rows, None] + np.arange(len(stoichiometry))]
            self.group_indices[rows], self.row_indices[rows] = len(self.groups), np.arange(len(rows))
            self.groups.append(
                _StoichiometryGroup(stoichiometry, numbers, types[rows], formula_ids[rows], weights[rows])
            )
        self.group_by_stoichiometry = {group.stoichiometry: group for group in self.groups}

    def compute_sample_weights(self) -> np.ndarray:
        """Return weights that fall with the query count, so that each structure is a query about equally often."""
        sizes = np.array([*map(len, self.groups), 1])[self.group_indices]
        query_counts = np.clip(EPISODES.query_fraction * sizes, 1, EPISODES.max_query_count)
        return np.where(sizes > 1, 1, EPISODES.singleton_weight) / query_counts**EPISODES.sampling_exponent

    def _run_episode(self, scorer: TypeScorer, queries: _StoichiometryGroup) -> tuple[Tensor, Tensor]:
        """Return the log probabilities (queries, classes) and the target classes (queries,).

        Class 0 is "no known type". The others are each type with each assignment of elements to its roles.
        """
        group = (self.support_task or self).group_by_stoichiometry[queries.stoichiometry]
        support = group.take(np.flatnonzero(~np.isin(group.formula_ids, queries.formula_ids)))
        if not len(support):
            log_probabilities = scorer.unknown_type_head.bias.expand(len(queries), 1) * 0
            return log_probabilities, scorer.to_tensor(np.zeros_like(queries.types))
        types, statistics = _compute_type_statistics(scorer, support)
        embeddings = scorer.embed(queries.numbers, queries.stoichiometry)
        log_odds = scorer(embeddings, types, statistics, queries.stoichiometry)
        type_indices = np.searchsorted(types, queries.types).clip(max=len(types) - 1)
        # The elements of a query are in role order, which is assignment 0.
        targets = np.where(types[type_indices] == queries.types, 1 + type_indices * log_odds.shape[2], 0)
        return torch.nn.functional.pad(log_odds.flatten(1), (1, 0)).log_softmax(dim=1), scorer.to_tensor(targets)

    def _sample_queries(self, indices: np.ndarray, rng: np.random.Generator) -> list[_StoichiometryGroup]:
        """Return a query set for each stoichiometry in `indices`. In training, random structures are added to it."""
        query_sets = []
        group_indices = self.group_indices[indices]
        for group_index in np.unique(group_indices[group_indices >= 0]):
            group, rows = self.groups[group_index], self.row_indices[indices][group_indices == group_index]
            if self.support_task is None:
                extra_count = min(int(EPISODES.query_fraction * len(group)), EPISODES.max_query_count)
                rows = np.union1d(rows, rng.integers(len(group), size=extra_count))
            query_sets.append(group.take(rows))
        return query_sets

    def compute_match_rate(self, network: TypeScorer, indices: np.ndarray, rng: np.random.Generator) -> float:
        """Return the fraction of structures whose type is among the most probable for their reduced formula."""
        match_count = 0
        for queries in self._sample_queries(indices, rng):
            log_probabilities, targets = self._run_episode(network, queries)
            ranks = (log_probabilities[:, 1:] > log_probabilities.gather(1, targets[:, None])).sum(dim=1)
            match_count += int(((ranks < VALIDATION_TOP_COUNT) & (targets > 0)).sum())
        return match_count / len(indices)

    def compute_loss(
        self,
        network: TypeScorer,
        ema_network: TypeScorer,
        indices: np.ndarray,
        progress: float,
        substitution_probability: float,
        rng: np.random.Generator,
    ) -> Tensor:
        """Return the weighted mean cross-entropy of the queries."""
        # Every parameter needs a gradient, so that all processes reduce tensors of the same size.
        total = 0 * torch.stack([parameter.sum() for parameter in network.parameters()]).sum()
        total_weight = WEIGHT_EPSILON
        with torch.autocast(network.centres.device.type, enabled=False):  # bf16 would cancel the squared distances
            for queries in self._sample_queries(indices, rng):
                log_probabilities, targets = self._run_episode(network, queries)
                weights = queries.weights / len(queries) ** EPISODES.loss_exponent
                total = total - log_probabilities.gather(1, targets[:, None])[:, 0] @ network.to_tensor(weights)
                total_weight += weights.sum()
        return total / total_weight

    @torch.no_grad()
    def update_type_statistics(self, scorer: TypeScorer) -> None:
        """Store in `scorer` the statistics of each type in this split, computed from all its members."""
        for group in self.groups:
            types, statistics = _compute_type_statistics(scorer, group)
            roles = scorer.to_tensor(scorer.type_index.first_role[types, None] + np.arange(len(group.stoichiometry)))
            scorer.centres[roles] = statistics.centres
            scorer.spreads[roles] = statistics.spreads
            scorer.support[scorer.to_tensor(types)] = statistics.support
