import numpy as np

from ase_uflow.model.batch import OrbitBatch
from tests.model.builders import WYCKOFF, build_batch


def test_take_repeats_and_reorders_crystals(tables):
    batch = build_batch(WYCKOFF, tables).take(np.array([2, 0, 2]))
    assert batch.numbers.tolist() == [6, 11, 17, 6]
    assert batch.batch_index.tolist() == [0, 1, 1, 2]


def test_count_elements_applies_site_multiplicities(tables):
    batch = OrbitBatch.from_orbits(np.array([62]), np.array([1]), np.array([8]), tables.first_site[[62]])
    assert batch.count_elements(tables)[0, 8] == 8  # the general position of Pnma


def test_replace_elements_restores_canonical_order(tables):
    batch = OrbitBatch.from_atoms(np.array([11, 17]), np.array([2]))
    replaced, order = batch.replace_elements(np.array([9, 19]), tables)
    assert replaced.numbers.tolist() == [19, 9]
    assert order.tolist() == [1, 0]
