"""Tables of smooth functions of one variable, as uniform cubic B-splines.

A table has `INTERVAL_COUNT + 3` rows and a column for each function. A *coordinate* is the variable in intervals.
"""

import numpy as np

from .._utils.jit.builder import Array, KernelBuilder, Operand, Value, sum_products
from .._utils.jit.operations import evaluate_polynomial

INTERVAL_COUNT = 512
SPLINE_SUPPORT = 4  # the number of table rows that contribute at one coordinate
# Row p holds the coefficients of t^p in the four B-splines at the fraction t of an interval, then in their derivatives.
SPLINE_POLYNOMIALS = np.divide(
    [[1, 4, 1, 0, -3, 0, 3, 0], [-3, 0, 3, 0, 6, -12, 6, 0], [3, -6, 3, 0, -3, 9, -9, 3], [-1, 3, -3, 1, 0, 0, 0, 0]], 6
)
# (samples, 1) fractions of the range. They extend beyond it, so that the outer intervals are as accurate as the others.
SAMPLE_FRACTIONS = np.arange(-2, INTERVAL_COUNT + 3)[:, None] / INTERVAL_COUNT
_MAX_COORDINATE = float(np.nextafter(np.float32(INTERVAL_COUNT), np.float32(0)))


def fit_spline(samples: np.ndarray) -> np.ndarray:
    """Return the table for `samples` (samples, functions), the values at `SAMPLE_FRACTIONS`."""
    # This quasi-interpolant has the fourth-order error of an interpolating spline, and needs no linear solve.
    return (8 * samples[1:-1] - samples[:-2] - samples[2:]) / 6


def compute_envelope(fractions: np.ndarray, power: float) -> np.ndarray:
    """Return the polynomial of degree `power` + 2 that falls smoothly from 1 to 0 as `fractions` goes from 0 to 1."""
    remainders = 1 - np.abs(fractions)
    return 1 - np.abs(fractions) ** power * (1 + remainders * (power + remainders * power * (power + 1) / 2))


class SplineLookup:
    """Interpolates `table` in a kernel at the scalar `coordinate`, which is clamped to the table's intervals."""

    def __init__(self, builder: KernelBuilder, table: Array, coordinate: Value) -> None:
        first_row, fraction = coordinate.clamp(0, _MAX_COORDINATE).split_fraction()
        rows, fraction = table.skip(first_row), builder.broadcast(fraction)
        self._rows = [rows[row] for row in range(SPLINE_SUPPORT)]
        # The compiler removes the weights that a kernel does not use.
        self._weights = [evaluate_polynomial(np.trim_zeros(column, "b"), fraction) for column in SPLINE_POLYNOMIALS.T]

    def compute_value(self, column: Operand) -> Value:
        """Return the vector of the functions from `column`."""
        return sum_products(self._weights[:SPLINE_SUPPORT], [row.load(column) for row in self._rows])

    def compute_slope(self, column: Operand) -> Value:
        """Return the derivative of `compute_value` with respect to the coordinate."""
        return sum_products(self._weights[SPLINE_SUPPORT:], [row.load(column) for row in self._rows])
