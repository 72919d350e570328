from types import SimpleNamespace

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.spacegroup import crystal

from ase_uflow.generation.known_types import detect_known_types
from tests.helpers import build_quartz, build_random_crystal, build_sample_crystals


def test_detect_known_types_accepts_common_types_with_any_elements(generator):
    structures = [*build_sample_crystals(), build_quartz(), bulk("AuKr", "rocksalt", a=6)]
    assert detect_known_types(structures, generator) == [True] * 6


def test_detect_known_types_ignores_cell_and_atom_order(generator):
    rng = np.random.default_rng(0)
    atoms = build_quartz().repeat((2, 1, 1))[rng.permutation(18)]
    atoms.positions = rng.normal(size=3) - atoms.positions
    assert detect_known_types([atoms], generator)[0] is True


@pytest.mark.parametrize(
    ("c", "oxygen_site", "expected"),
    [(5.38, (0.289, 0.037, 0.711), True), (20, (0.289, 0.037, 0.711), False), (5.38, (0.02, 0.17, 0.03), False)],
    ids=["perovskite", "other cell", "other coordinates"],
)
def test_detect_known_types_compares_geometry_on_equal_sites(generator, c, oxygen_site, expected):
    sites = [(0.036, 0.25, 0.993), (0, 0, 0.5), (0.484, 0.25, 0.071), oxygen_site]
    atoms = crystal(["Ca", "Ti", "O", "O"], sites, spacegroup=62, cellpar=[5.44, 7.64, c, 90, 90, 90])
    assert detect_known_types([atoms], generator)[0] is expected


def test_detect_known_types_keeps_order_of_structures(generator):
    rng = np.random.default_rng(0)
    many_elements = Atoms(range(1, 31), scaled_positions=rng.random((30, 3)), cell=[8, 9, 10], pbc=True)
    structures = [build_random_crystal(19, rng), bulk("Cu"), many_elements]
    assert detect_known_types(structures, generator) == [False, True, False]
    assert detect_known_types([], generator) == []


def test_detect_known_types_returns_none_without_structure_types():
    assert detect_known_types([bulk("Cu")], SimpleNamespace(model=SimpleNamespace(scorer=None))) is None
