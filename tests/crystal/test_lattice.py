import numpy as np
import pytest

from ase_uflow.crystal.lattice import CENTRING_MATRICES, enumerate_sublattices, reduce_lattice, wrap_displacements
from tests.helpers import build_skewed_crystal


def test_reduce_lattice_matches_minkowski_reduction():
    rng = np.random.default_rng(0)
    for _ in range(10):
        cell = build_skewed_crystal(rng).cell
        reduced = reduce_lattice(cell.array)
        np.testing.assert_allclose(np.sort(np.linalg.norm(reduced, axis=1)), cell.minkowski_reduce()[0].lengths())
        assert np.linalg.det(reduced) == pytest.approx(np.linalg.det(cell))


@pytest.mark.parametrize(("index", "expected_count"), [(1, 1), (2, 7), (3, 13), (4, 35)])
def test_enumerate_sublattices_has_known_count(index, expected_count):
    np.testing.assert_allclose(np.linalg.det(enumerate_sublattices(index)), [index] * expected_count)


def test_centring_matrices_divide_volume_by_lattice_point_count():
    counts = {centring: round(1 / np.linalg.det(matrix)) for centring, matrix in CENTRING_MATRICES.items()}
    assert counts == {"P": 1, "A": 2, "B": 2, "C": 2, "I": 2, "F": 4, "R": 3}


def test_wrap_displacements_selects_nearest_image():
    np.testing.assert_allclose(wrap_displacements(np.array([0.9, -1.7, 0.2])), [-0.1, 0.3, 0.2])
