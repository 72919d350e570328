"""The baseline backbone of the uFlowCSP paper: a periodic message-passing network of the DiffCSP family.

Messages depend only on the cell's log strain and on differences of fractional coordinates. The velocity is therefore
invariant to rotations, origin shifts and lattice translations, and equivariant to permutations of the atoms.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ase_uflow.model.architecture import Architecture
from ase_uflow.model.conditioning import ConditioningEmbeddings
from ase_uflow.model.layers import make_mlp, zero_parameters
from ase_uflow.model.model import BACKBONES as SHIPPED_BACKBONES
from ase_uflow.model.model import Backbones
from ase_uflow.model.network import VelocityNetwork
from ase_uflow.model.representation import FractionalRepresentation
from ase_uflow.model.tables import SymmetryTables
from ase_uflow.model.tokens import Tokens

HARMONIC_COUNT = 10
EDGE_FEATURE_COUNT = 6 * HARMONIC_COUNT + 6  # a sine and a cosine for each axis and harmonic, and the strain


def _subtract_mean(tokens: Tokens, vectors: Tensor) -> Tensor:
    """Return `vectors` (atoms, 3) minus their mean in each structure."""
    return vectors - tokens.average_by_crystal(vectors)[tokens.batch_index]


class TorusRepresentation(FractionalRepresentation):
    """Fractional coordinates with a uniform prior and minimum-image paths."""

    def project_noise(self, tokens: Tokens, gaussian: Tensor) -> Tensor:
        noise = super().project_noise(tokens, gaussian)
        return torch.cat([self.POSITION_SCALE * (torch.special.ndtr(noise[:, :3]) - 0.5), noise[:, 3:]], dim=1)

    def compute_velocity(self, tokens: Tokens, clean: Tensor, noise: Tensor) -> Tensor:
        """Return the minimum-image velocity without its mean, which a translation-invariant network cannot predict."""
        differences = noise - clean
        wrapped = differences[:, :3] - self.POSITION_SCALE * (differences[:, :3] / self.POSITION_SCALE).round()
        return torch.cat([_subtract_mean(tokens, wrapped), differences[:, 3:]], dim=1)


class Edges(NamedTuple):
    """Every ordered pair of atoms within each structure."""

    receivers: Tensor  # (edges,)
    senders: Tensor  # (edges,)
    features: Tensor  # (edges, EDGE_FEATURE_COUNT)
    inverse_degrees: Tensor  # (atoms, 1)

    @classmethod
    def from_tokens(cls, tokens: Tokens, z: Tensor) -> Self:
        """Build the edges at the state `z` (atoms, channels)."""
        degrees = tokens.token_counts[tokens.batch_index]
        receivers = torch.repeat_interleave(degrees)
        offsets = torch.arange(len(receivers), device=z.device) - (degrees.cumsum(0) - degrees)[receivers]
        senders = tokens.first_token[tokens.batch_index][receivers] + offsets
        harmonics = torch.arange(1, HARMONIC_COUNT + 1, device=z.device)
        frequencies = 2 * math.pi / TorusRepresentation.POSITION_SCALE * harmonics
        phases = ((z[senders, :3] - z[receivers, :3])[:, :, None] * frequencies).flatten(1)
        features = torch.cat([phases.sin(), phases.cos(), z[receivers, 3:]], dim=1)
        return cls(receivers, senders, features, 1 / degrees[:, None])


class MessagePassingLayer(nn.Module):
    """A residual layer with mean aggregation. Its attribute names are tensor keys in checkpoints."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.message = make_mlp(2 * width + EDGE_FEATURE_COUNT, width, width)
        self.update = make_mlp(2 * width, width, width)

    def forward(self, hidden: Tensor, edges: Edges) -> Tensor:
        nodes = functional.layer_norm(hidden, hidden.shape[-1:])
        endpoints = [functional.embedding(indices, nodes) for indices in (edges.receivers, edges.senders)]
        messages = functional.silu(self.message(torch.cat([*endpoints, edges.features], dim=1))).to(nodes.dtype)
        aggregated = torch.zeros_like(nodes).index_add(0, edges.receivers, messages) * edges.inverse_degrees
        return hidden + functional.silu(self.update(torch.cat([nodes, aggregated], dim=1)))


class GraphNetwork(VelocityNetwork):
    """The mean velocity u(z, r, t) on the torus."""

    def __init__(self, architecture: Architecture, tables: SymmetryTables, code_count: int = 0) -> None:
        super().__init__(architecture, tables, code_count)
        self.representation = TorusRepresentation(tables)
        self.blocks = nn.ModuleList(MessagePassingLayer(architecture.width) for _ in range(architecture.depth))
        self.head = zero_parameters(nn.Linear(architecture.width, self.representation.channels))

    def forward(self, tokens: Tokens, embeddings: ConditioningEmbeddings, z: Tensor, r: Tensor, t: Tensor) -> Tensor:
        hidden = embeddings.tokens + functional.embedding(tokens.batch_index, self.embed_condition(embeddings, r, t))
        edges = Edges.from_tokens(tokens, z)
        for layer in self.blocks:
            hidden = layer(hidden, edges)
        output = self.head(functional.layer_norm(hidden, hidden.shape[-1:])).to(z.dtype)
        velocity = torch.cat([_subtract_mean(tokens, output[:, :3]), output[:, 3:]], dim=1)
        return self.representation.constrain(tokens, velocity)


BACKBONES: Backbones = {**SHIPPED_BACKBONES, "gnn": GraphNetwork}
