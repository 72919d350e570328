"""Building blocks of kernels: polynomials, the sigmoid and matrix products."""

import math
from collections.abc import Generator, Sequence

import numpy as np

from .builder import Accumulator, Array, KernelBuilder, Operand, Value
from .compiler import copy_aligned, has_avx512

SIGMOID_INPUT_LIMIT = 30  # hidden values reach the hundreds, where exp is slow or overflows
LANE_COUNT = 16  # LLVM splits a vector over narrower registers, and their interleaved instructions hide latency
BLOCK_ROW_COUNT = 6  # a matrix product computes blocks of this many rows and one panel of columns
UNROLL_COUNT = 4
_ROUNDING_OFFSET = 1.5 * 2**23  # adding it rounds a float32 to an integer, which the lowest mantissa bits then hold
# 2 ** x on [-0.5, 0.5], with a relative error of 1e-7
_EXP2_POLYNOMIAL = np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial)


def evaluate_polynomial(coefficients: Sequence[float], variable: Value) -> Value:
    """Return the polynomial with two or more `coefficients`, constant term first, at `variable`."""
    value = variable * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        value = value * variable + coefficient
    return value


def compute_sigmoid(vector: Value) -> Value:
    """Return 1 / (1 + exp(-`vector`))."""
    exponent = vector.clamp(-SIGMOID_INPUT_LIMIT, SIGMOID_INPUT_LIMIT) * -math.log2(math.e)
    rounded = exponent + _ROUNDING_OFFSET
    power = evaluate_polynomial(_EXP2_POLYNOMIAL.coef.tolist(), exponent - (rounded - _ROUNDING_OFFSET))
    return 1 / (1 + power.scale_by_low_bits(rounded))


def get_native_panel_width() -> int:
    """Return the columns of a block, such that its sums take 12 of this processor's AVX2 or AVX-512 registers."""
    return 2 * LANE_COUNT if has_avx512() else LANE_COUNT


def pack_matrix(matrix: np.ndarray, panel_width: int) -> np.ndarray:
    """Return `matrix` (inputs, outputs) as the flat array that `multiply_rows` reads in order."""
    panels = np.split(matrix, matrix.shape[1] // panel_width, axis=1)
    return copy_aligned(np.concatenate(panels)).ravel()


def multiply_rows(
    builder: KernelBuilder,
    rows: Array,
    row_count: Operand,
    packed_matrix: Array,
    shape: tuple[int, int],
    panel_width: int,
) -> Generator[tuple[Value, Value, Value]]:
    """Yield (row, column, vector) for each vector of the product of `rows` and a matrix of `shape`.

    `row_count` is rounded up to a multiple of `BLOCK_ROW_COUNT`, so the arrays need that many rows. The number of
    inputs must be a multiple of `UNROLL_COUNT`.
    """
    (input_count, output_count), offsets = shape, range(0, panel_width, builder.lane_count)
    for first_column in builder.loop(output_count, panel_width):
        panel = packed_matrix.skip(first_column * input_count).reshape(panel_width)
        for first_row in builder.loop(row_count, BLOCK_ROW_COUNT):
            block = rows.skip(first_row)
            sums = [[Accumulator(builder) for _ in offsets] for _ in range(BLOCK_ROW_COUNT)]
            for first_input in builder.loop(input_count, UNROLL_COUNT):
                inputs, weights = block.reshape().skip(first_input).reshape(*block.row_shape), panel.skip(first_input)
                for index in range(UNROLL_COUNT):
                    vectors = [weights[index].load(offset) for offset in offsets]
                    for row, row_sums in enumerate(sums):
                        factor = builder.broadcast(inputs[row][index])
                        for accumulator, vector in zip(row_sums, vectors, strict=True):
                            accumulator.add(factor * vector)
            for row, row_sums in enumerate(sums):
                for offset, accumulator in zip(offsets, row_sums, strict=True):
                    yield first_row + row, first_column + offset, accumulator.total
