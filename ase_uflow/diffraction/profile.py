"""Refine a structure's cell, peak shape, zero shift and texture against the whole profile, with the atoms fixed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from scipy import ndimage
from scipy.optimize import approx_fprime, least_squares

from .numerics import EPSILON, bin_linear
from .pattern import ZERO_SHIFT_SIGMA_DEGREES
from .peaks import PEAKS, ProcessedPattern, compute_baseline, find_peak_indices, smooth_counts
from .reflections import Reflections
from .scattering import TYPICAL_B_FACTOR_ANGSTROM2, compute_debye_waller_factor


class ProfileParameters(NamedTuple):
    """The refined parameters other than the strains and the texture. The defaults are their expected values."""

    zero_shift_degrees: float = 0.0
    log_scale: float = 0.0
    b_factor_angstrom2: float = TYPICAL_B_FACTOR_ANGSTROM2
    intensity_exponent: float = 0.0  # intensities scale with this power of q, through slits and absorption
    log_width: float = -0.1  # relative to `ProcessedPattern.peak_width`
    width_exponent: float = 0.8  # widths scale with this power of q plus an offset
    lorentzian_fraction: float = 0.5
    asymmetry: float = 0.0
    doublet_ratio: float = 0.0  # the radiation gives its expected value


@dataclass(frozen=True)
class RefinementConfig:
    """Thresholds of the profile refinement. A sigma is the typical deviation of a parameter from its expected value."""

    q_margin_factor: float = 1.01  # includes the reflections that the refinement can bring into the scan
    kernel_radius_widths: int = 10
    width_q_offset_per_angstrom: float = 2.0
    max_log_width: float = 1.2
    max_lorentzian_fraction: float = 1.2
    max_doublet_ratio: float = 0.6
    strain_sigma: float = 0.003
    texture_sigma: float = 0.4
    profile_sigmas: ProfileParameters = ProfileParameters(
        zero_shift_degrees=ZERO_SHIFT_SIGMA_DEGREES,
        log_scale=5.0,
        b_factor_angstrom2=1.0,
        intensity_exponent=0.4,
        log_width=0.6,
        width_exponent=0.5,
        lorentzian_fraction=0.3,
        asymmetry=0.2,
        doublet_ratio=0.3,
    )
    restraint_weight: float = 0.02  # the residual for one sigma, as a fraction of the norm of the observed amplitudes
    difference_step_sigmas: float = 0.01
    trust_radius_sigmas: float = 10.0  # initial, as a root mean square over the parameters
    cost_tolerance: float = 0.01
    max_evaluations: int = 9
    min_unexplained_relative_height: float = 0.03
    min_unexplained_height_thresholds: float = 2.0
    max_unexplained_calculated_fraction: float = 0.2  # of the observed height
    unexplained_window_points: int = 3


REFINEMENT = RefinementConfig()


class Refinement(NamedTuple):
    """The result of `refine_profile`.

    Attributes:
        fit: The explained fraction of the observed squared amplitudes, from 0 to 1.
        deformation: The (3, 3) matrix F for which `cell @ F` is the refined cell.
        zero_shift: The offset of the 2θ scale, in degrees.
        calculated: (n_points,) the profile on the pattern's grid, without the background.
        reflection_angles: (n_reflections,) 2θ in degrees.
    """

    fit: float
    deformation: np.ndarray
    zero_shift: float
    calculated: np.ndarray
    reflection_angles: np.ndarray


class HasProfile(Protocol):
    """A refinement of one phase or of several."""

    @property
    def calculated(self) -> np.ndarray: ...


class ProfileModel:
    """The profile of `reflections` as a function of one vector: strains, texture, then `ProfileParameters`."""

    def __init__(self, pattern: ProcessedPattern, reflections: Reflections) -> None:
        self.pattern, self.reflections = pattern, reflections
        self.typical_q = pattern.radiation.to_q(np.array(pattern.typical_angle))
        q_offset = REFINEMENT.width_q_offset_per_angstrom
        self.log_relative_q = np.log(
            (pattern.radiation.to_q(pattern.two_theta) + q_offset) / (self.typical_q + q_offset)
        )
        radius_points = REFINEMENT.kernel_radius_widths * PEAKS.points_per_width
        self.kernel_offsets = np.arange(-radius_points, radius_points + 1) / PEAKS.points_per_width

    def pack_parameters(self, strain: float, texture: float, profile: ProfileParameters) -> np.ndarray:
        """Build a vector in which every strain is `strain` and every texture coefficient is `texture`."""
        return np.concatenate([np.repeat([strain, texture], self.reflections.strain_count), profile])

    def unpack_parameters(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray, ProfileParameters]:
        count = self.reflections.strain_count
        return vector[:count], vector[count : 2 * count], ProfileParameters(*vector[2 * count :])

    def _compute_kernel(self, parameters: ProfileParameters) -> np.ndarray:
        """Return a split pseudo-Voigt function of unit sum."""
        squares = (2 * self.kernel_offsets * np.exp(np.sign(self.kernel_offsets) * parameters.asymmetry)) ** 2
        lorentzian_fraction = np.clip(parameters.lorentzian_fraction, 0, REFINEMENT.max_lorentzian_fraction)
        kernel = lorentzian_fraction / (1 + squares) + (1 - lorentzian_fraction) * 2.0**-squares
        return kernel / kernel.sum()

    def compute_profile(self, vector: np.ndarray) -> np.ndarray:
        """Return the calculated intensities on the pattern's grid."""
        config, pattern, reflections = REFINEMENT, self.pattern, self.reflections
        strains, texture, parameters = self.unpack_parameters(vector)
        q = reflections.compute_strained_q(strains)
        log_factors = parameters.log_scale + reflections.strain_slopes @ texture
        log_factors += parameters.intensity_exponent * np.log(q / self.typical_q)
        thermal_factors = compute_debye_waller_factor(q**2 - self.typical_q**2, parameters.b_factor_angstrom2)
        ratio = np.clip(parameters.doublet_ratio, 0, config.max_doublet_ratio)
        intensities = np.outer([1, ratio], reflections.intensities * np.exp(log_factors) * thermal_factors).ravel()
        angles = np.concatenate([pattern.radiation.to_two_theta(q, line_index) for line_index in (0, 1)])

        # On an axis along which all peaks are equally wide, one convolution broadens them all.
        log_widths = parameters.log_width + parameters.width_exponent * self.log_relative_q
        widths = pattern.peak_width * np.exp(np.clip(log_widths, -config.max_log_width, config.max_log_width))
        axis_steps = PEAKS.points_per_width * (pattern.two_theta[1] - pattern.two_theta[0]) / widths
        axis = np.cumsum(axis_steps)
        positions = np.interp(angles + parameters.zero_shift_degrees, pattern.two_theta, axis, -np.inf, -np.inf)
        binned = bin_linear(positions[None], intensities / (1 + ratio), int(axis[-1]) + 2)[0]
        broadened = ndimage.correlate1d(binned, self._compute_kernel(parameters)[::-1], mode="constant")
        return np.interp(axis, np.arange(len(broadened)), broadened) * axis_steps

    def compute_net_profile(self, vector: np.ndarray) -> np.ndarray:
        """Return the profile after the smoothing and baseline subtraction that gave the pattern's `net_counts`."""
        smoothed = smooth_counts(self.compute_profile(vector))
        return smoothed - compute_baseline(smoothed, self.pattern.baseline_window)

    def compute_amplitudes(self, vector: np.ndarray) -> np.ndarray:
        """Return the amplitudes of the net profile."""
        return self.pattern.compute_amplitudes(self.compute_net_profile(vector))

    def compute_angles(self, vector: np.ndarray) -> np.ndarray:
        """Return the observed 2θ (n_reflections,) of the reflections, in degrees."""
        strains, _, parameters = self.unpack_parameters(vector)
        angles = self.pattern.radiation.to_two_theta(self.reflections.compute_strained_q(strains))
        return angles + parameters.zero_shift_degrees


