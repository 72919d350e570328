"""CHGNet's basis expansions of lengths and angles. Each function also returns its backward pass."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

# Maps the gradient with respect to an operation's output to the gradient with respect to its input.
type Backward = Callable[[Tensor], Tensor]

COSINE_SCALE = 1 - 1e-6  # keeps the derivative of acos finite for collinear bonds


def expand_lengths(lengths: Tensor, frequencies: Tensor, cutoff: float, exponent: int) -> tuple[Tensor, Backward]:
    """Expand `lengths` (bonds,) in Å in Bessel functions under a polynomial envelope of degree `exponent` + 2.

    Return the basis (bonds, frequencies), which is zero from `cutoff` (Å) on, and the backward pass to `lengths`.
    """
    fraction, scale = (lengths / cutoff).clamp_(max=1), math.sqrt(2 / cutoff) / lengths
    remainder, power = 1 - fraction, fraction ** (exponent - 1)
    polynomial = 1 + remainder * (exponent + remainder * (exponent * (exponent + 1) / 2))
    amplitude = (1 - power * fraction * polynomial) * scale
    derivative_factor = -exponent * (exponent + 1) * (exponent + 2) / 2 / cutoff
    amplitude_derivative = power * remainder * remainder * scale * derivative_factor - amplitude / lengths
    phases = torch.outer(fraction, frequencies)
    sines = phases.sin()

    def backward(gradient: Tensor) -> Tensor:
        amplitude_term = (gradient * sines).sum(dim=1) * amplitude_derivative
        return amplitude_term + (phases.cos_().mul_(gradient) @ frequencies) * amplitude / cutoff

    return sines * amplitude[:, None], backward


def expand_angles(direction_pairs: Tensor, frequencies: Tensor) -> tuple[Tensor, Backward]:
    """Expand the angle between each pair of unit vectors in `direction_pairs` (angles, 2, 3) in a Fourier series.

    Return the basis (angles, 1 + 2 * frequencies) and the backward pass to `direction_pairs`.
    """
    angles = (direction_pairs.prod(dim=1).sum(dim=1) * COSINE_SCALE).acos()
    phases = torch.outer(angles, frequencies)
    sines, cosines, scale = phases.sin(), phases.cos_(), math.pi**-0.5

    def backward(gradient: Tensor) -> Tensor:
        _, sine_gradient, cosine_gradient = gradient.split_with_sizes([1, len(frequencies), len(frequencies)], 1)
        negative_angle_gradient = (cosine_gradient * sines - sine_gradient * cosines) @ frequencies
        dot_product_gradient = negative_angle_gradient * (scale * COSINE_SCALE) / angles.sin()
        return direction_pairs.flip(1) * dot_product_gradient[:, None, None]

    constant_term = phases.new_full((len(phases), 1), 0.5**0.5)
    return torch.cat([constant_term, sines, cosines], dim=1).mul_(scale), backward
