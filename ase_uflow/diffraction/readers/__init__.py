"""Read powder patterns from arrays and from the files that instruments and programs write."""

import os
import reprlib
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from ..._utils.validation import validate_existing_path
from ..pattern import Pattern, Radiation, validate_point_count
from .formats import read_pattern_file

type PatternLike = Any  # a path, a `Pattern`, or (two_theta, counts)

MAX_ARRAY_COUNT = 3  # 2θ, counts and their uncertainties


def _convert_to_table(pattern: Any) -> np.ndarray:
    """Return `pattern` as a float array with NaN at masked points, or an empty array if it is not numeric."""
    rows = pattern if isinstance(pattern, Sequence) and len(pattern) <= MAX_ARRAY_COUNT else []
    for values in pattern, *rows:
        if isinstance(values, Sized) and getattr(values, "ndim", 1):
            validate_point_count(len(values))
    try:
        has_mask = any(map(np.ma.isMaskedArray, (pattern, *rows)))
        return np.ma.array(pattern, dtype=float).filled(np.nan) if has_mask else np.asarray(pattern, dtype=float)
    except TypeError, ValueError:
        return np.empty((0, 0))


def read_pattern(pattern: PatternLike, wavelength: float | str | None = None) -> Pattern:
    """Read and validate one scan.

    Args:
        pattern: A path, or 2θ in degrees and counts as two rows or two columns. A third row or column is ignored.
        wavelength: In Å, or an anode's name. It overrides the wavelength in the file.
    """
    if isinstance(pattern, Pattern):
        return pattern
    if wavelength is not None:
        Radiation.from_wavelength(wavelength)  # validated first, so that the error is not attributed to the file
    if isinstance(pattern, str | os.PathLike):
        return read_pattern_file(validate_existing_path("pattern", pattern), wavelength)
    table = _convert_to_table(pattern)
    if table.ndim != 2 or not 2 <= min(table.shape) <= MAX_ARRAY_COUNT:
        constraint = "be a path, or (two_theta, counts) as two arrays of equal length"
        raise ValueError(f"pattern must {constraint}; got {reprlib.repr(pattern)}")
    validate_point_count(max(table.shape))
    two_theta, counts, *_ = table if len(table) <= MAX_ARRAY_COUNT else table.T
    return Pattern.from_arrays(two_theta, counts, wavelength)
