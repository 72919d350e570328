"""Index arithmetic on ragged arrays, whose rows are concatenated into one flat array."""

import numpy as np


def ragged_arange(sizes: np.ndarray) -> np.ndarray:
    """Return the concatenation of `arange(size)` for each of `sizes`."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def mark_run_starts(*keys: np.ndarray) -> np.ndarray:
    """Return a mask that is True at index 0 and wherever one of the equally long `keys` changes its value."""
    is_start = np.ones(len(keys[0]), dtype=bool)
    is_start[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return is_start


def compute_run_offsets(*keys: np.ndarray) -> np.ndarray:
    """Return each entry's 0-based offset within its run of consecutive entries with equal `keys`."""
    indices = np.arange(len(keys[0]))
    return indices - np.maximum.accumulate(np.where(mark_run_starts(*keys), indices, 0))
