"""The Transformer that computes the mean velocity u(z, r, t) of the state z between the times r and t."""

import math
from abc import ABC, abstractmethod
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from .architecture import Architecture
from .conditioning import Conditioning, ConditioningEmbeddings
from .layers import make_mlp, zero_parameters
from .representation import REPRESENTATIONS, Representation
from .tables import SymmetryTables
from .tokens import PackedSequences, Tokens

TIME_HARMONIC_COUNT = 8  # low frequencies limit du/dt, and so the variance of the MeanFlow target
LAYER_NORM_EPSILON = 1e-5
IDENTITY_MODULATION = (0, 1, 1, 0, 1, 1)  # shift, scale and gate of attention, then of the MLP


def _apply_adaptive_norm(hidden: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, functional.layer_norm(hidden, hidden.shape[-1:], eps=LAYER_NORM_EPSILON), scale)


class TransformerBlock(nn.Module):
    """Self-attention and an MLP, each with adaptive layer normalisation and a gated residual connection."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        self.head_count = architecture.heads
        self.query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.attention_output = zero_parameters(nn.Linear(width, width, bias=False))
        self.mlp_input = nn.Linear(width, architecture.mlp_ratio * width, bias=False)
        self.mlp_output = zero_parameters(nn.Linear(architecture.mlp_ratio * width, width, bias=False))

    def apply_attention(self, projected: Tensor, packing: PackedSequences) -> Tensor:
        """Return the attention's output (tokens, width) for the queries, keys and values `projected`."""
        packed = functional.embedding(packing.slot_tokens, projected)
        query, key, value = packed.unflatten(-1, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        # Fused attention has no forward-mode derivative, and torch's softmax is slow on rows this short.
        scores = torch.add(packing.attention_bias, query @ key.mT, alpha=query.shape[-1] ** -0.5)
        exponentials = (scores - scores.detach().amax(dim=-1, keepdim=True)).exp()
        weights = exponentials / exponentials.sum(dim=-1, keepdim=True)
        attended = (weights @ value).transpose(1, 2).reshape(-1, projected.shape[1] // 3)
        return functional.embedding(packing.token_slots, attended)

    def forward(self, hidden: Tensor, modulation: Tensor, packing: PackedSequences) -> Tensor:
        """Update `hidden` (tokens, width). `modulation` (tokens, 6 * width) is ordered as `IDENTITY_MODULATION`."""
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = modulation.chunk(6, dim=-1)
        projected = self.query_key_value(_apply_adaptive_norm(hidden, shift, scale))
        hidden = torch.addcmul(hidden, gate, self.attention_output(self.apply_attention(projected, packing)))
        update = self.mlp_output(functional.silu(self.mlp_input(_apply_adaptive_norm(hidden, mlp_shift, mlp_scale))))
        return torch.addcmul(hidden, mlp_gate, update)


class VelocityNetwork(nn.Module, ABC):
    """The base class of all backbones. It embeds the conditioning signals and the two times.

    `code_count` is the number of orbits in the vocabulary of structure types.
    """

    head: nn.Linear
    blocks: nn.ModuleList
    representation: Representation

    def __init__(self, architecture: Architecture, tables: SymmetryTables, code_count: int = 0) -> None:
        super().__init__()
        self.architecture, width = architecture, architecture.width
        self.conditioning = Conditioning(architecture, tables, code_count)
        self.time = make_mlp(2 * TIME_HARMONIC_COUNT, width, width)
        # Initially zero, so that a network trained with r = t starts MeanFlow training from u = v.
        self.interval = zero_parameters(nn.Linear(TIME_HARMONIC_COUNT, width, bias=False))

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def embed_condition(self, embeddings: ConditioningEmbeddings, r: Tensor, t: Tensor) -> Tensor:
        """Return the sum (crystals, width) of `embeddings.crystals` and the embeddings of `t` and `t - r`."""
        frequency = math.pi / 2 * torch.arange(1, TIME_HARMONIC_COUNT + 1, device=t.device, dtype=t.dtype)
        phase = t[:, None] * frequency
        time = self.time(torch.cat([phase.sin(), phase.cos()], dim=1))
        return embeddings.crystals + time + self.interval(((t - r)[:, None] * frequency).sin())

    def cast_blocks_to_bf16(self) -> None:
        """Convert the blocks' linear layers to bfloat16 in place, which autocast would otherwise do in every call."""
        for layer in self.blocks.modules():
            if isinstance(layer, nn.Linear):
                layer.bfloat16()

    @abstractmethod
    def forward(self, tokens: Tokens, embeddings: ConditioningEmbeddings, z: Tensor, r: Tensor, t: Tensor) -> Tensor:
        """Return the mean velocity of the state `z` (tokens, channels) between the times `r` ≤ `t` (crystals,)."""


class FlowNetwork(VelocityNetwork):
    """The Transformer backbone."""

    def __init__(self, architecture: Architecture, tables: SymmetryTables, code_count: int = 0) -> None:
        super().__init__(architecture, tables, code_count)
        self.representation = REPRESENTATIONS[architecture.representation](tables)
        width = architecture.width
        self.state_projection = nn.Linear(self.representation.feature_count, width)
        modulation_count = 1 if architecture.shared_modulation else architecture.depth
        self.modulations = nn.ModuleList(zero_parameters(nn.Linear(width, 6 * width)) for _ in range(modulation_count))
        self.blocks = nn.ModuleList(TransformerBlock(architecture) for _ in range(architecture.depth))
        self.final_modulation = zero_parameters(nn.Linear(width, 2 * width))
        self.head = zero_parameters(nn.Linear(width, self.representation.channels))

    def forward(self, tokens: Tokens, embeddings: ConditioningEmbeddings, z: Tensor, r: Tensor, t: Tensor) -> Tensor:
        full_precision = partial(torch.autocast, z.device.type, enabled=False)  # only the blocks gain from bf16
        with full_precision():
            condition = self.embed_condition(embeddings, r, t)
            hidden = embeddings.tokens + self.state_projection(self.representation.compute_features(tokens, z, t))
        token_indices = tokens.packing.token_indices
        batch_index = tokens.batch_index[token_indices]
        hidden = functional.embedding(token_indices, hidden) + functional.embedding(batch_index, condition)
        condition = functional.silu(condition)
        for layer_index, block in enumerate(self.blocks):
            if layer_index < len(self.modulations):  # a shared modulation is computed once and reused
                with full_precision():
                    offsets = self.modulations[layer_index](condition).unflatten(1, (6, -1))
                    per_crystal = offsets + z.new_tensor(IDENTITY_MODULATION)[:, None]
                modulation = functional.embedding(batch_index, per_crystal.flatten(1))
            hidden = block(hidden, modulation, tokens.packing)

        with full_precision():
            shift, scale = functional.embedding(tokens.batch_index, self.final_modulation(condition)).chunk(2, dim=1)
            velocity = self.head(_apply_adaptive_norm(hidden[: len(z)], shift, 1 + scale).to(z.dtype))
            return self.representation.constrain(tokens, velocity)
