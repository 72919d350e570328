"""Separate a pattern's peaks from its background and noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage
from scipy.signal import find_peaks, peak_widths

from .numerics import EPSILON, FWHM_PER_SIGMA
from .pattern import Pattern, Radiation


@dataclass(frozen=True)
class PeakWidthConfig:
    """Thresholds of the estimate of the typical peak width."""

    smoothing_sigmas_points: tuple[float, ...] = (0.7, 1.5, 3, 6, 12, 24)  # tried in this order
    min_signal_to_noise: float = 40.0  # of the strongest peak; smoothing increases until it is reached
    baseline_windows_per_scan: int = 12
    min_separation_points: int = 3
    max_examined_peaks: int = 400  # noise on one diffuse maximum can take up a hundred
    max_averaged_peaks: int = 6
    min_relative_height: float = 0.15
    min_squared_width_points: float = 2.0


@dataclass(frozen=True)
class PeakConfig:
    """Thresholds of resampling, background subtraction and peak picking."""

    q_range_per_angstrom: tuple[float, float] = (0.3, 6.2)  # with Cu Kα, 2θ from 4° to 99°
    min_measured_points: int = 40  # within that range
    points_per_width: int = 4
    min_grid_points: int = 200
    max_grid_points: int = 6000
    smoothing_sigma_points: float = 1.0
    baseline_window_widths: int = 20  # the background is assumed to be smooth over this many peak widths
    min_baseline_windows_per_scan: int = 5
    noise_percentile: float = 40.0
    max_offset_per_residual: float = 5.0  # caps the noise offset where peaks are dense
    offset_sigmas: float = 1.7  # from the baseline to the mean of the noise
    threshold_sigmas: float = 2.5
    threshold_relative_height: float = 0.004  # added to the threshold, as a fraction of the strongest peak
    stripping_iterations: int = 5
    min_line_height_thresholds: float = 1.5
    shoulder_fraction: float = 0.05  # a line must also exceed this fraction of the highest intensity near it
    shoulder_window_widths: int = 6
    min_relative_variation: float = 1e-9  # of the counts; less is a rounding error


@dataclass(frozen=True)
class BraggPeakConfig:
    """Thresholds that separate Bragg peaks from noise and from diffuse maxima."""

    # The Scherrer width of 3 nm crystallites. The maxima of glasses and liquids are wider.
    max_width_per_angstrom: float = 0.19
    noise_percentile: float = 90.0  # of the difference between the counts and the smoothed counts
    noise_window_points: int = 81
    min_prominence_per_noise: float = 7.0
    alpha2_tolerance_widths: float = 0.5


PEAK_WIDTH = PeakWidthConfig()
PEAKS = PeakConfig()
BRAGG_PEAKS = BraggPeakConfig()


class PeakList(NamedTuple):
    """Peak positions as 2θ in degrees, and their heights as fractions of the strongest peak."""

    two_theta: np.ndarray
    relative_heights: np.ndarray


def compute_baseline(counts: np.ndarray, window: int) -> np.ndarray:
    """Return the morphological opening of `counts`, smoothed; both filters are `window` points wide."""
    opening = ndimage.grey_opening(np.pad(counts, window, constant_values=counts.max()), window)[window:-window]
    return ndimage.uniform_filter1d(np.pad(opening, window, "reflect", reflect_type="odd"), window)[window:-window]


def smooth_counts(counts: np.ndarray, sigma_points: float = PEAKS.smoothing_sigma_points) -> np.ndarray:
    """Apply a Gaussian filter to `counts`."""
    return ndimage.gaussian_filter1d(counts, sigma_points, mode="nearest")


def find_peak_indices(values: np.ndarray, min_separation: int) -> np.ndarray:
    """Return the indices of the positive peaks that are over `min_separation` points apart, highest first."""
    indices, _ = find_peaks(values, height=EPSILON, distance=min_separation + 1)
    return indices[np.argsort(-values[indices], kind="stable")]


def _resample_pattern(pattern: Pattern, start: float, stop: float, min_step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return 2θ and the mean counts of uniform bins from `start` to `stop` degrees, no finer than the scan's step."""
    angles, counts = pattern.two_theta, pattern.counts
    step = max(min_step, float(np.median(np.diff(np.unique(angles)))), (stop - start) / PEAKS.max_grid_points)
    edges = np.arange(start, stop, step)
    cumulative_areas = np.append(0, np.cumsum(np.diff(angles) * (counts[1:] + counts[:-1]) / 2))
    return edges[:-1] + step / 2, np.diff(np.interp(edges, angles, cumulative_areas)) / step


