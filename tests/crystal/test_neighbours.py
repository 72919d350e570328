import numpy as np
import pytest
from ase import Atoms
from ase.neighborlist import neighbor_list

from ase_uflow.crystal import neighbours
from ase_uflow.crystal.neighbours import compute_pair_distances, find_neighbours
from tests.helpers import build_rutile, build_skewed_crystal


@pytest.fixture(params=[np.inf, 0], ids=["input cell", "aligned cell"])
def _both_search_paths(request, monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_UNALIGNED_BIN_COUNT", request.param)


@pytest.mark.usefixtures("_both_search_paths")
def test_compute_pair_distances_matches_ase_in_skewed_cells():
    rng = np.random.default_rng(0)
    for _ in range(30):
        atoms = build_skewed_crystal(rng)
        expected = np.full((3, 3), 3.0)
        first, second, lengths = neighbor_list("ijd", atoms, 3.0)
        np.minimum.at(expected, (first, second), lengths)
        distances = compute_pair_distances(atoms.cell.array, atoms.get_scaled_positions(wrap=False), 3.0)
        np.testing.assert_allclose(distances.clip(max=3), expected, atol=1e-6)


@pytest.mark.usefixtures("_both_search_paths")
def test_find_neighbours_matches_ase_for_unwrapped_positions():
    atoms = build_skewed_crystal(np.random.default_rng(1))
    pairs = find_neighbours(atoms.cell.array, atoms.positions, 5.0)
    expected = np.column_stack(neighbor_list("ijS", atoms, 5.0))
    assert sorted(np.column_stack(pairs[:3]).tolist()) == sorted(expected.tolist())
    np.testing.assert_allclose(np.linalg.norm(pairs.vectors, axis=1), pairs.lengths)


def test_find_neighbours_groups_pairs_by_requested_centre():
    atoms = build_rutile()
    pairs = find_neighbours(atoms.cell.array, atoms.positions, 2.1, np.array([2, 0]))
    assert pairs.centres.tolist() == [2] * 3 + [0] * 6


def test_find_neighbours_aligns_long_oblique_cell(monkeypatch):
    search = neighbours.find_points_in_spheres

    def search_small_box(points, centres, cutoff, periodic, cell):
        assert np.abs(cell).sum(axis=0).prod() < 2 * abs(np.linalg.det(cell))
        return search(points, centres, cutoff, periodic, cell)

    monkeypatch.setattr(neighbours, "find_points_in_spheres", search_small_box)
    atoms = Atoms("Si", cell=[3, 3, 1000])
    atoms.rotate("z", (1, 1, 1), rotate_cell=True)
    np.testing.assert_allclose(find_neighbours(atoms.cell.array, atoms.positions, 3.1).lengths, [3] * 4)
