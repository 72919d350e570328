import numpy as np
import pytest

from ase_uflow.model.sampler import sample_structures
from tests.model.builders import CARTESIAN, WYCKOFF, build_batch, build_random_network


@pytest.mark.parametrize("architecture", [CARTESIAN, WYCKOFF], ids=["cartesian", "wyckoff"])
def test_sample_structures_is_independent_of_other_crystals_in_batch(architecture, tables):
    network, batch = build_random_network(architecture, tables), build_batch(architecture, tables)
    batch = batch.take(np.tile(np.arange(len(batch)), 3))
    noise = np.random.default_rng(0).normal(size=(len(batch.sites), network.representation.channels))
    batched = sample_structures(network, batch, noise, 3, bf16=False)
    for index, fractional in enumerate(np.split(batched.fractional, np.cumsum(batched.atom_counts)[:-1])):
        indices = np.array([index])
        single = sample_structures(network, batch.take(indices), noise[batch.get_token_indices(indices)], 3, bf16=False)
        np.testing.assert_allclose(single.cells[0], batched.cells[index], atol=1e-4)
        np.testing.assert_allclose(single.fractional @ single.cells[0], fractional @ batched.cells[index], atol=1e-4)


def test_sample_structures_ends_at_known_cells(tables):
    network, batch = build_random_network(WYCKOFF, tables), build_batch(WYCKOFF, tables)
    noise = np.random.default_rng(0).normal(size=(len(batch.sites), network.representation.channels))
    cells = np.tile(np.diag([4.0, 5.0, 6.0]), (len(batch), 1, 1))
    np.testing.assert_allclose(
        sample_structures(network, batch, noise, 2, cells=cells, bf16=False).cells, cells, atol=1e-4
    )