def _estimate_peak_width(two_theta: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Return the median full width at half maximum of the strongest peaks and their median 2θ, in degrees."""
    config, noise = PEAK_WIDTH, np.median(np.abs(np.diff(counts)))
    for sigma in config.smoothing_sigmas_points:  # noise would make a peak cross its half height too early
        smoothed = smooth_counts(counts, sigma)
        net = smoothed - compute_baseline(smoothed, len(counts) // config.baseline_windows_per_scan | 1)
        if net.max() > config.min_signal_to_noise * noise / sigma**0.5:
            break
    indices = find_peak_indices(net, config.min_separation_points)[: config.max_examined_peaks]
    indices = indices[net[indices] > config.min_relative_height * net[indices].max(initial=0)]
    # Heights are measured from the baseline, and not from the saddle between two overlapping peaks.
    prominence_data = (net[indices], np.zeros_like(indices), np.full_like(indices, len(net) - 1))
    widths, _, left_edges, right_edges = peak_widths(net, indices, prominence_data=prominence_data)
    local_heights = [net[int(left) : int(right) + 1].max() for left, right in zip(left_edges, right_edges, strict=True)]
    selected = np.flatnonzero(net[indices] >= local_heights)[: config.max_averaged_peaks]  # excludes shoulders
    if not len(selected) or net.max() < PEAKS.min_relative_variation * np.abs(counts).max():
        raise ValueError("pattern must contain peaks; got no peaks above the background")
    squared_widths = np.maximum(widths[selected] ** 2 - (FWHM_PER_SIGMA * sigma) ** 2, config.min_squared_width_points)
    step = two_theta[1] - two_theta[0]
    return float(np.median(np.sqrt(squared_widths)) * step), float(np.median(two_theta[indices[selected]]))


def _estimate_noise_offset(above_baseline: np.ndarray, residuals: np.ndarray, window: int) -> np.ndarray:
    """Return the local mean of the noise above the baseline, which follows the noise's lower envelope."""

    def compute_local_percentile(values: np.ndarray) -> np.ndarray:
        percentiles = ndimage.percentile_filter(values, PEAKS.noise_percentile, 2 * window + 1)
        return ndimage.uniform_filter1d(percentiles, window)

    max_offset = PEAKS.max_offset_per_residual * compute_local_percentile(np.abs(residuals))
    return np.minimum(compute_local_percentile(above_baseline), max_offset)


@dataclass(frozen=True, eq=False)
class ProcessedPattern:
    """A pattern on a uniform grid, with its background and noise level estimated.

    Attributes:
        two_theta: (n_points,) the grid, in degrees.
        counts: (n_points,) the measured intensities.
        net_counts: (n_points,) the smoothed intensities without the background.
        threshold: (n_points,) the net intensity below which a point is suppressed in every comparison.
        peak_width: The typical full width at half maximum, in degrees.
        typical_angle: The 2θ at which `peak_width` was measured, in degrees.
        baseline_window: The window of `compute_baseline`, in points.
        radiation: The X-ray source.
    """

    two_theta: np.ndarray
    counts: np.ndarray
    net_counts: np.ndarray
    threshold: np.ndarray
    peak_width: float
    typical_angle: float
    baseline_window: int
    radiation: Radiation

    @classmethod
    def from_pattern(cls, pattern: Pattern) -> Self:
        """Resample the part of `pattern` within `PEAKS.q_range_per_angstrom`, and subtract its background."""
        config, radiation = PEAKS, pattern.radiation
        limits = radiation.to_two_theta(np.array(config.q_range_per_angstrom))
        start, stop = np.clip(limits, pattern.two_theta[0], pattern.two_theta[-1])
        point_count = ((pattern.two_theta > start) & (pattern.two_theta < stop)).sum()
        if point_count < config.min_measured_points:
            raise ValueError(
                f"pattern must have at least {config.min_measured_points} points at d from 1 to 20 Å; "
                f"got {point_count} with {radiation.name}"
            )
        width, typical_angle = _estimate_peak_width(*_resample_pattern(pattern, start, stop, 0))
        min_step = min(width / config.points_per_width, (stop - start) / config.min_grid_points)
        angles, counts = _resample_pattern(pattern, start, stop, min_step)
        window = round(config.baseline_window_widths * width / (angles[1] - angles[0]))
        window = min(window, len(angles) // config.min_baseline_windows_per_scan) | 1
        smoothed = smooth_counts(counts)
        above_baseline = smoothed - compute_baseline(smoothed, window)
        offset = _estimate_noise_offset(above_baseline, counts - smoothed, window)
        net = above_baseline - offset
        noise_threshold = config.threshold_sigmas * offset / config.offset_sigmas
        threshold = noise_threshold + config.threshold_relative_height * net.max()
        return cls(angles, counts, net, threshold, width, typical_angle, window, radiation)

    def compute_amplitudes(self, intensities: np.ndarray) -> np.ndarray:
        """Return the square roots of `intensities`, which favour weak peaks, suppressed below `threshold`."""
        positive = np.maximum(intensities, 0)
        return np.sqrt(positive) * positive**2 / (positive**2 + self.threshold**2)

    @cached_property
    def amplitudes(self) -> np.ndarray:
        """The amplitudes of `net_counts`."""
        return self.compute_amplitudes(self.net_counts)

    @cached_property
    def peaks(self) -> PeakList:
        """The peaks in ascending 2θ, after Kα2 is stripped by Rachinger's method."""
        config, radiation, stripped = PEAKS, self.radiation, self.net_counts
        alpha2_angles = radiation.to_two_theta(radiation.to_q(self.two_theta), 1)
        for _ in range(config.stripping_iterations):
            stripped = self.net_counts - radiation.doublet_ratio * np.interp(self.two_theta, alpha2_angles, stripped)
        local_heights = ndimage.maximum_filter1d(stripped, config.shoulder_window_widths * config.points_per_width + 1)
        min_heights = config.min_line_height_thresholds * self.threshold + config.shoulder_fraction * local_heights
        indices = np.sort(find_peak_indices(stripped, config.points_per_width // 2))
        indices = indices[stripped[indices] > min_heights[indices]]
        left, heights, right = stripped[indices - 1], stripped[indices], stripped[indices + 1]
        parabola_vertices = indices + (right - left) / (2 * (2 * heights - left - right) + EPSILON)
        angles = np.interp(parabola_vertices, np.arange(len(stripped)), self.two_theta)
        return PeakList(angles, heights / stripped.max())

    @cached_property
    def bragg_peak_indices(self) -> np.ndarray:
        """The grid indices of the resolved Kα1 peaks that are above the noise and narrow enough for a crystal.

        The background is not subtracted, because that would turn a diffuse maximum into a narrow one.
        """
        config, radiation, smoothed = BRAGG_PEAKS, self.radiation, smooth_counts(self.counts)
        q, residuals = radiation.to_q(self.two_theta), np.abs(self.counts - smoothed)
        max_widths = config.max_width_per_angstrom / np.gradient(q, self.two_theta)  # in degrees
        # Overlap reduces the width at half prominence, so the typical width is tested too.
        if self.peak_width > np.interp(self.typical_angle, self.two_theta, max_widths):
            return np.empty(0, dtype=int)
        noise = ndimage.percentile_filter(residuals, config.noise_percentile, config.noise_window_points)
        min_prominences = np.maximum(config.min_prominence_per_noise * noise, self.threshold)
        max_widths_points = max_widths / (self.two_theta[1] - self.two_theta[0])
        indices, _ = find_peaks(smoothed, prominence=min_prominences, width=(None, max_widths_points))
        alpha2_offsets = np.abs(self.two_theta[indices, None] - radiation.to_two_theta(q[indices], 1))
        is_alpha2 = np.tril(alpha2_offsets < config.alpha2_tolerance_widths * self.peak_width, -1).any(axis=1)
        return indices[~is_alpha2]

    @property
    def max_q(self) -> float:
        """The end of the grid, in 1/Å."""
        return float(self.radiation.to_q(self.two_theta[-1]))
