"""An `OrbitBatch` as the tensors that the flow network reads."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .._utils.devices import to_tensor
from .._utils.ragged import compute_run_offsets, mark_run_starts, ragged_arange
from ..crystal.constants import get_crystal_system
from .batch import OrbitBatch
from .tables import SymmetryTables

MIN_BUCKET_TOKENS = 32  # smallest difference between two padded lengths
BUCKETS_PER_POWER_OF_TWO = 16  # padded lengths from 0 to the next power of two


def pack_sequences(lengths: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Pack sequences of these `lengths` into rows as long as the longest, largest first.

    Return each sequence's first slot in the flattened rows, the row count and the row length.
    """
    row_length = int(lengths.max())
    pending_by_length: list[list[int]] = [[] for _ in range(row_length + 1)]
    for index, length in enumerate(lengths.tolist()):
        pending_by_length[length].append(index)
    first_slots = np.empty(len(lengths), dtype=np.int64)
    row_count = 0
    while any(pending_by_length):
        free_slots = length = row_length
        while length:
            if pending_by_length[length]:
                first_slots[pending_by_length[length].pop()] = (row_count + 1) * row_length - free_slots
                free_slots -= length
                length = min(length, free_slots)
            else:
                length -= 1
        row_count += 1
    return first_slots, row_count, row_length


@dataclass(frozen=True, eq=False)
class PackedSequences:
    """The layout of tokens for attention, which needs rows of equal length. Several crystals may share a row."""

    token_indices: Tensor  # (padded,) the input of the blocks: every token in order, then copies of the last as padding
    token_slots: Tensor  # (padded,) each token's index in the flattened rows
    slot_tokens: Tensor  # (rows, length) each slot's token index
    attention_bias: Tensor  # (rows, 1, length, length) -inf between different crystals, otherwise 0

    @classmethod
    def from_batch(cls, batch: OrbitBatch, device: torch.device) -> Self:
        first_slots, row_count, row_length = pack_sequences(batch.token_counts)
        slots = first_slots[batch.batch_index] + ragged_arange(batch.token_counts)
        slot_tokens = np.zeros(row_count * row_length, dtype=np.int64)
        slot_crystals = np.full(row_count * row_length, -1)
        slot_tokens[slots], slot_crystals[slots] = np.arange(len(slots)), batch.batch_index
        crystals = to_tensor(slot_crystals.reshape(row_count, 1, row_length), device)
        return cls(
            token_indices=torch.arange(len(slots), device=device),
            token_slots=to_tensor(slots, device),
            slot_tokens=to_tensor(slot_tokens.reshape(row_count, row_length), device),
            attention_bias=(crystals[..., None] == crystals[..., None, :]).float().log(),
        )

    def pad_to_bucket(self) -> Self:
        """Pad the tokens to one of a few lengths: in bf16, a CPU compiles and caches kernels for every length."""
        count = len(self.token_indices)
        padding = -count % max(MIN_BUCKET_TOKENS, 2 ** count.bit_length() // BUCKETS_PER_POWER_OF_TWO)
        indices = torch.arange(count + padding, device=self.token_slots.device).clamp(max=count - 1)
        return replace(self, token_indices=indices, token_slots=self.token_slots[indices])


@dataclass(frozen=True, eq=False)
class Tokens:
    """The network's discrete inputs and the symmetry constraints of a batch, on one device."""

    groups: Tensor  # (crystals,)
    systems: Tensor  # (crystals,) crystal systems from 1 to 7; 0 if unconditioned
    token_counts: Tensor  # (crystals,)
    atom_counts: Tensor  # (crystals,)
    fractions: Tensor  # (crystals, 119) atomic fractions
    first_token: Tensor  # (crystals,)
    strain_projector: Tensor  # (crystals, 6, 6)
    batch_index: Tensor  # (tokens,) crystal indices
    numbers: Tensor  # (tokens,) atomic numbers
    descriptors: Tensor  # (tokens, 4)
    sites: Tensor  # (tokens,)
    codes: Tensor  # (tokens,) as in `OrbitBatch`
    multiplicity: Tensor  # (tokens,)
    origin: Tensor  # (tokens, 3)
    projector: Tensor  # (tokens, 3, 3)
    order_index: Tensor  # (tokens,) index of the element in a labelled crystal, or of the atom in an unlabelled one
    site_rank: Tensor  # (tokens,) index among the crystal's tokens with the same element and site
    element_count: Tensor  # (tokens,) the crystal's atoms of the token's element
    packing: PackedSequences

    @classmethod
    def from_batch(
        cls, batch: OrbitBatch, tables: SymmetryTables, device: torch.device, systems: np.ndarray | None = None
    ) -> Self:
        """Build the tensors of `batch`. `systems` (crystals,) overrides the crystal systems of its groups."""
        batch_index, numbers, sites = batch.batch_index, batch.numbers, batch.sites
        counts = batch.count_elements(tables)
        token_index = ragged_arange(batch.token_counts)
        element_index = np.cumsum(mark_run_starts(batch_index, numbers))
        element_index -= element_index[batch.starts][batch_index]

        arrays = {
            "groups": batch.groups,
            "systems": get_crystal_system(batch.groups) if systems is None else systems,
            "token_counts": batch.token_counts,
            "atom_counts": counts.sum(axis=1),
            "fractions": counts / counts.sum(axis=1, keepdims=True),
            "first_token": batch.starts,
            "strain_projector": tables.strain_projector[batch.groups],
            "batch_index": batch_index,
            "numbers": numbers,
            "descriptors": tables.descriptors[numbers],
            "sites": sites,
            "codes": batch.codes,
            "multiplicity": tables.multiplicity[sites],
            "origin": tables.origin[sites],
            "projector": tables.projector[sites],
            "order_index": np.where(sites > 0, element_index, token_index),
            "site_rank": compute_run_offsets(batch_index, numbers, sites),
            "element_count": counts[batch_index, numbers],
        }
        tensors = {name: to_tensor(array, device) for name, array in arrays.items()}
        return cls(packing=PackedSequences.from_batch(batch, device), **tensors)

    def sum_by_crystal(self, values: Tensor) -> Tensor:
        """Sum `values` (tokens, channels) over each crystal's tokens, giving (crystals, channels)."""
        return values.new_zeros(len(self.token_counts), values.shape[1]).index_add(0, self.batch_index, values)

    def average_by_crystal(self, values: Tensor) -> Tensor:
        """Average `values` (tokens, channels) over each crystal's tokens, giving (crystals, channels)."""
        return self.sum_by_crystal(values) / self.token_counts[:, None]
