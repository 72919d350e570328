"""Determine unit cells from the peak positions alone.

q² is linear in the reciprocal metric, so assigning trial Miller indices to a few low-angle peaks determines a cell.
The trial cells that best explain the other peaks are refined by least squares.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .bravais import BravaisLattice, get_bravais_lattices
from .numerics import compute_gauss_newton_step
from .pattern import ZERO_SHIFT_SIGMA_DEGREES
from .peaks import ProcessedPattern

_ASSIGNMENT_RADIX = 10_000  # exceeds peaks times trial reflections, so that each trial has a unique integer key


@dataclass(frozen=True)
class IndexingConfig:
    """Thresholds of the indexing. See `BravaisLattice` for the index product."""

    min_peak_count: int = 5
    max_peak_count: int = 24
    screening_peak_count: int = 10
    added_peaks_per_stage: int = 4
    trial_index_product: int = 18
    screening_index_product: int = 32
    refinement_index_product: int = 72
    trial_counts: tuple[int, ...] = (100, 6000, 60_000, 800_000)  # for 1 to 4 lattice parameters
    refined_counts: tuple[int, ...] = (10, 60, 200, 400)  # likewise
    # A trial with k peaks draws their reflections with the weights index_product**-exponent, for the last k exponents.
    index_exponents: tuple[float, ...] = (4.0, 3.0, 2.5, 2.0)
    next_peak_probability: float = 0.75  # that a trial skips no peak
    min_determinant: float = 0.1  # of a trial's integer equations
    duplicate_score_decimals: int = 3
    min_error_degrees: float = 0.008
    error_per_peak_width: float = 0.12
    trial_error_degrees: float = 0.07
    stage_error_fractions: tuple[float, ...] = (1, 0.7, 0.5, 0.3, 0.1, 0)  # of `trial_error_degrees`
    damping: float = 1.0
    weak_relative_height: float = 0.08
    weak_impurity_probability: float = 0.03
    strong_impurity_probability: float = 0.001
    density_exponent: float = 0.3  # the number of reflections per unit of q² grows with this power of q²
    parameter_cost: float = 3.5  # log likelihood per lattice parameter


INDEXING = IndexingConfig()


class IndexedCell(NamedTuple):
    """A cell that explains the peak positions.

    Attributes:
        score: The log likelihood ratio of the peak positions, against randomly positioned reflections.
        cell: (3, 3) a primitive cell in Å.
        spacegroups: The numbers of the space groups on its Bravais lattice.
        zero_shift: The offset of the 2θ scale, in degrees.
    """

    score: float
    cell: np.ndarray
    spacegroups: list[int]
    zero_shift: float


class _ObservedPeaks:
    """The lowest-angle peaks of `pattern`, as q² in 1/Å²."""

    def __init__(self, pattern: ProcessedPattern) -> None:
        config = INDEXING
        angles, heights = (values[: config.max_peak_count] for values in pattern.peaks)
        self.squared_q = pattern.radiation.to_q(angles) ** 2
        self.squared_q_per_degree = self.squared_q * np.radians(1) / np.tan(np.radians(angles / 2))
        self.error_degrees = np.hypot(config.min_error_degrees, config.error_per_peak_width * pattern.peak_width)
        self.impurity_probabilities = np.where(
            heights < config.weak_relative_height, config.weak_impurity_probability, config.strong_impurity_probability
        )

    def compute_scores(self, calculated: np.ndarray, residuals: np.ndarray, error_degrees: float) -> np.ndarray:
        """Return the log likelihood ratio (n_cells,) of the first n_peaks peaks.

        Args:
            calculated: (n_cells, n_reflections) q² in 1/Å².
            residuals: (n_cells, n_peaks) the distance from each peak to the nearest reflection, in degrees.
            error_degrees: The standard deviation of a residual if the cell is correct.
        """
        peak_count = residuals.shape[1]
        squared_q, per_degree = self.squared_q[:peak_count], self.squared_q_per_degree[:peak_count]
        reflection_counts = np.maximum((calculated < squared_q[-1]).sum(axis=1, keepdims=True), peak_count / 2)
        relative_densities = (squared_q / squared_q[-1]) ** INDEXING.density_exponent
        densities = reflection_counts * relative_densities / squared_q[-1] * per_degree
        ratios = np.exp(-0.5 * (residuals / error_degrees) ** 2) / ((2 * np.pi) ** 0.5 * error_degrees * densities)
        return np.log(ratios + self.impurity_probabilities[:peak_count]).sum(axis=1)


def _sample_trial_cells(peaks: _ObservedPeaks, lattice: BravaisLattice, rng: np.random.Generator) -> np.ndarray:
    """Assign random reflections to low-angle peaks, and solve for the metric parameters (n_cells, n_parameters)."""
    config, parameter_count = INDEXING, lattice.parameter_count
    coefficients = lattice.get_coefficients(config.trial_index_product)
    trial_count, reflection_count = config.trial_counts[parameter_count - 1], len(coefficients)
    increments = rng.geometric(config.next_peak_probability, (trial_count, parameter_count))
    peak_indices = np.minimum(np.cumsum(increments, axis=1), len(peaks.squared_q)) - 1
    weights = lattice.index_products[:reflection_count] ** -np.array(config.index_exponents)[-parameter_count:, None]
    reflection_indices = np.transpose([rng.choice(reflection_count, trial_count, p=row / row.sum()) for row in weights])
    assignments = peak_indices * reflection_count + reflection_indices
    _, unique = np.unique(assignments @ _ASSIGNMENT_RADIX ** np.arange(parameter_count), return_index=True)
    matrices, squared_q = coefficients[reflection_indices[unique]], peaks.squared_q[peak_indices[unique], None]
    is_solvable = np.abs(np.linalg.det(matrices)) > config.min_determinant
    return np.linalg.solve(matrices[is_solvable], squared_q[is_solvable])[..., 0]


def _select_trial_cells(peaks: _ObservedPeaks, lattice: BravaisLattice, parameters: np.ndarray) -> np.ndarray:
    """Return the distinct rows of `parameters` that best explain the first peaks."""
    config, peak_slice = INDEXING, slice(INDEXING.screening_peak_count)
    calculated = (lattice.get_coefficients(config.screening_index_product) @ parameters.T).astype(np.float32)
    differences = [np.abs(calculated - squared_q).min(axis=0) for squared_q in peaks.squared_q[peak_slice].tolist()]
    residuals = np.transpose(differences) / peaks.squared_q_per_degree[peak_slice]
    scores = peaks.compute_scores(calculated.T, residuals, np.hypot(peaks.error_degrees, config.trial_error_degrees))
    _, ranked = np.unique(-scores.round(config.duplicate_score_decimals), return_index=True)
    return parameters[ranked[: config.refined_counts[lattice.parameter_count - 1]]]


def _refine_cells(
    peaks: _ObservedPeaks, lattice: BravaisLattice, parameters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Refine `parameters` (n_cells, n_parameters) in stages, each with more peaks and a smaller error.

    Returns:
        The refined parameters with the zero shift in degrees as an extra column, and the score of each cell.
    """
    config, parameters = INDEXING, np.pad(parameters, [(0, 0), (0, 1)])
    coefficients = lattice.get_coefficients(config.refinement_index_product)
    restraint = np.append(np.zeros(lattice.parameter_count), ZERO_SHIFT_SIGMA_DEGREES**-2)
    damping = np.diag(restraint + config.damping)
    for stage, error_fraction in enumerate(config.stage_error_fractions):
        peak_slice = slice(config.screening_peak_count + config.added_peaks_per_stage * stage)
        error = np.hypot(peaks.error_degrees, config.trial_error_degrees * error_fraction)
        calculated, per_degree = parameters[:, :-1] @ coefficients.T, peaks.squared_q_per_degree[peak_slice]
        observed = peaks.squared_q[peak_slice] - parameters[:, -1:] * per_degree
        nearest = np.abs(calculated.astype(np.float32)[:, None] - observed.astype(np.float32)[..., None]).argmin(axis=2)
        residuals = (observed - np.take_along_axis(calculated, nearest, axis=1)) / per_degree
        jacobian = np.dstack([coefficients[nearest] / per_degree[:, None], np.ones_like(residuals)])
        weights = 1 / (error**2 + residuals**2 / 2)  # a Cauchy loss, so that impurity peaks have little influence
        parameters = parameters + compute_gauss_newton_step(
            jacobian, residuals, damping, weights=weights, restraint_gradient=restraint * parameters
        )
    costs = config.parameter_cost * lattice.parameter_count + 0.5 * (parameters[:, -1] / ZERO_SHIFT_SIGMA_DEGREES) ** 2
    return parameters, peaks.compute_scores(calculated, residuals, error) - costs


def index_pattern(pattern: ProcessedPattern, volume_range: tuple[float, float], seed: int) -> list[IndexedCell]:
    """Return the best cell of each Bravais lattice that has a positive score, best first.

    `volume_range` bounds the volume of the primitive trial cells, in Å³.
    """
    peaks, rng = _ObservedPeaks(pattern), np.random.default_rng(seed)
    if len(peaks.squared_q) < INDEXING.min_peak_count:
        return []
    cells = []
    for lattice in get_bravais_lattices():
        trials = _sample_trial_cells(peaks, lattice, rng)
        volumes = lattice.compute_volumes(trials)
        trials = trials[(volumes > volume_range[0]) & (volumes < volume_range[1])]
        parameters, scores = _refine_cells(peaks, lattice, _select_trial_cells(peaks, lattice, trials))
        scores *= lattice.compute_volumes(parameters[:, :-1]) > 0
        if (score := float(scores.max(initial=0))) > 0:
            best = parameters[scores.argmax()]
            cells.append(IndexedCell(score, lattice.build_cell(best[:-1]), lattice.spacegroups, float(best[-1])))
    return sorted(cells, key=lambda cell: -cell.score)
