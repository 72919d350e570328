import numpy as np

from ase_uflow._utils.ragged import compute_run_offsets, mark_run_starts, ragged_arange

KEYS = np.array([1, 1, 1, 2, 2]), np.array([5, 5, 6, 6, 6])


def test_ragged_arange_skips_empty_rows():
    assert ragged_arange(np.array([2, 0, 3])).tolist() == [0, 1, 0, 1, 2]


def test_mark_run_starts_detects_change_in_any_key():
    assert mark_run_starts(*KEYS).tolist() == [True, False, True, True, False]


def test_compute_run_offsets_restarts_at_run_boundaries():
    assert compute_run_offsets(*KEYS).tolist() == [0, 1, 0, 0, 1]
