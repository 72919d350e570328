import numpy as np
import pytest
import torch

from ase_uflow.model.architecture import Architecture
from ase_uflow.model.batch import OrbitBatch
from ase_uflow.model.tokens import Tokens
from ase_uflow.training.gnn import GraphNetwork, TorusRepresentation

NUMBERS = np.array([14, 8, 8, 8, 11, 17])
ATOM_COUNTS = np.array([4, 2])
PERIOD = TorusRepresentation.POSITION_SCALE


@pytest.fixture
def compute_velocity(tables):
    network = GraphNetwork(Architecture("gnn", "fractional", ordering=False, width=16, depth=2, heads=1), tables)
    torch.nn.init.normal_(network.head.weight)

    def evaluate_network(z, numbers=NUMBERS, atom_counts=ATOM_COUNTS):
        tokens = Tokens.from_batch(OrbitBatch.from_atoms(numbers, atom_counts), tables, z.device)
        t = torch.full((len(atom_counts),), 0.6)
        return network(tokens, network.conditioning(tokens), z, t / 2, t).detach()

    return evaluate_network


def sample_state():
    strains = torch.randn(2, 6).repeat_interleave(torch.tensor(ATOM_COUNTS), dim=0)
    return torch.cat([torch.randn(6, 3), strains], dim=1)


def test_graph_network_is_invariant_to_origin_and_lattice_translations(compute_velocity):
    z = sample_state()
    shifted, displaced = z.clone(), z.clone()
    shifted[:, :3] += torch.randn(3) + PERIOD * torch.randint(-2, 3, (6, 3))
    displaced[0, :3] += 0.5
    torch.testing.assert_close(compute_velocity(shifted), compute_velocity(z), atol=1e-4, rtol=0)
    assert (compute_velocity(displaced) - compute_velocity(z)).abs().max() > 1e-3


def test_graph_network_is_equivariant_to_permutations(compute_velocity):
    z, order = sample_state(), [2, 0, 3, 1, 5, 4]
    permuted = compute_velocity(z[order], NUMBERS[order])
    torch.testing.assert_close(permuted, compute_velocity(z)[order], atol=1e-4, rtol=0)


def test_graph_network_is_independent_of_other_structures_in_the_batch(compute_velocity):
    z = sample_state()
    unbatched = compute_velocity(z[:4], NUMBERS[:4], ATOM_COUNTS[:1])
    torch.testing.assert_close(unbatched, compute_velocity(z)[:4], atol=1e-4, rtol=0)


def test_torus_encode_is_invariant_to_rotations(tables):
    rng, batch, torus = (
        np.random.default_rng(0),
        OrbitBatch.from_atoms(NUMBERS, ATOM_COUNTS),
        TorusRepresentation(tables),
    )
    fractional, cells = rng.random((6, 3)), 4 * np.eye(3) + rng.normal(0, 0.4, (2, 3, 3))
    rotated = cells @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    np.testing.assert_allclose(torus.encode(batch, fractional, cells), torus.encode(batch, fractional, rotated))


def test_torus_compute_velocity_reaches_the_noise_up_to_a_translation(tables):
    torus = TorusRepresentation(tables)
    tokens = Tokens.from_batch(OrbitBatch.from_atoms(NUMBERS, ATOM_COUNTS), tables, torch.device("cpu"))
    clean, noise = sample_state(), torus.project_noise(tokens, torch.randn(6, 9))
    residuals = (clean + torus.compute_velocity(tokens, clean, noise) - noise)[:4, :3] / PERIOD
    torch.testing.assert_close(residuals - residuals[0], (residuals - residuals[0]).round())
