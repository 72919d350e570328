"""Match trial phases to the part of a pattern that a mixture leaves unexplained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .lattice_search import LATTICE_SEARCH, LatticeSearch
from .mixture_profile import Component, MixtureModel
from .numerics import EPSILON
from .pattern import ZERO_SHIFT_SIGMA_DEGREES
from .peaks import PEAKS, ProcessedPattern
from .smoothed_pattern import SmoothedPattern
from .trial_phase import TrialPhase


@dataclass(frozen=True)
class PhaseMatchingConfig:
    """Thresholds of the residual pattern, and of the screening that precedes the lattice search."""

    profile_error_fraction: float = 0.2  # of a calculated peak; a smaller residual near it is suppressed
    refined_zero_shift_sigma_degrees: float = 0.015
    match_reflection_count: int = 100
    screening_max_q_per_angstrom: float = 4.0
    screening_reflection_count: int = 20
    screening_trial_count: int = 1000
    screening_amplitude_exponent: float = 0.7
    local_mean_sigma_points: float = 25.0
    trial_strain_penalty: float = 0.05  # standard deviations of the score per squared standard deviation of the strain
    strain_count_penalty: float = 0.2  # the score that one free strain gains by chance


PHASE_MATCHING = PhaseMatchingConfig()


def compute_residual_pattern(mixture: MixtureModel) -> ProcessedPattern:
    """Return the pattern of `mixture` without the intensity that it explains."""
    pattern, explained = mixture.pattern, np.maximum(mixture.net_profile, 0)
    errors = PHASE_MATCHING.profile_error_fraction * ndimage.maximum_filter1d(explained, PEAKS.points_per_width + 1)
    return replace(
        pattern,
        counts=pattern.counts - mixture.calculated,
        net_counts=pattern.net_counts - explained,
        threshold=pattern.threshold + errors,
    )


class _TrialTable(NamedTuple):
    """The strongest reflections of one phase under its trial strains."""

    grid_indices: np.ndarray  # (n_trials, n_reflections) into a padded smoothed pattern
    amplitudes: np.ndarray  # (n_reflections,) of unit norm
    penalties: np.ndarray  # (n_trials,)


class PhaseScreen:
    """Rates phases by the intensity at their strongest reflections, about 30 times faster than a lattice search."""

    def __init__(self, pattern: ProcessedPattern, seed: int) -> None:
        self._search = LatticeSearch(pattern, LATTICE_SEARCH.generated_cell_uncertainty, seed)
        self._tables: dict[TrialPhase, _TrialTable] = {}

    def _build_table(self, phase: TrialPhase) -> _TrialTable:
        config, smoothed = PHASE_MATCHING, self._search.smoothed_patterns[0]
        reflections = phase.compute_reflections(min(config.screening_max_q_per_angstrom, phase.pattern.max_q))
        intensities = reflections.intensities * (smoothed.locate_reflections(reflections.q) > 0)
        strongest = np.argsort(-intensities)[: config.screening_reflection_count]
        trials, positions = self._search.locate_trials(reflections, strongest, config.screening_trial_count)
        penalties = (
            config.trial_strain_penalty * (trials**2).sum(axis=1) + config.strain_count_penalty * trials.shape[1]
        )
        # Reflections that coincide sample the same intensity, which would otherwise inflate the score's variance.
        amplitudes, overlaps = (
            np.sqrt(intensities[strongest]),
            np.exp(-((positions[0, :, None] - positions[0]) ** 2) / 9),
        )
        amplitudes /= np.sqrt(amplitudes @ overlaps @ amplitudes) + EPSILON
        grid_indices = np.clip(positions + 1.5, 0, smoothed.size + 1).astype(np.int16)
        return _TrialTable(grid_indices, amplitudes.astype(np.float32), penalties.astype(np.float32))

    def compute_scores(self, phases: Sequence[TrialPhase], residual: ProcessedPattern) -> np.ndarray:
        """Return the best correlation (n_phases,) of each of `phases` with `residual`, in standard deviations."""
        config = PHASE_MATCHING
        values = (
            SmoothedPattern(residual, LATTICE_SEARCH.levels[0].sigma).amplitudes ** config.screening_amplitude_exponent
        )
        contrast = values - ndimage.gaussian_filter1d(values, config.local_mean_sigma_points)
        contrast = np.pad(contrast / (contrast.std() + EPSILON), 1).astype(np.float32)
        self._tables |= {phase: self._build_table(phase) for phase in phases if phase not in self._tables}
        tables = [self._tables[phase] for phase in phases]
        return np.array(
            [(contrast.take(indices) @ amplitudes - penalties).max() for indices, amplitudes, penalties in tables]
        )


class PhaseMatcher:
    """Adds trial phases to `mixture`, each strained to match the residual pattern."""

    def __init__(self, mixture: MixtureModel, seed: int) -> None:
        self.mixture, self.residual = mixture, compute_residual_pattern(mixture)
        corrected = replace(self.residual, two_theta=self.residual.two_theta - mixture.parameters.zero_shift_degrees)
        sigma = PHASE_MATCHING.refined_zero_shift_sigma_degrees if mixture.components else ZERO_SHIFT_SIGMA_DEGREES
        self._search = LatticeSearch(corrected, LATTICE_SEARCH.generated_cell_uncertainty, seed, sigma)

    def add_phase(self, phase: TrialPhase, log_width: float) -> MixtureModel:
        """Return the unrefined mixture with `phase` last, at this `ProfileParameters.log_width`."""
        config, search, parameters = PHASE_MATCHING, self._search, self.mixture.parameters
        match = search.match_reflections(
            phase.reflections.select_strongest(config.match_reflection_count, search.max_q)
        )
        parameters = parameters._replace(log_scale=0, log_width=log_width)
        if not self.mixture.components:
            parameters = parameters._replace(zero_shift_degrees=match.zero_shift)
        return self.mixture.add_component(Component.from_strains(phase, match.strains, parameters, match.strain_cost))
