"""The CPU kernels of CHGNet's gated MLPs. Each takes a tile of rows through the whole MLP while it is in the cache.

A row is an arc or an angle. The output of the first layer is the sum of three gathered projections of atoms and bonds,
a tabulated function of the row's length or angle, and a projection of what earlier layers have added to an angle. The
weights before a LayerNorm are centred, so that it only has to scale.
"""

from collections.abc import Generator
from enum import Enum, auto
from functools import cache, partial
from typing import Any, NamedTuple

from ..._utils.jit.builder import Accumulator, Array, KernelBuilder, Value, sum_values
from ..._utils.jit.compiler import Kernel, declare_floats, declare_integers
from ..._utils.jit.operations import BLOCK_ROW_COUNT, LANE_COUNT, compute_sigmoid, multiply_rows
from ..splines import SplineLookup
from .gated_mlp import FEATURE_WIDTH, LAYER_NORM_EPSILON

HIDDEN_WIDTH = 2 * FEATURE_WIDTH  # the core branch, then the gate branch
TILE_ROW_COUNT = 4 * BLOCK_ROW_COUNT
INPUT_COUNT = 3
_BRANCH_OFFSETS = (0, FEATURE_WIDTH)


class Target(Enum):
    """The features that an MLP updates."""

    ATOMS = auto()  # sums[row_targets] += output * multiplicities * (the table's columns from HIDDEN_WIDTH)
    BONDS = auto()  # sums[row_targets] += output * bond_weights[second_bonds]
    ANGLES = auto()  # angle_updates += output; this MLP has no second layer


def _build_signature(target: Target, *, is_backward: bool) -> dict[str, Any]:
    """Return the parameters of a kernel. An array of rows that a matrix product accesses needs a tile of padding."""
    signature: dict[str, Any] = {
        "row_count": int,
        "inputs": declare_integers(INPUT_COUNT),  # rows of `projections`
        "coordinates": declare_floats(),  # in `table`
        "table": declare_floats(HIDDEN_WIDTH + FEATURE_WIDTH * (target is Target.ATOMS)),
        "norm_parameters": declare_floats(HIDDEN_WIDTH),  # the weights, then the biases
        "norm_inputs": declare_floats(HIDDEN_WIDTH),  # stored for the backward pass
        "norm_scales": declare_floats(2),  # likewise
        "tiles": declare_floats(HIDDEN_WIDTH),  # two tiles
    }
    differentiable = {"projections": declare_floats(HIDDEN_WIDTH)}
    if target is not Target.ANGLES:
        signature |= {
            "row_targets": declare_integers(),
            "second_matrices": declare_floats(FEATURE_WIDTH**2),  # packed, for each branch; transposed if backward
            "second_bias": declare_floats(),
            "silu_derivatives": declare_floats(HIDDEN_WIDTH),  # stored for the backward pass
        }
        differentiable["sums"] = declare_floats(FEATURE_WIDTH)
    if target is Target.ATOMS:
        signature["multiplicities"] = declare_floats()
    else:
        signature |= {"has_angle_updates": int, "angle_matrix": declare_floats()}  # packed; transposed if backward
        differentiable["angle_updates"] = declare_floats(FEATURE_WIDTH)
    if target is Target.BONDS:
        signature |= {"second_bonds": declare_integers(), "bond_weights": declare_floats(FEATURE_WIDTH)}
    if not is_backward:
        return signature | differentiable
    differentiable |= {name: signature[name] for name in ("coordinates", "bond_weights") if name in signature}
    return signature | {f"{name}_gradient": parameter for name, parameter in differentiable.items()}


class _Gate(NamedTuple):
    """SiLU(core) * sigmoid(gate) for one vector of a row."""

    output: Value
    normalised: list[Value]  # for each branch
    derivatives: list[Value]  # of `output` with respect to `normalised`


