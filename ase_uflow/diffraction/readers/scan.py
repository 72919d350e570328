"""What the parsers of all formats return, the checks that they share, and the merging of a file's ranges."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from ..pattern import DOUBLET_RATIO, PATTERN_LIMITS, Radiation, validate_point_count

# The names that vendors give to scans whose recorded angle is 2θ, without punctuation.
TWO_THETA_SCAN_REGEX = re.compile(r"(?i)^(theta)?(2|two)|coupled|gonio|detector|psd")
MAX_RELATIVE_STEP_ERROR = 0.002  # the rounding of a declared step


@dataclass(frozen=True)
class MergeConfig:
    """When the ranges of one file are parts or repeats of one scan."""

    max_overlap_fraction: float = 0.5  # of the shorter range
    position_tolerance_steps: float = 0.1
    block_size_points: int = 8  # repeats are compared as block means, which suppresses the noise
    max_difference_to_noise: float = 10.0  # a ratio of variances
    max_difference_to_signal: float = 0.02  # a ratio of variances


MERGING = MergeConfig()


class UnknownFormatError(ValueError):
    """The file is in none of the supported formats."""


class Axis(Enum):
    """The quantity along a scan. The value is its name in messages."""

    TWO_THETA = "2θ"
    TWO_THETA_RADIANS = "2θ in radians"
    THETA = "theta"  # often a misnomer for 2θ
    Q = "Q"  # without a unit
    Q_PER_ANGSTROM = "Q in 1/Å"
    Q_PER_NANOMETRE = "Q in 1/nm"
    D_ANGSTROM = "d in Å"
    D_NANOMETRE = "d in nm"
    UNLABELLED = "unlabelled"


class Source(NamedTuple):
    """The radiation as a file declares it. It is validated only if the caller does not override it.

    Attributes:
        wavelength: In Å, or an anode's name.
        alpha2: The Kα2 wavelength in Å.
        doublet_ratio: The intensity of Kα2 over Kα1, or None if `wavelength` implies it.
    """

    wavelength: float | str
    alpha2: float | None = None
    doublet_ratio: float | None = None

    @classmethod
    def from_tube(
        cls,
        alpha1: float | str | None,
        alpha2: float | None = None,
        doublet_ratio: float | None = None,
        *,
        has_monochromator: bool = False,
    ) -> Self | None:
        """Describe an X-ray tube, or return None if `alpha1` (in Å, or an anode's name) is missing.

        `has_monochromator` means a crystal that removes Kα2. Graphite, mirrors and Kβ filters transmit both lines.
        """
        if not alpha1:
            return None
        if has_monochromator or alpha2 in (0, alpha1):
            return cls(alpha1, None, 0.0)
        is_valid_ratio = doublet_ratio is not None and 0 <= doublet_ratio < 1
        return cls(alpha1, alpha2, doublet_ratio if is_valid_ratio else DOUBLET_RATIO)

    def to_radiation(self) -> Radiation:
        """Validate the declaration."""
        if self.doublet_ratio is None:
            return Radiation.from_wavelength(self.wavelength)
        return Radiation.from_doublet(self.wavelength, self.alpha2, self.doublet_ratio)


@dataclass(frozen=True, eq=False)
class Scan:
    """One range of a file.

    Attributes:
        positions: (n_points,) along `axis`.
        counts: (n_points,) NaN at masked points.
        source: The declared radiation, if any.
        counting_time: A scalar or (n_points,), in one unit throughout the file. 1 if `counts` are rates; None if
            unknown.
        axis: The quantity of `positions`.
    """

    positions: np.ndarray
    counts: np.ndarray
    source: Source | None
    counting_time: float | np.ndarray | None = None
    axis: Axis = Axis.TWO_THETA

    def __post_init__(self) -> None:
        if len(self.positions) != len(self.counts):
            raise ValueError(f"the scan must have {len(self.positions)} counts, one per angle; got {len(self.counts)}")


def parse_numbers(text: str) -> np.ndarray:
    """Parse numbers that are separated by whitespace or commas."""
    words = text.replace(",", " ").split(maxsplit=PATTERN_LIMITS.max_point_count)
    validate_point_count(len(words), is_lower_bound=True)
    try:
        return np.array(words, dtype=float)
    except ValueError as error:
        raise ValueError(f"the scan's values must be numbers; got {str(error).rpartition(': ')[2]}") from None


def parse_number_table(text: str) -> np.ndarray:
    """Parse lines of at least two numbers each into an (n_rows, n_columns) array."""
    if not text.strip():
        return np.empty((0, 2))
    table = np.loadtxt(text.replace(",", " ").splitlines(), ndmin=2)
    if table.shape[1] < 2:
        raise ValueError("each line of the scan must have an angle and counts; got one column")
    return table


def get_number(fields: Mapping[str, str], key: str) -> float | None:
    """Return the first number in the header field `key`, or None if there is none."""
    match = re.match(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", fields.get(key, ""))
    return float(match[0]) if match else None


def compute_step_positions(start: float | None, step: float | None, stop: float | None, point_count: int) -> np.ndarray:
    """Return `point_count` uniformly spaced angles. If `stop` is declared, it must agree with `point_count`."""
    if start is None or not step or not np.isfinite([start, step]).all():
        raise ValueError(f"the header must give the start angle and the step; got {start} and {step}")
    if stop is None:
        return start + step * np.arange(point_count)
    expected_count = abs((stop - start) / step) + 1
    # The step is often rounded to a few digits, so that the end angle is the more accurate.
    if abs(expected_count - point_count) > 1 + MAX_RELATIVE_STEP_ERROR * point_count:
        raise ValueError(
            f"a scan from {start:g} to {stop:g} in steps of {step:g} must have {expected_count:.0f} points; "
            f"got {point_count}. The file may be truncated"
        )
    return np.linspace(start, stop, point_count)


def make_axis_error(axis_name: str) -> ValueError:
    """Return the error for a scan along `axis_name`."""
    return ValueError(
        f"the scan axis must be 2θ; got {axis_name!r}. A rocking curve, or any other scan, is not a powder pattern"
    )


def make_area_map_error(evidence: str) -> ValueError:
    """Return the error for a file of several distinct scans, which `evidence` describes."""
    return ValueError(
        f"the file must contain one 2θ scan, not an area map or a series; got {evidence}. Export one of its scans"
    )


def make_neutron_error(evidence: str) -> ValueError:
    """Return the error for neutron data, as declared by `evidence`."""
    return ValueError(f"the radiation must be X-rays, as neutrons are not modelled; got {evidence!r}")


def validate_scan_axis(axis_name: str) -> None:
    """Refuse a scan whose `axis_name`, in any vendor's spelling, is not 2θ. An empty name is accepted."""
    if (letters := re.sub(r"[\W_]", "", axis_name)) and not TWO_THETA_SCAN_REGEX.search(letters):
        raise make_axis_error(axis_name)


def _is_same_grid(first: Scan, second: Scan) -> bool:
    if len(first.positions) != len(second.positions):
        return False
    tolerance = MERGING.position_tolerance_steps * np.ptp(first.positions) / len(first.positions)
    return np.allclose(first.positions, second.positions, rtol=0, atol=tolerance)


def _is_repeat(first: Scan, second: Scan) -> bool:
    """Return whether two scans on one grid differ only in their scale and noise."""
    rates = np.array([scan.counts / scan.counting_time for scan in (first, second)])
    rates = np.maximum(rates[:, np.isfinite(rates).all(axis=0)], 0)
    block_size = MERGING.block_size_points
    if (block_count := rates.shape[1] // block_size) < 2 or not rates.any(axis=1).all():
        return True
    amplitudes = np.sqrt(rates / rates.mean(axis=1, keepdims=True))  # Poisson noise is uniform on this scale
    noise_variance = np.var(np.diff(amplitudes[0] - amplitudes[1])) / 2 / block_size
    blocks = amplitudes[:, : block_count * block_size].reshape(2, block_count, block_size).mean(axis=2)
    tolerance = MERGING.max_difference_to_noise * noise_variance + MERGING.max_difference_to_signal * np.var(blocks)
    return bool(np.var(blocks[0] - blocks[1]) <= tolerance)


def _add_repeats(scans: list[Scan]) -> list[Scan]:
    """Add the counts and the counting times of scans on the same grid. `scans` are sorted by their first position."""
    totals: list[Scan] = []
    for scan in scans:
        if not totals or not _is_same_grid(total := totals[-1], scan):
            totals.append(scan)
        elif _is_repeat(total, scan):
            total_time = np.add(*(np.asarray(part.counting_time) for part in (total, scan)))
            totals[-1] = replace(total, counts=total.counts + scan.counts, counting_time=total_time)
        else:
            raise make_area_map_error(f"{len(scans)} scans that differ over the same range")
    return totals


def _normalize_scan(scan: Scan, *, has_counting_times: bool) -> Scan:
    """Return `scan` in ascending order, with one counting time per point. A point that was never counted is masked."""
    times = np.broadcast_to(np.asarray(scan.counting_time if has_counting_times else 1.0), scan.counts.shape)
    is_valid = np.isfinite(scan.positions) & (times > 0)
    order = slice(None, None, -1 if is_valid.any() and np.subtract(*scan.positions[is_valid][[0, -1]]) > 0 else 1)
    positions, counts, times = (values[is_valid][order] for values in (scan.positions, scan.counts, times))
    return replace(scan, positions=positions, counts=counts, counting_time=times)


def merge_scans(scans: list[Scan]) -> Scan:
    """Add repeated scans and join consecutive ranges, with all counts scaled to the shortest counting time."""
    validate_point_count(sum(len(scan.counts) for scan in scans))
    scans = [scan for scan in scans if len(scan.counts)]
    has_counting_times = all(scan.counting_time is not None and np.any(scan.counting_time) for scan in scans)
    scans = [_normalize_scan(scan, has_counting_times=has_counting_times) for scan in scans]
    if not (scans := sorted((scan for scan in scans if len(scan.counts)), key=lambda scan: scan.positions[0])):
        raise ValueError("the file must contain a scan in 2θ; got none")
    if len({(scan.source, scan.axis) for scan in scans}) > 1:
        raise make_area_map_error(f"{len(scans)} scans with different wavelengths or axes")

    ranges = _add_repeats(scans)
    keep_masks = [np.ones(len(ranges[0].positions), dtype=bool)]
    for previous, current in pairwise(ranges):
        overlap = previous.positions[-1] - current.positions[0]
        if overlap > MERGING.max_overlap_fraction * min(np.ptp(previous.positions), np.ptp(current.positions)):
            raise make_area_map_error(f"{len(scans)} scans over different, overlapping ranges")
        keep_masks.append(current.positions > previous.positions[-1])
    columns = [np.array([scan.positions, scan.counts, scan.counting_time]) for scan in ranges]
    positions, counts, times = np.hstack(columns)[:, np.concatenate(keep_masks)]
    return Scan(positions, counts * (times.min() / times), scans[0].source, times.min(), scans[0].axis)