def _minimize_residuals(
    compute_residuals: Callable[[np.ndarray], np.ndarray], start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run a trust-region least-squares fit from `start`, in sigmas. Return the solution and its residuals."""

    @lru_cache(maxsize=1)  # each Jacobian is taken at the point that was evaluated last
    def compute_cached_residuals(displacement: tuple[float, ...]) -> np.ndarray:
        return compute_residuals(start + displacement)

    def evaluate_displacement(displacement: np.ndarray) -> np.ndarray:
        return compute_cached_residuals(tuple(displacement))

    # scipy's own differences are relative to each parameter, so they vanish near 0. Its initial trust radius is the
    # norm of the starting point, or `x_scale` if that is the origin.
    result = least_squares(
        evaluate_displacement,
        np.zeros_like(start),
        jac=lambda displacement: approx_fprime(displacement, evaluate_displacement, REFINEMENT.difference_step_sigmas),
        method="trf",
        x_scale=REFINEMENT.trust_radius_sigmas * len(start) ** 0.5,
        ftol=REFINEMENT.cost_tolerance,
        max_nfev=REFINEMENT.max_evaluations,
    )
    return start + result.x, result.fun


def refine_profile(pattern: ProcessedPattern, reflections: Reflections, zero_shift: float) -> Refinement:
    """Fit `reflections` to `pattern`, starting at `zero_shift` degrees. The peaks must overlap at the start."""
    config, model, observed = REFINEMENT, ProfileModel(pattern, reflections), pattern.amplitudes
    expected_profile = ProfileParameters(doublet_ratio=pattern.radiation.doublet_ratio)
    unscaled_total = model.compute_profile(model.pack_parameters(0, 0, expected_profile)).sum()
    expected_profile = expected_profile._replace(log_scale=np.log((observed**2).sum() / (unscaled_total + EPSILON)))
    expected = model.pack_parameters(0, 0, expected_profile)
    start = model.pack_parameters(0, 0, expected_profile._replace(zero_shift_degrees=zero_shift))
    sigmas = model.pack_parameters(config.strain_sigma, config.texture_sigma, config.profile_sigmas)
    observed_norm = np.linalg.norm(observed)

    def compute_residuals(deviations: np.ndarray) -> np.ndarray:
        data_residuals = (model.compute_amplitudes(expected + sigmas * deviations) - observed) / observed_norm
        return np.concatenate([data_residuals, config.restraint_weight * deviations])

    deviations, residuals = _minimize_residuals(compute_residuals, (start - expected) / sigmas)
    refined = expected + sigmas * deviations
    strains, _, parameters = model.unpack_parameters(refined)
    return Refinement(
        fit=max(1 - float((residuals[: len(observed)] ** 2).sum()), 0),
        deformation=reflections.compute_deformation(strains),
        zero_shift=float(parameters.zero_shift_degrees),
        calculated=model.compute_profile(refined),
        reflection_angles=model.compute_angles(refined),
    )


def compute_total_profile(pattern: ProcessedPattern, refinement: HasProfile) -> np.ndarray:
    """Return the calculated profile plus a smooth background, which is estimated from the remaining counts."""
    window = pattern.baseline_window
    medians = ndimage.median_filter(pattern.counts - refinement.calculated, 2 * window + 1)
    return refinement.calculated + ndimage.uniform_filter1d(medians, window)


def compute_rwp(pattern: ProcessedPattern, refinement: HasProfile) -> float:
    """Return Rietveld's weighted profile residual, with the weights 1 / counts."""
    weights = 1 / np.maximum(pattern.counts, pattern.threshold)
    residuals = pattern.counts - compute_total_profile(pattern, refinement)
    return float(np.sqrt(weights @ residuals**2 / (weights @ pattern.counts**2)))


def get_explained_mask(pattern: ProcessedPattern, refinement: HasProfile) -> np.ndarray:
    """Return (n_points,) whether the calculated profile accounts for a significant part of the observed one."""
    calculated_heights = ndimage.maximum_filter1d(refinement.calculated, REFINEMENT.unexplained_window_points)
    return calculated_heights >= REFINEMENT.max_unexplained_calculated_fraction * pattern.net_counts


def find_unexplained_peaks(pattern: ProcessedPattern, refinement: HasProfile) -> list[tuple[float, float]]:
    """Return (2θ in degrees, relative height) of the observed peaks that the profile lacks, highest first."""
    config, net = REFINEMENT, pattern.net_counts
    min_heights = np.maximum(
        config.min_unexplained_height_thresholds * pattern.threshold, config.min_unexplained_relative_height * net.max()
    )
    is_unexplained = (net > min_heights) & ~get_explained_mask(pattern, refinement)
    indices = find_peak_indices(net, PEAKS.points_per_width)
    return [
        (float(pattern.two_theta[index]), float(net[index] / net.max())) for index in indices[is_unexplained[indices]]
    ]
