import numpy as np
import pytest
from ase.spacegroup import crystal

from ase_uflow.diffraction.direct_space import AtomSearch
from ase_uflow.diffraction.smoothed_pattern import SmoothedPattern
from tests.diffraction.helpers import find_operations
from tests.helpers import build_rutile, is_same_crystal


@pytest.fixture
def displaced_rutile():
    return crystal(["Ti", "O"], [(0, 0, 0), (0.36, 0.36, 0)], spacegroup=136, cell=build_rutile().cell)


def create_search(pattern, atoms, max_coordinate_count):
    smoothed = SmoothedPattern(pattern, 0.0012)
    return AtomSearch(atoms, find_operations(atoms), smoothed, pattern.radiation, 0.05, max_coordinate_count)


def test_run_generations_recovers_free_coordinate(rutile_pattern, displaced_rutile):
    search = create_search(rutile_pattern, displaced_rutile, 10)
    atoms, cosine = search.run_generations(3, np.random.default_rng(0))
    assert search.coordinate_count == 1
    assert cosine > 0.98
    assert not is_same_crystal(displaced_rutile, build_rutile())
    assert is_same_crystal(atoms, build_rutile())


def test_run_generations_fixes_positions_above_max_coordinate_count(rutile_pattern):
    search = create_search(rutile_pattern, build_rutile(), 0)
    atoms, _ = search.run_generations(1, np.random.default_rng(0))
    assert search.coordinate_count == 0
    assert atoms is not None
    np.testing.assert_allclose(atoms.positions, build_rutile().positions, atol=1e-8)
