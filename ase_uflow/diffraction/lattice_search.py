"""Strain a candidate's cell until its reflections coincide with the observed peaks.

A random search over strains gives starting points for Gauss-Newton steps at increasing resolution.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .numerics import EPSILON, compute_gauss_newton_step
from .pattern import ZERO_SHIFT_SIGMA_DEGREES
from .peaks import ProcessedPattern
from .reflections import Reflections
from .scattering import compute_debye_waller_factor
from .smoothed_pattern import SMOOTHING, SmoothedPattern, to_log_axis


class CellUncertainty(NamedTuple):
    """The typical error of a candidate's cell, as linear strains."""

    isotropic_strain: float
    deviatoric_strain: float


class ResolutionLevel(NamedTuple):
    """One stage of the search: the `sigma` of its `SmoothedPattern`, its starting points, and the steps for each."""

    sigma: float
    start_count: int
    step_count: int


@dataclass(frozen=True)
class LatticeSearchConfig:
    """Thresholds of the lattice search."""

    generated_cell_uncertainty: CellUncertainty = CellUncertainty(0.014, 0.022)
    input_cell_uncertainty: CellUncertainty = CellUncertainty(0.01, 0.008)
    student_degrees_of_freedom: int = 5  # of the distribution of a cell's error
    q_margin_factor: float = 1.06  # includes the reflections that a strain can bring into the scan
    levels: tuple[ResolutionLevel, ...] = (
        ResolutionLevel(0.007, 8, 3),
        ResolutionLevel(0.003, 8, 3),
        ResolutionLevel(0.0012, 2, 4),
    )
    trial_counts: tuple[int, ...] = (60, 240, 960, 3000, 3000, 3000)  # for 1 to 6 free strains
    trial_reflection_count: int = 30  # the strongest reflections, which score a trial
    trial_amplitude_exponent: float = 0.7
    trial_strain_penalty: float = 0.004  # the fraction of a trial's score lost per squared standard deviation
    shortlist_size: int = 100
    duplicate_reflection_count: int = 8  # two trials are duplicates if this many of the strongest reflections coincide
    data_weight: float = 10.0  # the total weight of the reflections against the restraints
    restraint_strain: float = 0.05
    strain_cost_weight: float = 0.005  # cosine similarity per unit of negative log likelihood


LATTICE_SEARCH = LatticeSearchConfig()


class LatticeMatch(NamedTuple):
    """The best strain of one candidate.

    Attributes:
        cosine: The similarity of the calculated and observed amplitudes, from 0 to 1.
        strains: (n_strains,) coefficients of `Reflections.strain_basis`.
        zero_shift: The offset of the 2θ scale, in degrees.
        strain_cost: The negative log likelihood of `strains`.
    """

    cosine: float
    strains: np.ndarray
    zero_shift: float
    strain_cost: float


