"""The flow's Transformer blocks in compiled kernels, for inference in float32 on one CPU thread.

A tile of tokens stays in the cache from the attention's output to the end of the block.
"""

import copy
from collections.abc import Callable, Generator
from functools import cache
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from .._utils.jit.builder import Accumulator, Array, KernelBuilder, Value
from .._utils.jit.compiler import (
    Arguments,
    Kernel,
    Signature,
    allocate_aligned,
    declare_floats,
    is_compilation_permitted,
)
from .._utils.jit.operations import (
    BLOCK_ROW_COUNT,
    LANE_COUNT,
    compute_sigmoid,
    get_native_panel_width,
    multiply_rows,
    pack_matrix,
)
from ..model.network import IDENTITY_MODULATION, LAYER_NORM_EPSILON, FlowNetwork, TransformerBlock, VelocityNetwork
from ..model.tokens import PackedSequences

TILE_ROW_COUNT = 16 * BLOCK_ROW_COUNT
_LINEAR_LAYERS = ("query_key_value", "attention_output", "mlp_input", "mlp_output")
_SHIFT, _SCALE, _GATE, _MLP_SHIFT, _MLP_SCALE, _MLP_GATE = range(len(IDENTITY_MODULATION))
_FUSED_NETWORKS: WeakKeyDictionary[VelocityNetwork, VelocityNetwork] = WeakKeyDictionary()


class _BlockShape(NamedTuple):
    width: int
    mlp_width: int
    panel_width: int


@cache
def _build_signature(width: int) -> Signature:
    return {
        "row_count": int,
        "hidden": declare_floats(width),
        "modulation": declare_floats(len(IDENTITY_MODULATION), width),
        "attention": declare_floats(),  # first its padded input (rows, 3 * width), then its output (rows, width)
        "tiles": declare_floats(width),  # two tiles, then one of `mlp_width`
        **dict.fromkeys(_LINEAR_LAYERS, declare_floats()),  # packed
    }


class _Tile:
    """Emits the stages of a block for the rows from `first_row`."""

    def __init__(self, builder: KernelBuilder, arguments: Any, shape: _BlockShape, first_row: Value) -> None:
        self.builder, self.arguments, self.shape, self.first_row = builder, arguments, shape, first_row
        self.row_count = (arguments.row_count - first_row).clamp(high=TILE_ROW_COUNT)
        self.hidden, self.modulation = arguments.hidden.skip(first_row), arguments.modulation.skip(first_row)
        self.inputs, self.updates, self.expanded = (arguments.tiles.skip(tile * TILE_ROW_COUNT) for tile in range(3))

    def _loop_elements(self) -> Generator[tuple[Value, Value]]:
        for row in self.builder.loop(self.row_count):
            for column in self.builder.loop_vectors(self.shape.width):
                yield row, column

    def _multiply(self, rows: Array, matrix: Array, *shape: int) -> Generator[tuple[Value, Value, Value]]:
        input_count, output_count = shape
        rows, panel_width = rows.reshape(input_count), self.shape.panel_width
        return multiply_rows(self.builder, rows, self.row_count, matrix, (input_count, output_count), panel_width)

    def _emit_adaptive_norm(self, shift_index: int, scale_index: int) -> None:
        """Write the normalised and modulated `hidden` to `inputs`."""
        builder, width = self.builder, self.shape.width
        for row in builder.loop(self.row_count):
            values, sums, squares = self.hidden[row], Accumulator(builder), Accumulator(builder)
            for column in builder.loop_vectors(width):
                sums.add(values.load(column))
            mean = builder.broadcast(sums.total.sum_lanes() * (1 / width))
            for column in builder.loop_vectors(width):
                deviation = values.load(column) - mean
                squares.add(deviation * deviation)
            variance = squares.total.sum_lanes() * (1 / width)
            factor = builder.broadcast(1 / (variance + LAYER_NORM_EPSILON).compute_square_root())
            shift, scale, output = (
                self.modulation[row][shift_index],
                self.modulation[row][scale_index],
                self.inputs[row],
            )
            for column in builder.loop_vectors(width):
                output.store(column, (values.load(column) - mean) * factor * scale.load(column) + shift.load(column))

    def _emit_residual(self, rows: Array, matrix: Array, input_count: int, gate_index: int) -> None:
        """Add the gated product of `rows` and `matrix` to `hidden`, which has no padding for a direct update."""
        for row, column, product in self._multiply(rows, matrix, input_count, self.shape.width):
            self.updates[row].store(column, product)
        for row, column in self._loop_elements():
            gate = self.modulation[row][gate_index].load(column)
            self.hidden[row].accumulate(column, self.updates[row].load(column) * gate)

    def emit_before_attention(self) -> None:
        width = self.shape.width
        self._emit_adaptive_norm(_SHIFT, _SCALE)
        projected = self.arguments.attention.reshape(3 * width).skip(self.first_row)
        for row, column, product in self._multiply(self.inputs, self.arguments.query_key_value, width, 3 * width):
            projected[row].store(column, product)

    def emit_after_attention(self) -> None:
        arguments, (width, mlp_width, _) = self.arguments, self.shape
        attended, expanded = arguments.attention.reshape(width).skip(self.first_row), self.expanded.reshape(mlp_width)
        for row, column in self._loop_elements():
            self.inputs[row].store(column, attended[row].load(column))
        self._emit_residual(self.inputs, arguments.attention_output, width, _GATE)
        self._emit_adaptive_norm(_MLP_SHIFT, _MLP_SCALE)
        for row, column, product in self._multiply(self.inputs, arguments.mlp_input, width, mlp_width):
            expanded[row].store(column, product * compute_sigmoid(product))
        self._emit_residual(expanded, arguments.mlp_output, mlp_width, _MLP_GATE)


