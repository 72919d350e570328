import numpy as np

from ase_uflow.model.element_similarity import compute_element_distances, count_substitutions

CHLORIDES = [{11: 1, 17: 1}, {19: 1, 17: 1}, {20: 1, 17: 2}]  # NaCl, KCl and CaCl2


def test_count_substitutions_requires_equal_roles():
    assert np.argwhere(count_substitutions(CHLORIDES)).tolist() == [[11, 19], [19, 11]]


def test_compute_element_distances_is_smallest_for_substituting_elements():
    distances = compute_element_distances(CHLORIDES, np.zeros((119, 4)))
    assert distances[11, 19] < distances[11, 20]
