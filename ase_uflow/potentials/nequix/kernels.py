"""The CPU kernels of one coupling path, with its coefficients unrolled as constants.

In torch, the convolution's products are limited by memory traffic. A kernel instead holds one block of channels of one
node in registers while it loops over the node's edges.
"""

from collections.abc import Generator, Iterable
from functools import cache
from typing import Any

import numpy as np

from ..._utils.jit.builder import Accumulator, Array, KernelBuilder, Value, sum_products, sum_values
from ..._utils.jit.compiler import Kernel, declare_floats, declare_integers
from ..splines import SPLINE_SUPPORT
from .harmonics import compute_coupling
from .parameters import CHANNEL_BLOCK_SIZE

# The arrays whose rows differ between layers are flat.
_FORWARD_SIGNATURE = {
    "node_count": int,
    "offsets": declare_integers(),  # (nodes + 1,)
    "neighbours": declare_integers(),  # (edges,)
    "first_rows": declare_integers(),  # (edges,)
    "spline_weights": declare_floats(2, SPLINE_SUPPORT),
    "harmonics": declare_floats(),  # (edges, harmonic_count)
    "harmonic_count": int,
    "table": declare_floats(),  # (rows, table_width)
    "table_offset": int,  # the path's first column
    "table_width": int,
    "features": declare_floats(),  # (atoms, input m, channel_count)
    "channel_count": int,
    "messages": declare_floats(),  # (nodes, output m, message_width)
    "message_offset": int,  # the path's first channel
    "message_width": int,
}
SIGNATURE = {  # of the backward pass, in which `messages` holds their gradient
    **_FORWARD_SIGNATURE,
    "feature_gradients": declare_floats(),  # like `features`
    # (edges * harmonic_count, channels) partial sums. The length takes the index of the constant harmonic.
    "edge_gradients": declare_floats(CHANNEL_BLOCK_SIZE),
}


def _combine_vectors(coefficients: Iterable[float], vectors: Iterable[Value]) -> Value:
    return sum_values(vector * float(factor) for factor, vector in zip(coefficients, vectors, strict=True) if factor)


class _PathEmitter:
    """Emits the kernels for the path of `degrees` (input, harmonic, output)."""

    def __init__(self, builder: KernelBuilder, arguments: Any, degrees: tuple[int, int, int]) -> None:
        self.builder, self.arguments = builder, arguments
        self.coupling = compute_coupling(*degrees)
        self.first_harmonic = degrees[1] ** 2
        self.input_size, self.harmonic_size, self.output_size = self.coupling.shape
        # The pairs (input m, harmonic m) that contribute to some output
        self.pairs = [pair for pair in np.ndindex(self.coupling.shape[:2]) if self.coupling[pair].any()]

    def _loop_blocks(self) -> Generator[tuple[Iterable[Value], Value, list[Array]]]:
        """Emit the loops over nodes and channels. Yield the loop over edges, the channel and the message's rows."""
        builder, arguments = self.builder, self.arguments
        for node in builder.loop(arguments.node_count):
            start, stop = arguments.offsets[node], arguments.offsets[node + 1]
            messages = arguments.messages.skip(arguments.message_offset)
            message = messages.reshape(self.output_size, arguments.message_width)[node]
            rows = [message[component] for component in range(self.output_size)]
            for channel in builder.loop_vectors(arguments.channel_count):
                yield builder.loop(stop, start=start), channel, rows

    def _get_neighbour_rows(self, features: Array, edge: Value) -> list[Array]:
        rows = features.reshape(self.input_size, self.arguments.channel_count)[self.arguments.neighbours[edge]]
        return [rows[component] for component in range(self.input_size)]

    def _load_edge(self, edge: Value, channel: Value, order_count: int) -> tuple[list[Value], ...]:
        """Return the neighbour's features, the harmonics, and the first `order_count` derivatives of the table."""
        arguments = self.arguments
        harmonics = arguments.harmonics.reshape(arguments.harmonic_count)[edge].skip(self.first_harmonic)
        table = arguments.table.skip(arguments.table_offset).reshape(arguments.table_width)
        table = table.skip(arguments.first_rows[edge])
        rows = [table[row].load(channel) for row in range(SPLINE_SUPPORT)]
        weights = [arguments.spline_weights[edge][order] for order in range(order_count)]
        return (
            [row.load(channel) for row in self._get_neighbour_rows(arguments.features, edge)],
            [self.builder.broadcast(harmonics[component]) for component in range(self.harmonic_size)],
            [sum_products([factors[row] for row in range(SPLINE_SUPPORT)], rows) for factors in weights],
        )

    def emit_forward(self) -> None:
        """Sum the outer products of features and harmonics over each node's edges, then couple the sums."""
        for edges, channel, message in self._loop_blocks():
            sums = {pair: Accumulator(self.builder) for pair in self.pairs}
            for edge in edges:
                features, harmonics, (radial,) = self._load_edge(edge, channel, 1)
                weighted = [radial * feature for feature in features]
                for (i, j), accumulator in sums.items():
                    accumulator.add(weighted[i] * harmonics[j])
            totals = [accumulator.total for accumulator in sums.values()]
            for component, row in enumerate(message):
                row.store(channel, _combine_vectors([self.coupling[pair][component] for pair in sums], totals))

    def emit_backward(self) -> None:
        """Add the contribution of each edge to the gradients of the features and of the edge."""
        arguments = self.arguments
        for edges, channel, message in self._loop_blocks():
            message_gradients = [row.load(channel) for row in message]
            sum_gradients = [(*pair, _combine_vectors(self.coupling[pair], message_gradients)) for pair in self.pairs]
            for edge in edges:
                features, harmonics, (radial, slope) = self._load_edge(edge, channel, 2)
                weighted_gradients = [
                    sum_values(value * harmonics[j] for i, j, value in sum_gradients if i == component)
                    for component in range(self.input_size)
                ]
                rows = self._get_neighbour_rows(arguments.feature_gradients, edge)
                for row, gradient in zip(rows, weighted_gradients, strict=True):
                    row.accumulate(channel, gradient * radial)
                edge_gradient = arguments.edge_gradients.skip(edge * arguments.harmonic_count)
                edge_gradient[0].accumulate(0, sum_products(weighted_gradients, features) * slope)
                for component in range(self.harmonic_size if self.first_harmonic else 0):
                    gradient = sum_values(value * features[i] for i, j, value in sum_gradients if j == component)
                    edge_gradient[self.first_harmonic + component].accumulate(0, gradient * radial)


@cache
def compile_path_kernel(degrees: tuple[int, int, int], *, is_backward: bool) -> Kernel:
    """Return the forward or backward pass of the path of `degrees` (input, harmonic, output)."""

    def emit_body(builder: KernelBuilder, arguments: Any) -> None:
        emitter = _PathEmitter(builder, arguments, degrees)
        (emitter.emit_backward if is_backward else emitter.emit_forward)()

    return Kernel(emit_body, SIGNATURE if is_backward else _FORWARD_SIGNATURE, CHANNEL_BLOCK_SIZE)
