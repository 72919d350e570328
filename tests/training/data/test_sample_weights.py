import numpy as np
import pytest
from ase import Atoms

from ase_uflow.training.data.sample_weights import compute_laboratory_weights
from tests.training.helpers import build_dataset

STABLE_LABELS = {"observed": True, "e_above_hull": 0.0}


def build_copper_polytype(stacking, **labels):
    positions = [("ABC".index(layer) / 3,) * 2 + (index / len(stacking),) for index, layer in enumerate(stacking)]
    cell = (2.55, 2.55, 2.08 * len(stacking), 90, 90, 60)
    return Atoms(f"Cu{len(positions)}", scaled_positions=positions, cell=cell, pbc=True, info=labels)


def compute_weights_by_size(polytypes, directory):
    """Return the weights in ascending order of the primitive cell's atom count."""
    dataset = build_dataset(polytypes, directory)
    weights = compute_laboratory_weights(dataset.train, dataset.train.orbits.count_elements(dataset.tables), 1.0)
    return weights[np.argsort(dataset.train.atom_counts)]


@pytest.mark.parametrize("changed_labels", [{"observed": False}, {"e_above_hull": 0.1}])
def test_compute_laboratory_weights_favours_observed_and_stable_structures(changed_labels, tmp_path):
    fcc = build_copper_polytype("ABC", **STABLE_LABELS | changed_labels)
    fcc_weight, hcp_weight = compute_weights_by_size([fcc, build_copper_polytype("AB", **STABLE_LABELS)], tmp_path)
    assert hcp_weight > 4 * fcc_weight


def test_compute_laboratory_weights_favours_small_polytypes(tmp_path):
    stackings = ["ABC", "AB", "ABAC", "ABCAB", "ABCACB"]
    polytypes = [build_copper_polytype(stacking, **STABLE_LABELS) for stacking in stackings]
    weights = compute_weights_by_size(polytypes, tmp_path)
    assert list(weights) == sorted(weights, reverse=True)
    assert weights[0] > 2 * weights[-1]


def test_compute_laboratory_weights_is_uniform_without_labels(tmp_path):
    assert np.ptp(compute_weights_by_size([build_copper_polytype("ABC"), build_copper_polytype("AB")], tmp_path)) == 0
