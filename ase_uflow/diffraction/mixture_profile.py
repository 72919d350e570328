"""Refine several phases together against the whole profile, and derive their weight fractions.

The phases share the instrument's parameters and the thermal factor. Each has its own cell, scale, width and texture.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from ase.atoms import Atoms

from .numerics import EPSILON, compute_gauss_newton_step
from .peaks import ProcessedPattern, smooth_counts
from .profile import REFINEMENT, ProfileModel, ProfileParameters
from .trial_phase import TrialPhase

PHASE_FIELDS = ("log_scale", "log_width")
# The indices of the `ProfileParameters` from the end of a parameter vector
_INDEX_BY_FIELD = {name: index - len(ProfileParameters._fields) for index, name in enumerate(ProfileParameters._fields)}
_SCALE_INDEX = _INDEX_BY_FIELD["log_scale"]
_SHARED_INDICES = [index for name, index in _INDEX_BY_FIELD.items() if name not in PHASE_FIELDS]


@dataclass(frozen=True)
class MixtureRefinementConfig:
    """Thresholds of the joint refinement."""

    # During the search, a calculated peak that is absent counts for more than an observed one that is unexplained,
    # because another phase may explain the latter.
    search_excess_weight: float = 1.8
    trial_scale_factors: tuple[float, ...] = (0.08, 0.25, 0.5, 0.8, 1.2)  # times the least-squares scale
    damping_factors: tuple[float, ...] = (1e-3, 0.1, 3.0)  # tried in order until a step lowers the cost
    min_relative_decrease: float = 0.005
    amplitude_step_thresholds: float = 0.01
    sphere_point_count: int = 200


MIXTURE_REFINEMENT = MixtureRefinementConfig()


@dataclass(frozen=True, eq=False)
class Component:
    """One phase of a mixture.

    Attributes:
        phase: The structure and its reflections.
        model: The profile of those reflections.
        vector: The parameters of `model`.
        start_strains: (n_strains,) the strains of the lattice match, towards which the refinement is restrained.
        strain_cost: The negative log likelihood of `start_strains`.
    """

    phase: TrialPhase
    model: ProfileModel
    vector: np.ndarray
    start_strains: np.ndarray
    strain_cost: float

    @classmethod
    def from_strains(
        cls, phase: TrialPhase, strains: np.ndarray, parameters: ProfileParameters, strain_cost: float
    ) -> Self:
        """Start without texture."""
        vector = np.concatenate([strains, np.zeros_like(strains), parameters])
        return cls(phase, ProfileModel(phase.pattern, phase.reflections), vector, strains, strain_cost)

    @cached_property
    def net_profile(self) -> np.ndarray:
        return self.model.compute_net_profile(self.vector)

    @cached_property
    def calculated(self) -> np.ndarray:
        """The profile on the pattern's grid, without the background."""
        return self.model.compute_profile(self.vector)

    @property
    def strains(self) -> np.ndarray:
        return self.model.unpack_parameters(self.vector)[0]

    @property
    def parameters(self) -> ProfileParameters:
        return self.model.unpack_parameters(self.vector)[2]

    def replace_vector(self, vector: np.ndarray) -> Self:
        """Return a copy with the parameters `vector`. If only the scale changes, the profile is not computed again."""
        result, changes = replace(self, vector=vector), vector - self.vector
        if np.count_nonzero(changes) == bool(changes[_SCALE_INDEX]):
            vars(result)["net_profile"] = np.exp(changes[_SCALE_INDEX]) * self.net_profile
        return result

    def rescale_profile(self, factor: float) -> Self:
        """Return a copy whose profile is `factor` times this one."""
        vector = self.vector.copy()
        vector[_SCALE_INDEX] += np.log(factor)
        return self.replace_vector(vector)

    def build_atoms(self) -> Atoms:
        """Return the structure in its refined cell."""
        atoms = self.phase.atoms.copy()
        atoms.set_cell(atoms.cell.array @ self.phase.reflections.compute_deformation(self.strains), scale_atoms=True)
        return atoms

    def compute_relative_mass(self) -> float:
        """Return the scale factor times the mass and the volume of the cell, which is proportional to the phase's mass.

        Texture only redistributes intensity among directions, so its mean over the sphere belongs to the scale factor.
        """
        count, (_, texture, parameters) = (
            MIXTURE_REFINEMENT.sphere_point_count,
            self.model.unpack_parameters(self.vector),
        )
        heights, azimuths = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - 5**0.5)  # Fibonacci grid
        radii = np.sqrt(1 - heights**2)
        directions = np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), heights])
        tensor, atoms = np.tensordot(texture, self.phase.reflections.strain_basis, 1), self.build_atoms()
        mean_texture = np.exp(((directions @ tensor) * directions).sum(axis=1)).mean()
        return float(np.exp(parameters.log_scale) * mean_texture * atoms.get_masses().sum() * atoms.cell.volume)


