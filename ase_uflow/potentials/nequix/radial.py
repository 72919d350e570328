"""The radial networks, which depend only on an edge's length, tabulated as uniform cubic B-splines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..splines import INTERVAL_COUNT, SAMPLE_FRACTIONS, SPLINE_POLYNOMIALS, SPLINE_SUPPORT, compute_envelope, fit_spline


class SplineWeights(NamedTuple):
    """The linear combinations of table rows that interpolate at each edge's length."""

    first_rows: Tensor  # (edges,)
    weights: Tensor  # (edges, 2, SPLINE_SUPPORT) for the value, and for its derivative per Å


def tabulate_radial_network(matrices: Sequence[np.ndarray], cutoff: float, envelope_power: float) -> np.ndarray:
    """Return the spline table of the perceptron `matrices` up to `cutoff` (Å).

    Its inputs are Bessel functions times a polynomial envelope of `envelope_power`.
    """
    orders, envelope = np.arange(1, len(matrices[0]) + 1), compute_envelope(SAMPLE_FRACTIONS, envelope_power)
    hidden = 2 * np.pi * orders / cutoff**2 * np.sinc(orders * SAMPLE_FRACTIONS) * envelope
    for matrix in matrices[:-1]:
        hidden = hidden @ matrix
        hidden *= (1 + np.tanh(hidden / 2)) / 2  # SiLU
    return fit_spline(hidden) @ matrices[-1]


def compute_spline_weights(lengths: Tensor, cutoff: float) -> SplineWeights:
    """Return the weights at `lengths` (edges,), in Å, for the tables that extend to `cutoff`."""
    intervals_per_angstrom = INTERVAL_COUNT / cutoff
    coordinates = lengths * intervals_per_angstrom
    first_rows = coordinates.long().clamp_(0, INTERVAL_COUNT - 1)
    powers = torch.linalg.vander(coordinates - first_rows, N=SPLINE_SUPPORT)
    weights = (powers @ lengths.new_tensor(SPLINE_POLYNOMIALS)).view(-1, 2, SPLINE_SUPPORT)
    weights[:, 1] *= intervals_per_angstrom
    return SplineWeights(first_rows, weights)
