"""The network that scores structure types for a formula, and the assignments of its elements to their roles.

It embeds each element of a formula in a latent space, conditional on the other elements. Each role of each type has a
centre and a spread in that space, and a type scores highly if the formula's elements lie near the centres of its roles.
"""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..._utils.devices import to_tensor
from ..._utils.permutations import enumerate_tied_permutations
from ...crystal.constants import ELEMENT_COUNT
from ..layers import make_embedding, make_mlp, zero_parameters
from ..tables import DESCRIPTOR_COUNT, SymmetryTables
from .role_pools import RolePoolIndex
from .vocabulary import TypeIndex, Vocabulary

MAX_ASSIGNMENTS = 120  # all permutations of five elements with equal counts

# Trained weights depend on these values.
ELEMENT_WIDTH = 32
ELEMENT_EMBEDDING_STD = 0.05
ENCODER_HIDDEN_WIDTH = 96
HEAD_HIDDEN_WIDTH = 32
SPREAD_OFFSET = 0.05  # keeps the log spread of a type with one member finite
TAIL_EXPONENT_SCALE = 4
SUPPORT_WEIGHT = 0.7  # fixed coefficient of a type's log support in its prior

type Stoichiometry = tuple[int, ...]  # the reduced atom counts, ascending


class Assignments(NamedTuple):
    """The ways to assign to each role an element with the same count."""

    element_indices: np.ndarray  # (assignments, roles) indices into the formula's elements
    pairs: np.ndarray  # (2, pairs) element index and role index of each pair with equal counts
    incidence: np.ndarray  # (assignments, pairs) 1 if the assignment contains the pair, otherwise 0


@cache
def enumerate_assignments(stoichiometry: Stoichiometry) -> Assignments:
    """Return up to `MAX_ASSIGNMENTS` assignments for `stoichiometry`. The first is the identity."""
    indices = range(len(stoichiometry))
    element_indices = np.array(enumerate_tied_permutations(indices, stoichiometry.__getitem__, MAX_ASSIGNMENTS))
    pairs = np.array(np.nonzero(np.equal.outer(stoichiometry, stoichiometry)))
    return Assignments(element_indices, pairs, (element_indices[:, pairs[1]] == pairs[0]).astype(float))


class TypeStatistics(NamedTuple):
    """Statistics of the training crystals (members) of types that share a stoichiometry."""

    centres: Tensor  # (types, roles, width) mean embedding of the members
    spreads: Tensor  # (types, roles) mean squared distance of the members from the centre
    support: Tensor  # (types, 2) logarithms of the member count and of the mean member weight


def _evaluate_kernels(queries: Tensor, centres: Tensor, kernels: Tensor) -> Tensor:
    """Return a heavy-tailed log kernel (..., queries, roles) of the distance from each query to each role's centre.

    The shapes are (..., queries, width), (..., roles, width) and (..., roles, 3).
    """
    log_scale, tail, offset = kernels.unsqueeze(-3).unbind(dim=-1)
    squared_norms = queries.square().sum(dim=-1).unsqueeze(-1) + centres.square().sum(dim=-1).unsqueeze(-2)
    squared_distances = (squared_norms - 2 * queries @ centres.mT).clamp(min=0)
    exponent = TAIL_EXPONENT_SCALE * functional.softplus(tail)
    return offset - exponent * torch.log1p(squared_distances * (-log_scale).exp())


