from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from ase_uflow.model.architecture import Architecture
from ase_uflow.model.batch import OrbitBatch
from ase_uflow.model.network import FlowNetwork
from ase_uflow.model.tokens import Tokens
from ase_uflow.training.recipe import FlowRecipe
from ase_uflow.training.tasks.objective import compute_mean_velocity_target, compute_total_derivative, sample_times

CARTESIAN = Architecture(width=32, depth=2, heads=2)
WYCKOFF = replace(CARTESIAN, representation="fractional", symmetry="wyckoff", shared_modulation=True)


def build_float64_tokens(architecture, tables):
    batch = OrbitBatch.from_atoms(np.array([11, 17, 14, 14, 8, 8, 8, 8, 6]), np.array([2, 6, 1]))
    if architecture.symmetry == "wyckoff":
        sites = tables.first_site[62] + np.array([1, 0, 1])
        orbits = OrbitBatch.from_orbits(np.array([62]), np.array([3]), np.array([20, 8, 8]), sites)
        batch = OrbitBatch.concatenate([batch, orbits])
    tokens = Tokens.from_batch(batch, tables, torch.device("cpu"))
    tensors = {name: value for name, value in vars(tokens).items() if isinstance(value, torch.Tensor)}
    return replace(tokens, **{name: value.double() for name, value in tensors.items() if value.is_floating_point()})


@pytest.mark.parametrize("architecture", [CARTESIAN, WYCKOFF])
def test_compute_total_derivative_matches_finite_differences(architecture, tables):
    network = FlowNetwork(architecture, tables)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    network.double()
    tokens = build_float64_tokens(architecture, tables)
    field = partial(network, tokens, network.conditioning(tokens))
    z, v = torch.randn(2, len(tokens.batch_index), network.representation.channels, dtype=torch.float64)
    r, t = torch.rand(2, len(tokens.token_counts), dtype=torch.float64).sort(dim=0).values
    step = 1e-6
    expected = (field(z + step * v, r, t + step) - field(z - step * v, r, t - step)) / (2 * step)
    assert expected.abs().max() > 0.1
    torch.testing.assert_close(compute_total_derivative(field, z, r, t, v), expected, atol=1e-6, rtol=1e-6)


def test_compute_mean_velocity_target_reproduces_an_analytic_flow():
    """In the flow from N(0, 1) to N(0, 0.3²), a point is proportional to the standard deviation."""

    def compute_std(t):
        return ((0.3 * (1 - t)) ** 2 + t**2).sqrt()[:, None]

    def compute_mean_velocity(z, r, t):
        return z * (1 - compute_std(r) / compute_std(t)) / (t - r)[:, None]

    z = torch.randn(50, 3, dtype=torch.float64)
    r, t = torch.rand(2, 50, dtype=torch.float64).sort(dim=0).values
    velocity = z * (t - 0.09 * (1 - t))[:, None] / compute_std(t) ** 2
    target = compute_mean_velocity_target(compute_mean_velocity, z, r, t, velocity, velocity, torch.arange(50))
    torch.testing.assert_close(target, compute_mean_velocity(z, r, t))
    assert (target - velocity).abs().max() > 0.1


def test_sample_times_orders_the_intervals_and_equates_the_other_times():
    r, t = sample_times(1000, 750, FlowRecipe(pinned=0.2), np.random.default_rng(0))
    assert (r[:750] < t[:750]).all()
    assert (r[750:] == t[750:]).all()
    assert np.mean(t == 1) == pytest.approx(0.2, abs=0.04)
