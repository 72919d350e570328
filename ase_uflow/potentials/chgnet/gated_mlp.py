"""CHGNet's gated MLP on arcs or angles. Its backward pass is explicit, since autograd copies and stores more."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from ..._utils.jit.operations import SIGMOID_INPUT_LIMIT
from .basis import Backward

FEATURE_WIDTH = 64
LAYER_NORM_EPSILON = 1e-5


class SegmentSum(NamedTuple):
    """Sums rows of a table into output rows, in one pass over the output."""

    source_rows: Tensor  # (pairs,) sorted by output row
    offsets: Tensor  # (output rows,) start of each output row's segment in `source_rows`

    @classmethod
    def from_pairs(cls, source_rows: Tensor, output_rows: Tensor, output_count: int) -> Self:
        """Build the sum that adds table row `source_rows[k]` to output row `output_rows[k]` for every k."""
        output_rows, order = output_rows.sort(stable=True)
        offsets = torch.searchsorted(output_rows, torch.arange(output_count, device=output_rows.device))
        return cls(source_rows[order], offsets)

    def __call__(self, table: Tensor) -> Tensor:
        return torch.embedding_bag(table, self.source_rows, self.offsets)[0]


class GatherScatterIndex(NamedTuple):
    """Gathers the projections of atoms and bonds into the rows (arcs or angles) of an MLP, and scatters gradients."""

    gather: SegmentSum
    scatter: SegmentSum

    @classmethod
    def from_pairs(cls, projections: Tensor, rows: Tensor, projection_count: int, row_count: int) -> Self:
        """Build the index in which row `rows[k]` reads projection `projections[k]` for every k."""
        return cls(
            SegmentSum.from_pairs(projections, rows, row_count),
            SegmentSum.from_pairs(rows, projections, projection_count),
        )


def apply_silu(values: Tensor) -> Tensor:
    """Apply SiLU to `values` in place and return its derivative."""
    sigmoid = values.clamp(-SIGMOID_INPUT_LIMIT, SIGMOID_INPUT_LIMIT).sigmoid_()
    return sigmoid.lerp_(sigmoid.new_ones(()), values.mul_(sigmoid))


def apply_layer_norm(values: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Backward]:
    """Return the LayerNorm of `values` (rows, FEATURE_WIDTH) and the backward pass to `values`."""
    output, *moments = torch.native_layer_norm(values, [FEATURE_WIDTH], weight, bias, LAYER_NORM_EPSILON)

    def backward(gradient: Tensor) -> Tensor:
        # torch exposes this fused kernel only as an ATen operator. The mask selects the input's gradient.
        return torch.ops.aten.native_layer_norm_backward(
            gradient, values, [FEATURE_WIDTH], *moments, weight, bias, [True, False, False]
        )[0]

    return output, backward


def _split_branches(values: Tensor) -> Sequence[Tensor]:
    """Return the core and gate columns of `values` (rows, 2 * FEATURE_WIDTH) as views."""
    return values.split_with_sizes([FEATURE_WIDTH, FEATURE_WIDTH], 1)


class GatedMLP:
    """Computes SiLU(core) * sigmoid(gate), with both branches in one matrix.

    The first layer is split by input, so that each atom and bond is projected once and gathered afterwards.
    """

    def __init__(
        self, weights: dict[str, Tensor], name: str, *, atom_blocks: list[int], bond_blocks: list[int], row_block: int
    ) -> None:
        """Read the module `name` from the state dict `weights`.

        The stock input concatenates blocks of FEATURE_WIDTH columns. `atom_blocks`, `bond_blocks` and `row_block` are
        the indices of the blocks that hold features of atoms, of bonds, and of the arc or angle itself.
        """

        def get_branch_weights(suffix: str) -> list[Tensor]:
            return [weights[f"{name}.mlp_{branch}.layers.{suffix}"] for branch in ("core", "gate")]

        has_second_layer = f"{name}.mlp_core.layers.3.weight" in weights
        first_layer = 0 if has_second_layer else 1
        blocks = torch.cat(get_branch_weights(f"{first_layer}.weight")).T.split(FEATURE_WIDTH)
        self.atom_weight, self.bond_weight, self.row_weight = (
            torch.cat([blocks[index] for index in indices], dim=1)
            for indices in (atom_blocks, bond_blocks, [row_block])
        )
        # Each gathered atom projection carries an equal fraction of the bias.
        self.bias = torch.cat(get_branch_weights(f"{first_layer}.bias")).repeat(len(atom_blocks)) / len(atom_blocks)
        self.second_layers: list[tuple[Tensor, Tensor]] = []
        if has_second_layer:
            self.second_layers += zip(get_branch_weights("3.weight"), get_branch_weights("3.bias"), strict=True)
        self.norms = [(weights[f"{name}.{norm}.weight"], weights[f"{name}.{norm}.bias"]) for norm in ("bn1", "bn2")]

    def _apply_second_layer(self, hidden: Tensor) -> tuple[Sequence[Tensor], Callable[[list[Tensor]], Tensor]]:
        """Return the core and gate outputs and the backward pass to `hidden`. Angle updates have no second layer."""
        if not self.second_layers:
            return _split_branches(hidden), torch.column_stack
        derivative = apply_silu(hidden)

        def backward(gradients: list[Tensor]) -> Tensor:
            hidden_gradient = torch.empty_like(derivative)
            branches = _split_branches(hidden_gradient)
            for gradient, (weight, _), branch in zip(gradients, self.second_layers, branches, strict=True):
                torch.mm(gradient, weight, out=branch)
            return hidden_gradient.mul_(derivative)

        inputs = zip(_split_branches(hidden), self.second_layers, strict=True)
        return [functional.linear(branch, *layer) for branch, layer in inputs], backward

    def __call__(
        self, atom_features: Tensor, bond_features: Tensor, row_features: Tensor, index: GatherScatterIndex
    ) -> tuple[Tensor, Callable[[Tensor, Tensor, Tensor, Tensor], None]]:
        """Return the output (rows, FEATURE_WIDTH) and a backward pass that adds to the gradients of the three inputs.

        The backward pass overwrites stored activations, so it can run only once.
        """
        atom_projections = torch.addmm(self.bias, atom_features, self.atom_weight).view(-1, 2 * FEATURE_WIDTH)
        hidden = index.gather(
            torch.cat([atom_projections, (bond_features @ self.bond_weight).view(-1, 2 * FEATURE_WIDTH)])
        )
        branches, second_layer_backward = self._apply_second_layer(hidden.addmm_(row_features, self.row_weight))
        core, core_backward = apply_layer_norm(branches[0], *self.norms[0])
        gate, gate_backward = apply_layer_norm(branches[1], *self.norms[1])
        core_derivative = apply_silu(core).mul_(gate.sigmoid_())
        output = core.mul_(gate)
        gate_derivative = torch.addcmul(output, output, gate, value=-1)
        atom_row_count = len(atom_projections)

        def backward(gradient: Tensor, atom_gradient: Tensor, bond_gradient: Tensor, row_gradient: Tensor) -> None:
            hidden_gradient = second_layer_backward(
                [core_backward(core_derivative.mul_(gradient)), gate_backward(gate_derivative.mul_(gradient))]
            )
            row_gradient.addmm_(hidden_gradient, self.row_weight.T)
            table = index.scatter(hidden_gradient)
            atom_gradient.addmm_(table[:atom_row_count].view(-1, self.atom_weight.shape[1]), self.atom_weight.T)
            bond_gradient.addmm_(table[atom_row_count:].view(-1, self.bond_weight.shape[1]), self.bond_weight.T)

        return output, backward