class TypeScorer(nn.Module):
    """Scores the types of `vocabulary`. The buffers hold the `TypeStatistics` of all types, with roles concatenated."""

    centres: Tensor
    spreads: Tensor
    support: Tensor

    def __init__(self, width: int, tables: SymmetryTables, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.tables, self.type_index = tables, TypeIndex(vocabulary, tables)
        self.element = make_embedding(ELEMENT_COUNT, ELEMENT_WIDTH, std=ELEMENT_EMBEDDING_STD)
        self.element_encoder = make_mlp(ELEMENT_WIDTH + DESCRIPTOR_COUNT, ENCODER_HIDDEN_WIDTH, ELEMENT_WIDTH)
        self.context_encoder = make_mlp(3 * ELEMENT_WIDTH + 2, ENCODER_HIDDEN_WIDTH, width)
        self.element_projection = nn.Linear(ELEMENT_WIDTH, width)
        self.kernel = make_mlp(5, HEAD_HIDDEN_WIDTH, 3)  # role features -> log scale, tail exponent and offset
        self.prior = make_mlp(6, HEAD_HIDDEN_WIDTH, 1)  # support and cell features -> log prior
        self.unknown_type_head = zero_parameters(nn.Linear(3, 1))
        self.register_buffer("centres", torch.zeros(len(self.type_index.role_counts), width))
        self.register_buffer("spreads", torch.zeros(len(self.type_index.role_counts)))
        self.register_buffer("support", torch.zeros(len(vocabulary), 2))

    @cached_property
    def role_pools(self) -> RolePoolIndex:
        return RolePoolIndex(self.type_index, self.tables)

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Return `array` as a tensor on the network's device."""
        return to_tensor(array, self.centres.device)

    def embed(self, numbers: np.ndarray, stoichiometry: Stoichiometry) -> Tensor:
        """Return the latent points (formulas, elements, width) of the atomic `numbers` (formulas, elements)."""
        table = self.element_encoder(torch.cat([self.element.weight, self.to_tensor(self.tables.descriptors)], dim=1))
        elements = table[self.to_tensor(numbers)]
        fractions = self.to_tensor(np.array(stoichiometry) / sum(stoichiometry))[:, None]
        context = (elements * fractions).sum(dim=1, keepdim=True) - elements * fractions
        amounts = torch.cat([fractions, fractions.log() / 2], dim=1).expand(len(numbers), -1, -1)
        projected = self.element_projection(elements)
        return projected + self.context_encoder(torch.cat([elements, context, elements * context, amounts], dim=2))

    def get_type_statistics(self, types: np.ndarray, stoichiometry: Stoichiometry) -> TypeStatistics:
        """Return the stored statistics of the type indices `types`, which all have this `stoichiometry`."""
        roles = self.to_tensor(self.type_index.first_role[types, None] + np.arange(len(stoichiometry)))
        return TypeStatistics(self.centres[roles], self.spreads[roles], self.support[self.to_tensor(types)])

    def _compute_kernels(
        self, log_members: Tensor, spreads: Tensor, fractions: np.ndarray, atom_counts: np.ndarray
    ) -> Tensor:
        """Return the kernel parameters (..., 3) of roles. The other arguments broadcast to the shape of `spreads`."""
        size_features = self.to_tensor(fractions), self.to_tensor(np.log(atom_counts))
        features = log_members / 2, (-log_members).exp(), (spreads + SPREAD_OFFSET).log() / 2, *size_features
        return self.kernel(torch.stack(torch.broadcast_tensors(*features), dim=-1))

    def _compute_log_priors(self, types: np.ndarray, support: Tensor) -> Tensor:
        """Return the part of the logit (types, 1) that does not depend on the elements."""
        index = self.type_index
        sizes = index.atom_counts, index.formula_units, index.vocabulary.orbit_counts, index.operation_counts
        log_sizes = self.to_tensor(np.log(np.column_stack([size[types] for size in sizes])))
        features = torch.cat([support, log_sizes], dim=1)
        return self.prior(features / 2) + SUPPORT_WEIGHT * support.sum(dim=1, keepdim=True)

    def score_types(self, types: np.ndarray) -> Tensor:
        """Return the stored types' part of the logit (types,) that does not depend on the elements."""
        return self._compute_log_priors(types, self.support[self.to_tensor(types)])[:, 0]

    def score_roles(self, points: Tensor, roles: np.ndarray) -> Tensor:
        """Return the score (elements, roles) of each of `points` (elements, width) in each of the stored `roles`."""
        types, rows = self.type_index.role_types[roles], self.to_tensor(roles)
        atom_counts, log_members = self.type_index.atom_counts[types], self.support[self.to_tensor(types), 0]
        fractions = self.type_index.role_counts[roles] / atom_counts
        kernels = self._compute_kernels(log_members, self.spreads[rows], fractions, atom_counts)
        return _evaluate_kernels(points, self.centres[rows], kernels)

    def forward(
        self, points: Tensor, types: np.ndarray, statistics: TypeStatistics, stoichiometry: Stoichiometry
    ) -> Tensor:
        """Return logits (formulas, types, assignments) for the `points` from `embed`. An unknown type has logit 0."""
        _, (pair_elements, pair_roles), incidence = enumerate_assignments(stoichiometry)
        element_count, formula_atoms = len(stoichiometry), sum(stoichiometry)
        fractions, atom_counts = np.array(stoichiometry) / formula_atoms, self.type_index.atom_counts[types, None]
        kernels = self._compute_kernels(statistics.support[:, :1], statistics.spreads, fractions, atom_counts)
        queries, centres = points.transpose(0, 1)[pair_elements], statistics.centres.transpose(0, 1)[pair_roles]
        pair_scores = _evaluate_kernels(queries, centres, kernels.transpose(0, 1)[pair_roles])
        log_prior = self._compute_log_priors(types, statistics.support)
        unknown_logit = self.unknown_type_head(self.to_tensor(np.log([len(types), element_count, formula_atoms])))
        return torch.einsum("pft,ap->fta", pair_scores, self.to_tensor(incidence)) + log_prior - unknown_logit
