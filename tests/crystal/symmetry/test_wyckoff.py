import numpy as np
import pytest

from ase_uflow.crystal.symmetry.detection import find_symmetry_dataset, to_spglib_cell
from ase_uflow.training.data.tables import build_symmetry_arrays
from tests.crystal.symmetry.helpers import build_orbit_batch, decode_atoms

WYCKOFF_POSITION_COUNT = 1731  # in the International Tables


@pytest.mark.slow
def test_derived_tables_equal_checkpoint_tables(tables):
    assert len(tables.multiplicity) == 1 + WYCKOFF_POSITION_COUNT
    for name, array in build_symmetry_arrays().items():
        np.testing.assert_allclose(getattr(tables, name), array, atol=1e-9, err_msg=name)


def test_general_positions_generate_all_groups(tables):
    rng = np.random.default_rng(0)
    for group in range(1, 231):
        batch = build_orbit_batch(group, np.array([14, 7, 8]), np.full(3, tables.first_site[group]))
        state = np.hstack([rng.normal(size=(3, 3)), np.tile(rng.normal(0, 0.5, 6), (3, 1))])
        assert find_symmetry_dataset(to_spglib_cell(decode_atoms(tables, batch, state)), 1e-6).number == group


@pytest.mark.parametrize("group", [14, 62, 136, 166, 194, 225])
def test_sites_match_spglib_wyckoff_positions(group, tables):
    sites = np.append(np.arange(tables.first_site[group], tables.first_site[group + 1]), tables.first_site[group])
    batch = build_orbit_batch(group, np.arange(1, len(sites) + 1), sites)
    state = np.hstack([np.random.default_rng(0).normal(size=(len(sites), 3)), np.zeros((len(sites), 6))])
    dataset = find_symmetry_dataset(to_spglib_cell(decode_atoms(tables, batch, state)), 1e-6)
    assert dataset.number == group
    assert len(set(dataset.wyckoffs)) == len(sites) - 1