def _compute_residuals(pattern: ProcessedPattern, net_profile: np.ndarray, excess_weight: float) -> np.ndarray:
    """Return the calculated minus the observed amplitudes over the observed norm, times `excess_weight` if positive."""
    differences = (pattern.compute_amplitudes(net_profile) - pattern.amplitudes) / np.linalg.norm(pattern.amplitudes)
    return np.where(differences > 0, excess_weight * differences, differences)


@dataclass(frozen=True, eq=False)
class MixtureModel:
    """The sum of the profiles of `components`, as a model of `pattern`."""

    pattern: ProcessedPattern
    components: tuple[Component, ...] = ()

    @cached_property
    def net_profile(self) -> np.ndarray:
        return sum((component.net_profile for component in self.components), np.zeros_like(self.pattern.counts))

    @property
    def calculated(self) -> np.ndarray:
        """The profile on the pattern's grid, without the background."""
        return sum((component.calculated for component in self.components), np.zeros_like(self.pattern.counts))

    @property
    def fit(self) -> float:
        """The explained fraction of the observed squared amplitudes, from 0 to 1."""
        return max(1 - float((_compute_residuals(self.pattern, self.net_profile, 1) ** 2).sum()), 0)

    @cached_property
    def search_residual(self) -> float:
        """1 - `fit`, but with `search_excess_weight` on the calculated intensity that is not observed."""
        return float(
            (_compute_residuals(self.pattern, self.net_profile, MIXTURE_REFINEMENT.search_excess_weight) ** 2).sum()
        )

    @property
    def parameters(self) -> ProfileParameters:
        """The parameters of the first component, or their expected values if there is none."""
        if self.components:
            return self.components[0].parameters
        return ProfileParameters(doublet_ratio=self.pattern.radiation.doublet_ratio)

    @property
    def weight_fractions(self) -> list[float]:
        """The fraction of the mass of all components that each has."""
        masses = [component.compute_relative_mass() for component in self.components]
        return [mass / sum(masses) for mass in masses]

    def sort_components(self) -> Self:
        """Return the mixture with its components by descending mass."""
        return replace(
            self, components=tuple(sorted(self.components, key=Component.compute_relative_mass, reverse=True))
        )

    def remove_component(self, component: Component) -> Self:
        return replace(self, components=tuple(other for other in self.components if other is not component))

    def add_component(self, component: Component) -> Self:
        """Return the mixture with `component` last, at the best of a few scales."""
        config, pattern, profile = MIXTURE_REFINEMENT, self.pattern, np.maximum(component.net_profile, 0)
        remaining_amplitudes = pattern.compute_amplitudes(pattern.net_counts - self.net_profile)
        scale = (np.sqrt(profile) @ remaining_amplitudes / (profile.sum() + EPSILON)) ** 2 + EPSILON
        scales = scale * np.array(config.trial_scale_factors)
        profiles = self.net_profile + np.outer(scales, profile)
        costs = (_compute_residuals(pattern, profiles, config.search_excess_weight) ** 2).sum(axis=1)
        return replace(self, components=(*self.components, component.rescale_profile(scales[costs.argmin()])))


