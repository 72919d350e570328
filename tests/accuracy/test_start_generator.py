import pytest
from ase import Atoms

from ase_uflow import UFlowStartGenerator
from tests.helpers import build_rutile, is_same_crystal


def test_get_new_candidate_finds_rutile_within_twelve_candidates(generator):
    utilities = pytest.importorskip("ase_ga.utilities")
    blmin = utilities.closest_distances_generator([8, 22], 0.75)
    bounds = utilities.CellBounds({"c": [2, 6], "phi": [50, 130]})
    start_generator = UFlowStartGenerator(
        Atoms(pbc=True), [8, ("Ti", 2), ("O", 3)], blmin, 3, cellbounds=bounds, rng=0, generator=generator
    )
    assert any(is_same_crystal(start_generator.get_new_candidate(), build_rutile(), 0.15) for _ in range(12))