class _Tile:
    """Emits the stages of the MLP for the rows from `first_row`. Row indices are relative to that."""

    def __init__(
        self, builder: KernelBuilder, arguments: Any, target: Target, first_row: Value, panel_width: int
    ) -> None:
        self.multiply_rows = partial(multiply_rows, builder, panel_width=panel_width)
        self.builder, self.arguments, self.target, self.first_row = builder, arguments, target, first_row
        self.row_count = (arguments.row_count - first_row).clamp(high=TILE_ROW_COUNT)
        self.norm_inputs = arguments.norm_inputs.skip(first_row)
        self.has_second_layer = target is not Target.ANGLES

    def _loop_rows(self) -> Generator[tuple[Value, Value]]:
        """Emit a loop that yields each row's index in the tile and among all rows."""
        for row in self.builder.loop(self.row_count):
            yield row, self.first_row + row

    def _look_up(self, index: Value) -> SplineLookup:
        return SplineLookup(self.builder, self.arguments.table, self.arguments.coordinates[index])

    def _get_input_rows(self, projections: Array, index: Value) -> list[Array]:
        return [projections[self.arguments.inputs[index][column]] for column in range(INPUT_COUNT)]

    def _multiply_angle_matrix(self, rows: Array, shape: tuple[int, int], destination: Array) -> None:
        row_count = self.row_count * self.arguments.has_angle_updates
        for row, column, product in self.multiply_rows(rows, row_count, self.arguments.angle_matrix, shape):
            destination[row].accumulate(column, product)

    def _multiply_second_matrices(self, rows: Array) -> Generator[tuple[Value, Value, Value]]:
        for branch in self.builder.loop(len(_BRANCH_OFFSETS)):
            offset, matrix = branch * FEATURE_WIDTH, self.arguments.second_matrices[branch]
            inputs, shape = rows[0].skip(offset).reshape(HIDDEN_WIDTH), (FEATURE_WIDTH, FEATURE_WIDTH)
            for row, column, product in self.multiply_rows(inputs, self.row_count, matrix, shape):
                yield row, offset + column, product

    def _loop_gates(self, row: Value, index: Value) -> Generator[tuple[Value, _Gate]]:
        """Emit a loop that yields each column of a row with its gated output."""
        inputs, (weights, biases) = self.norm_inputs[row], (self.arguments.norm_parameters[line] for line in range(2))
        scales = [self.builder.broadcast(self.arguments.norm_scales[index][branch]) for branch in range(2)]
        for column in self.builder.loop_vectors(FEATURE_WIDTH):
            columns = [column + offset for offset in _BRANCH_OFFSETS]
            normalised = [inputs.load(start) * scale for start, scale in zip(columns, scales, strict=True)]
            core_weight, gate_weight = (weights.load(start) for start in columns)
            core = normalised[0] * core_weight + biases.load(columns[0])
            gate = compute_sigmoid(normalised[1] * gate_weight + biases.load(columns[1]))
            both_sigmoids = compute_sigmoid(core)
            core_derivative, both_sigmoids = 1 + (core - core * both_sigmoids), both_sigmoids * gate
            output = core * both_sigmoids
            derivatives = [core_derivative * both_sigmoids * core_weight, (output - output * gate) * gate_weight]
            yield column, _Gate(output, normalised, derivatives)

    def _emit_first_layer(self, hidden: Array) -> None:
        for row, index in self._loop_rows():
            spline, inputs = self._look_up(index), self._get_input_rows(self.arguments.projections, index)
            destination = hidden[row]
            for column in self.builder.loop_vectors(HIDDEN_WIDTH):
                projections = sum_values(projection.load(column) for projection in inputs)
                destination.store(column, spline.compute_value(column) + projections)
        if self.target is not Target.ATOMS:
            updates = self.arguments.angle_updates.skip(self.first_row)
            self._multiply_angle_matrix(updates, (FEATURE_WIDTH, HIDDEN_WIDTH), hidden)

    def _emit_second_layer(self, hidden: Array) -> None:
        values, derivatives = hidden[0], self.arguments.silu_derivatives[self.first_row]
        for element in self.builder.loop_vectors(self.row_count * HIDDEN_WIDTH):
            value = values.load(element)
            sigmoid = compute_sigmoid(value)
            silu = value * sigmoid
            values.store(element, silu)
            derivatives.store(element, sigmoid + (silu - silu * sigmoid))
        for row, column, product in self._multiply_second_matrices(hidden):
            self.norm_inputs[row].store(column, product + self.arguments.second_bias.load(column))

    def _emit_norm_scales(self) -> None:
        branches, scales = self.norm_inputs.reshape(FEATURE_WIDTH), self.arguments.norm_scales[self.first_row]
        for branch in self.builder.loop(self.row_count * len(_BRANCH_OFFSETS)):
            inputs = branches[branch]
            vectors = [inputs.load(column) for column in range(0, FEATURE_WIDTH, self.builder.lane_count)]
            variance = sum_values(vector * vector for vector in vectors).sum_lanes() * (1 / FEATURE_WIDTH)
            scales[branch] = 1 / (variance + LAYER_NORM_EPSILON).compute_square_root()

    def emit_forward(self) -> None:
        arguments = self.arguments
        self._emit_first_layer(arguments.tiles if self.has_second_layer else self.norm_inputs)
        if self.has_second_layer:
            self._emit_second_layer(arguments.tiles)
        self._emit_norm_scales()
        for row, index in self._loop_rows():
            if self.target is Target.ANGLES:
                for column, gate in self._loop_gates(row, index):
                    arguments.angle_updates[index].accumulate(column, gate.output)
                continue
            sums = arguments.sums[arguments.row_targets[index]]
            if self.target is Target.ATOMS:
                spline, multiplicity = self._look_up(index), self.builder.broadcast(arguments.multiplicities[index])
                for column, gate in self._loop_gates(row, index):
                    sums.accumulate(column, gate.output * (spline.compute_value(column + HIDDEN_WIDTH) * multiplicity))
            else:
                weights = arguments.bond_weights[arguments.second_bonds[index]]
                for column, gate in self._loop_gates(row, index):
                    sums.accumulate(column, gate.output * weights.load(column))

    def _loop_output_gradients(self, row: Value, index: Value) -> Generator[tuple[Value, _Gate, Value]]:
        """Extend `_loop_gates` by the gradient of the output, and add to the gradients of the output's weights."""
        arguments = self.arguments
        if self.target is Target.ANGLES:
            for column, gate in self._loop_gates(row, index):
                yield column, gate, arguments.angle_updates_gradient[index].load(column)
            return
        sum_gradient = arguments.sums_gradient[arguments.row_targets[index]]
        if self.target is Target.ATOMS:
            spline, multiplicity = self._look_up(index), self.builder.broadcast(arguments.multiplicities[index])
            slopes = Accumulator(self.builder)
            for column, gate in self._loop_gates(row, index):
                gradient = sum_gradient.load(column) * multiplicity
                slopes.add(gradient * gate.output * spline.compute_slope(column + HIDDEN_WIDTH))
                yield column, gate, gradient * spline.compute_value(column + HIDDEN_WIDTH)
            arguments.coordinates_gradient[index] += slopes.total.sum_lanes()
        else:
            bond = arguments.second_bonds[index]
            weights, weight_gradient = arguments.bond_weights[bond], arguments.bond_weights_gradient[bond]
            for column, gate in self._loop_gates(row, index):
                gradient = sum_gradient.load(column)
                weight_gradient.accumulate(column, gradient * gate.output)
                yield column, gate, gradient * weights.load(column)

    def _emit_gate_backward(self, gradients: Array) -> None:
        """Write the gradient of `norm_inputs` to `gradients`."""
        means = self.builder.allocate(2 * TILE_ROW_COUNT)
        for row, index in self._loop_rows():
            destination, sums = gradients[row], [Accumulator(self.builder) for _ in _BRANCH_OFFSETS]
            for column, gate, output_gradient in self._loop_output_gradients(row, index):
                for branch, offset in enumerate(_BRANCH_OFFSETS):
                    gradient = output_gradient * gate.derivatives[branch]
                    destination.store(column + offset, gradient)
                    sums[branch].add(gradient * gate.normalised[branch])
            for branch, accumulator in enumerate(sums):
                means[2 * row + branch] = accumulator.total.sum_lanes() * (1 / FEATURE_WIDTH)
        for branch in self.builder.loop(self.row_count * len(_BRANCH_OFFSETS)):
            inputs, gradient = (array.reshape(FEATURE_WIDTH)[branch] for array in (self.norm_inputs, gradients))
            scale = self.builder.broadcast(self.arguments.norm_scales[self.first_row][branch])
            factor = scale * means[branch]
            for column in range(0, FEATURE_WIDTH, self.builder.lane_count):
                gradient.store(column, (gradient.load(column) - inputs.load(column) * factor) * scale)

    def emit_backward(self) -> None:
        arguments, gradients = self.arguments, self.arguments.tiles
        self._emit_gate_backward(gradients)
        if self.has_second_layer:
            products = self._multiply_second_matrices(gradients)
            gradients, derivatives = gradients.skip(TILE_ROW_COUNT), arguments.silu_derivatives.skip(self.first_row)
            for row, column, product in products:
                gradients[row].store(column, product * derivatives[row].load(column))
        if self.target is not Target.ATOMS:
            update_gradient = arguments.angle_updates_gradient.skip(self.first_row)
            self._multiply_angle_matrix(gradients, (HIDDEN_WIDTH, FEATURE_WIDTH), update_gradient)
        for row, index in self._loop_rows():
            spline, inputs = self._look_up(index), self._get_input_rows(arguments.projections_gradient, index)
            source, slopes = gradients[row], Accumulator(self.builder)
            for column in self.builder.loop_vectors(HIDDEN_WIDTH):
                gradient = source.load(column)
                slopes.add(gradient * spline.compute_slope(column))
                for projection_gradient in inputs:
                    projection_gradient.accumulate(column, gradient)
            arguments.coordinates_gradient[index] += slopes.total.sum_lanes()