class _JointRefinement:
    """The free parameters of a mixture. Each is an index into the vectors of one component or, if shared, of all."""

    def __init__(self, mixture: MixtureModel, free_components: Sequence[int], excess_weight: float) -> None:
        self.pattern, self.excess_weight = mixture.pattern, excess_weight
        config, all_indices = REFINEMENT, list(range(len(mixture.components)))
        expected_profile = MixtureModel(mixture.pattern).parameters
        self.parameters: list[tuple[list[int], int]] = []
        sigmas, deviations = [], []
        for position, component in enumerate(mixture.components):
            model, vector = component.model, component.vector
            indices = [_SCALE_INDEX]
            if position in free_components:
                indices += [_INDEX_BY_FIELD["log_width"], *range(2 * len(component.start_strains))]
            self.parameters += [([position], index) for index in indices]
            if position == 0 and len(free_components) == len(all_indices):
                self.parameters += [(all_indices, index) for index in _SHARED_INDICES]
                indices += _SHARED_INDICES
            expected = model.pack_parameters(0, 0, expected_profile._replace(log_scale=vector[_SCALE_INDEX]))
            expected[: len(component.start_strains)] = component.start_strains
            sigmas.append(
                model.pack_parameters(config.strain_sigma, config.texture_sigma, config.profile_sigmas)[indices]
            )
            deviations.append((vector - expected)[indices] / sigmas[-1])
        self.sigmas, self.start_deviations = np.concatenate(sigmas), np.concatenate(deviations)

    def compute_cost(self, mixture: MixtureModel, deviations: np.ndarray) -> float:
        residuals = _compute_residuals(self.pattern, mixture.net_profile, self.excess_weight)
        return float(residuals @ residuals + REFINEMENT.restraint_weight**2 * deviations @ deviations)

    def apply_step(self, mixture: MixtureModel, step: np.ndarray) -> MixtureModel:
        """Return `mixture` after `step`, which is in sigmas."""
        vectors = [component.vector.copy() for component in mixture.components]
        for (positions, index), change in zip(self.parameters, step * self.sigmas, strict=True):
            for position in positions:
                vectors[position][index] += change
        pairs = zip(mixture.components, vectors, strict=True)
        return replace(mixture, components=tuple(component.replace_vector(vector) for component, vector in pairs))

    def linearize_residuals(self, mixture: MixtureModel) -> tuple[np.ndarray, np.ndarray]:
        """Return the residuals (n_points,) and their Jacobian (n_points, n_parameters) per sigma.

        The Jacobian neglects the change of the baseline, which is small and slow to compute.
        """
        pattern, step, derivatives = self.pattern, REFINEMENT.difference_step_sigmas, []
        for (positions, index), sigma in zip(self.parameters, self.sigmas, strict=True):
            if index == _SCALE_INDEX:
                derivatives.append(sigma * mixture.components[positions[0]].net_profile)
                continue
            change = np.zeros_like(pattern.counts)
            for component in (mixture.components[position] for position in positions):
                vector = component.vector.copy()
                vector[index] += step * sigma
                change += component.model.compute_profile(vector) - component.calculated
            derivatives.append(smooth_counts(change) / step)
        intensity_step = MIXTURE_REFINEMENT.amplitude_step_thresholds * pattern.threshold
        residuals = _compute_residuals(pattern, mixture.net_profile, self.excess_weight)
        slopes = (
            _compute_residuals(pattern, mixture.net_profile + intensity_step, self.excess_weight) - residuals
        ) / intensity_step
        return residuals, (np.array(derivatives) * slopes).T


def refine_mixture(
    mixture: MixtureModel,
    max_iterations: int,
    *,
    free_components: Sequence[int] | None = None,
    excess_weight: float = MIXTURE_REFINEMENT.search_excess_weight,
) -> MixtureModel:
    """Return `mixture` after at most `max_iterations` Levenberg-Marquardt steps.

    Args:
        mixture, max_iterations: The starting model, and the limit.
        free_components: The indices of the components whose cell, width and texture are refined; by default all. All
            scales are refined, and the shared parameters only if all components are free.
        excess_weight: The weight of calculated intensity that is not observed. 1 is ordinary least squares.
    """
    if not mixture.components:
        return mixture
    config, restraint = MIXTURE_REFINEMENT, REFINEMENT.restraint_weight**2
    free_components = range(len(mixture.components)) if free_components is None else free_components
    problem = _JointRefinement(mixture, free_components, excess_weight)
    deviations = problem.start_deviations
    cost = problem.compute_cost(mixture, deviations)
    for _ in range(max_iterations):
        residuals, jacobian = problem.linearize_residuals(mixture)
        curvatures, previous_cost = (jacobian**2).sum(axis=0), cost
        for damping_factor in config.damping_factors:
            damping = np.diag(restraint + damping_factor * curvatures)
            (step,) = compute_gauss_newton_step(
                jacobian, -residuals[None], damping, restraint_gradient=restraint * deviations[None]
            )
            trial = problem.apply_step(mixture, step)
            if (trial_cost := problem.compute_cost(trial, deviations + step)) < cost:
                mixture, deviations, cost = trial, deviations + step, trial_cost
                break
        if cost > (1 - config.min_relative_decrease) * previous_cost:
            break
    return mixture