class LatticeSearch:
    """Matches structures to `pattern`, given the `uncertainty` of their cells. `seed` fixes the trial strains.

    `zero_shift_sigma` is the uncertainty of the 2θ scale, in degrees.
    """

    def __init__(
        self,
        pattern: ProcessedPattern,
        uncertainty: CellUncertainty,
        seed: int,
        zero_shift_sigma: float = ZERO_SHIFT_SIGMA_DEGREES,
    ) -> None:
        self.pattern, self.uncertainty, self.zero_shift_sigma = pattern, uncertainty, zero_shift_sigma
        self.smoothed_patterns = [SmoothedPattern(pattern, level.sigma) for level in LATTICE_SEARCH.levels]
        rng = np.random.default_rng(seed)
        trial_count, degrees = max(LATTICE_SEARCH.trial_counts), LATTICE_SEARCH.student_degrees_of_freedom
        self._trials = rng.normal(size=(trial_count, 6)) / np.sqrt(rng.chisquare(degrees, (trial_count, 1)) / degrees)
        self._trials[0] = 0

    @property
    def max_q(self) -> float:
        """The limit, in 1/Å, up to which `match_reflections` needs reflections."""
        return LATTICE_SEARCH.q_margin_factor * min(self.pattern.max_q, SMOOTHING.max_q_per_angstrom)

    def _compute_strain_scale(self, reflections: Reflections) -> np.ndarray:
        """Return the matrix (n_strains, n_strains) that maps standardised trials to reciprocal-metric strains."""
        isotropic_direction = np.trace(reflections.strain_basis, axis1=1, axis2=2) / 3**0.5
        projector = np.outer(isotropic_direction, isotropic_direction)
        isotropic, deviatoric = self.uncertainty
        return 2 * (3**0.5 * isotropic * projector + deviatoric * (np.eye(len(projector)) - projector))

    def locate_trials(
        self, reflections: Reflections, indices: np.ndarray, max_count: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Apply up to `max_count` trial strains to the reflections at `indices`.

        Returns:
            The standardised trials (n_trials, n_strains), and the positions (n_trials, n_indices) of the reflections
            on the grid of the first smoothed pattern.
        """
        strain_count = reflections.strain_count
        trials = self._trials[: LATTICE_SEARCH.trial_counts[strain_count - 1], :strain_count][:max_count]
        q = reflections.compute_strained_q(trials @ self._compute_strain_scale(reflections), indices)
        return trials, self.smoothed_patterns[0].locate_reflections(q.astype(np.float32))

    def _select_starts(self, reflections: Reflections, intensities: np.ndarray, strain_scale: np.ndarray) -> np.ndarray:
        """Return (n_starts, n_strains): zero strain, followed by the best distinct trial strains."""
        config, smoothed = LATTICE_SEARCH, self.smoothed_patterns[0]
        strongest = np.argsort(-intensities)[: config.trial_reflection_count]
        trials, positions = self.locate_trials(reflections, strongest)
        padded_amplitudes = np.pad(smoothed.amplitudes**config.trial_amplitude_exponent, 1)
        observed = padded_amplitudes[np.clip(positions + 1.5, 0, smoothed.size + 1).astype(int)]  # the nearest point
        penalties = config.trial_strain_penalty * (trials**2).sum(axis=1)
        scores = observed @ np.sqrt(intensities[strongest]) * (1 - penalties)
        shortlist = np.argsort(-scores)[: config.shortlist_size]
        # A trial close to a better one would converge to the same optimum.
        signatures = positions[shortlist, : config.duplicate_reflection_count]
        is_close = np.abs(signatures[:, None] - signatures).max(axis=2) < SMOOTHING.points_per_sigma
        return trials[[0, *shortlist[~np.tril(is_close, -1).any(axis=1)]]] @ strain_scale

    def match_reflections(self, reflections: Reflections) -> LatticeMatch:
        """Find the strain and the zero shift with which `reflections` best match the pattern."""
        config, q, strain_count = LATTICE_SEARCH, reflections.q, reflections.strain_count
        if not len(q):
            return LatticeMatch(0, np.zeros(strain_count), 0, 0)
        strain_scale, degrees = self._compute_strain_scale(reflections), config.student_degrees_of_freedom
        intensities = reflections.intensities * compute_debye_waller_factor(q**2)
        theta, offset_q = np.radians(self.pattern.radiation.to_two_theta(q)) / 2, q + SMOOTHING.q_offset_per_angstrom
        x_per_degree = np.radians(0.5) * q / np.tan(theta) / offset_q
        jacobian = np.column_stack([reflections.strain_slopes * (q / offset_q / 2)[:, None], x_per_degree])
        restraint = np.diag([*np.full(strain_count, config.restraint_strain**-2), self.zero_shift_sigma**-2])

        def compute_x(parameters: np.ndarray) -> np.ndarray:
            return to_log_axis(reflections.compute_strained_q(parameters[:, :-1])) + parameters[:, -1:] * x_per_degree

        # Each row holds the strains, followed by the zero shift.
        parameters = np.pad(self._select_starts(reflections, intensities, strain_scale), [(0, 0), (0, 1)])
        for smoothed, level in zip(self.smoothed_patterns, config.levels, strict=True):
            parameters = parameters[: level.start_count]
            for _ in range(level.step_count):
                weights, shifts = smoothed.estimate_shifts(compute_x(parameters), intensities)
                weights *= config.data_weight / (weights.sum(axis=1, keepdims=True) + EPSILON) / smoothed.step**2
                parameters = parameters + compute_gauss_newton_step(
                    jacobian, shifts, restraint, weights=weights, restraint_gradient=parameters @ restraint
                )
            cosines = smoothed.compute_amplitudes(compute_x(parameters), intensities) @ smoothed.amplitudes
            squared_deviations = (np.linalg.solve(strain_scale, parameters[:, :-1].T) ** 2).sum(axis=0)
            costs = (degrees + strain_count) / 2 * np.log1p(squared_deviations / degrees)
            order = np.argsort(config.strain_cost_weight * costs - cosines)
            parameters, cosines, costs = parameters[order], cosines[order], costs[order]
        return LatticeMatch(float(cosines[0]), parameters[0, :-1], float(parameters[0, -1]), float(costs[0]))
