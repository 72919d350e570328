"""A pattern at reduced resolution, for comparisons with cells that are only approximately correct.

The axis is x = log(q + q0), along which a strain shifts all peaks by about the same amount. Patterns are compared by
the cosine similarity of their amplitudes, the square roots of their intensities.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from .numerics import EPSILON, FWHM_PER_SIGMA, bin_linear
from .peaks import ProcessedPattern


@dataclass(frozen=True)
class SmoothingConfig:
    """The grid of a `SmoothedPattern`, and the regularisation of its shift estimates."""

    q_offset_per_angstrom: float = 1.0  # q0
    max_q_per_angstrom: float = 5.2
    points_per_sigma: float = 1.5
    kernel_radius_points: int = 5
    amplitude_floor: float = 0.02  # as a fraction of the root-mean-square amplitude
    ratio_floor: float = 1e-3
    max_shift_points: float = 4.0


SMOOTHING = SmoothingConfig()


def to_log_axis(q: np.ndarray) -> np.ndarray:
    """Convert `q` in 1/Å to x = log(q + q0)."""
    return np.log(q + SMOOTHING.q_offset_per_angstrom)


class SmoothedPattern:
    """`pattern` on a uniform grid in x, convolved with a Gaussian whose standard deviation in x is `sigma`.

    Attributes:
        origin, step, size: The first point, the spacing and the length of the grid.
        amplitudes: (size,) the observed amplitudes, normalised to unit length.
    """

    def __init__(self, pattern: ProcessedPattern, sigma: float) -> None:
        x = to_log_axis(pattern.radiation.to_q(pattern.two_theta))
        x_per_degree = np.interp(pattern.typical_angle, pattern.two_theta, np.gradient(x, pattern.two_theta))
        peak_sigma = x_per_degree * pattern.peak_width / FWHM_PER_SIGMA
        self.origin, self.step = x[0], np.hypot(sigma, peak_sigma) / SMOOTHING.points_per_sigma
        end = min(x[-1], to_log_axis(np.array(SMOOTHING.max_q_per_angstrom)))
        self.size = int((end - self.origin) / self.step) + 2
        sigma_points = max(sigma / self.step, 0.5 * np.median(np.diff(x)) / self.step)
        binned = bin_linear(self._to_grid(x)[None], pattern.amplitudes**2, self.size)[0]
        intensities = ndimage.gaussian_filter1d(binned, sigma_points)
        self.amplitudes = np.sqrt(intensities / (intensities.sum() + EPSILON))
        offsets = np.arange(-SMOOTHING.kernel_radius_points, SMOOTHING.kernel_radius_points + 1)
        self._kernel = np.exp(-0.5 * (offsets / SMOOTHING.points_per_sigma) ** 2)

    def _to_grid(self, x: np.ndarray) -> np.ndarray:
        return (x - self.origin) / self.step

    def _apply_kernel(self, rows: np.ndarray) -> np.ndarray:
        return ndimage.correlate1d(rows, self._kernel, mode="constant")

    def locate_reflections(self, q: np.ndarray) -> np.ndarray:
        """Return the fractional grid indices of `q` (1/Å)."""
        return self._to_grid(to_log_axis(q))

    def compute_amplitudes(self, x: np.ndarray, intensities: np.ndarray) -> np.ndarray:
        """Return the normalised amplitudes (n_cells, size) of reflections at `x` (n_cells, n_reflections)."""
        calculated = self._apply_kernel(bin_linear(self._to_grid(x), intensities, self.size))
        return np.sqrt(np.maximum(calculated, 0) / (calculated.sum(axis=1, keepdims=True) + EPSILON))

    def estimate_shifts(self, x: np.ndarray, intensities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Estimate the shift along x that centres each reflection on its observed peak.

        Returns:
            The weight and the shift of each reflection, both with the shape of `x`, (n_cells, n_reflections).
        """
        config, positions = SMOOTHING, self._to_grid(x)
        calculated = self.compute_amplitudes(x, intensities) + config.amplitude_floor / self.size**0.5
        ratios = self._apply_kernel(self.amplitudes / calculated) + config.ratio_floor
        rows, lower = np.arange(len(x))[:, None], np.clip(positions.astype(int), 0, self.size - 2)
        fractions, grid_slopes = np.clip(positions - lower, 0, 1), np.gradient(np.log(ratios), axis=1)
        slopes = grid_slopes[rows, lower] * (1 - fractions) + grid_slopes[rows, lower + 1] * fractions
        is_on_grid = (positions > 0) & (positions < self.size - 1)
        shifts = np.clip(2 * config.points_per_sigma**2 * slopes, -config.max_shift_points, config.max_shift_points)
        return np.sqrt(intensities) * ratios[rows, lower] * is_on_grid, shifts * self.step