@cache
def _compile_kernel(shape: _BlockShape, emit_stage: Callable[[_Tile], None]) -> Kernel:
    def emit_body(builder: KernelBuilder, arguments: Any) -> None:
        for first_row in builder.loop(arguments.row_count, TILE_ROW_COUNT):
            emit_stage(_Tile(builder, arguments, shape, first_row))

    return Kernel(emit_body, _build_signature(shape.width), LANE_COUNT)


class FusedBlock(nn.Module):
    """Computes the same as `block` did at construction, but overwrites its input `hidden`."""

    def __init__(self, block: TransformerBlock, panel_width: int) -> None:
        super().__init__()
        self.apply_attention = block.apply_attention
        self.shape = _BlockShape(block.mlp_input.in_features, block.mlp_input.out_features, panel_width)
        matrices = {name: getattr(block, name).weight.detach().numpy().T for name in _LINEAR_LAYERS}
        packed = {name: pack_matrix(matrix, panel_width) for name, matrix in matrices.items()}
        self.weights = Arguments(_build_signature(self.shape.width), **packed)

    def forward(self, hidden: Tensor, modulation: Tensor, packing: PackedSequences) -> Tensor:
        (width, mlp_width, _), row_count = self.shape, len(hidden)
        signature, tiles = _build_signature(width), allocate_aligned(TILE_ROW_COUNT * (2 + mlp_width // width), width)
        tiles[: 2 * TILE_ROW_COUNT] = 0  # a matrix product also reads the rows that pad the last block
        modulation_rows = modulation.numpy().reshape(row_count, -1, width)
        rows = Arguments(signature, row_count=row_count, hidden=hidden.numpy(), modulation=modulation_rows, tiles=tiles)
        projected = allocate_aligned(row_count + BLOCK_ROW_COUNT, 3 * width)
        before, after = (
            _compile_kernel(self.shape, stage) for stage in (_Tile.emit_before_attention, _Tile.emit_after_attention)
        )
        before(self.weights, rows, Arguments(signature, attention=projected.ravel()))
        attended = self.apply_attention(torch.from_numpy(projected), packing)
        after(self.weights, rows, Arguments(signature, attention=attended.numpy().ravel()))
        return hidden


def select_inference_network(network: VelocityNetwork) -> VelocityNetwork:
    """Return a copy of the float32 `network` with `FusedBlock`s where they apply, and otherwise `network`.

    They apply while torch has one CPU thread. The weights of `network` must not change afterwards.
    """
    if network.device.type != "cpu" or torch.get_num_threads() > 1 or not isinstance(network, FlowNetwork):
        return network
    if network.architecture.width % get_native_panel_width() or not is_compilation_permitted():
        return network
    if network not in _FUSED_NETWORKS:
        blocks = nn.ModuleList(
            FusedBlock(cast(TransformerBlock, block), get_native_panel_width()) for block in network.blocks
        )
        fused = copy.copy(network)
        fused._modules = {**network._modules, "blocks": blocks}
        _FUSED_NETWORKS[network] = fused
    return _FUSED_NETWORKS[network]