# The parameters of both passes of the MLPs on arcs, and of all MLPs on angles
ARC_SIGNATURE, ANGLE_SIGNATURE = (
    _build_signature(target, is_backward=False) | _build_signature(target, is_backward=True)
    for target in (Target.ATOMS, Target.BONDS)
)
BOND_SIGNATURE = {
    "row_count": int,
    "coordinates": declare_floats(),
    **dict.fromkeys(["table", "values", "slopes"], declare_floats(FEATURE_WIDTH)),
}


@cache
def compile_mlp_kernel(target: Target, panel_width: int, *, is_backward: bool) -> Kernel:
    """Return the forward or backward pass of an MLP. The latter adds to every gradient but that of `sums`."""

    def emit_body(builder: KernelBuilder, arguments: Any) -> None:
        for first_row in builder.loop(arguments.row_count, TILE_ROW_COUNT):
            tile = _Tile(builder, arguments, target, first_row, panel_width)
            (tile.emit_backward if is_backward else tile.emit_forward)()

    return Kernel(emit_body, _build_signature(target, is_backward=is_backward), LANE_COUNT)


@cache
def compile_bond_kernel() -> Kernel:
    """Return the kernel that interpolates `table` at `coordinates`, and writes its `values` and `slopes`."""

    def emit_body(builder: KernelBuilder, arguments: Any) -> None:
        for row in builder.loop(arguments.row_count):
            spline = SplineLookup(builder, arguments.table, arguments.coordinates[row])
            for column in builder.loop_vectors(FEATURE_WIDTH):
                arguments.values[row].store(column, spline.compute_value(column))
                arguments.slopes[row].store(column, spline.compute_slope(column))

    return Kernel(emit_body, BOND_SIGNATURE, LANE_COUNT)
