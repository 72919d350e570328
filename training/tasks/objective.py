"""The MeanFlow objective: regress the mean velocity u(z, r, t) onto v − (t − r) du/dt."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..recipe import FlowRecipe

ERROR_FLOOR = 1e-3  # bounds the adaptive weight of a small error

type VelocityField = Callable[[Tensor, Tensor, Tensor], Tensor]  # u(z, r, t)


def sample_times(
    count: int, interval_count: int, recipe: FlowRecipe, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return logit-normal times r and t (count,). The first `interval_count` have r < t, and the others r = t."""
    r, t = 1 / (1 + np.exp(-rng.normal(recipe.time_mean, recipe.time_std, (2, count))))
    r[:interval_count], t[:interval_count] = np.sort([r[:interval_count], t[:interval_count]], axis=0)
    # Sampling starts at t = 1 and ends at r = 0, which a logit-normal distribution never reaches.
    t[rng.random(count) < recipe.pinned] = 1
    r[rng.random(count) < recipe.pinned] = 0
    r[interval_count:] = t[interval_count:]
    return r, t


def compute_total_derivative(field: VelocityField, z: Tensor, r: Tensor, t: Tensor, velocity: Tensor) -> Tensor:
    """Return du/dt = v · ∂u/∂z + ∂u/∂t (tokens, channels), by one forward-mode Jacobian-vector product."""
    with torch.compiler.set_stance("force_eager"):  # compiled blocks do not support forward mode
        return torch.func.jvp(field, (z, r, t), (velocity, torch.zeros_like(r), torch.ones_like(t)))[1]


def compute_mean_velocity_target(
    field: VelocityField, z: Tensor, r: Tensor, t: Tensor, velocity: Tensor, tangent: Tensor, batch_index: Tensor
) -> Tensor:
    """Return `velocity` − (t − r) du/dt, with the derivative taken along `tangent`.

    `z`, `velocity` and `tangent` are (tokens, channels). `batch_index` (tokens,) indexes `r` and `t` (structures,).
    """
    return velocity - (t - r)[batch_index, None] * compute_total_derivative(field, z, r, t, tangent)


def compute_adaptive_loss(errors: Tensor, power: float) -> Tensor:
    """Return the mean of `errors`, each with the constant weight (error + `ERROR_FLOOR`) ** -`power`."""
    return (errors / (errors.detach() + ERROR_FLOOR) ** power).mean()
