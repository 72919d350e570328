"""`TrialSource`: the base of the sources that build many trial structures and propose only the most plausible."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from ase.units import GPa
from scipy.spatial.distance import cdist

from ..generation.label_sampling import merge_cell_sizes
from ..generation.request import CellSizes, GenerationRequest
from ..potentials.base import Configuration
from ..relaxation.state import detect_invalid_geometry
from .context import RelaxationContext
from .environments import EnvironmentModel, compute_descriptors
from .moves import copy_configuration, exchange_elements, relocate_orbits, shear_cell
from .pool import CandidatePool
from .sources import CandidateSource
from .surrogate import Surrogate
from .trial_batch import TrialBatch

if TYPE_CHECKING:
    from ..generation.generator import UFlowGenerator


@dataclass(frozen=True)
class TrialConfig:
    """The parameters of `TrialSource`.

    Attributes:
        reference_scale_ev_per_atom: The enthalpy that reduces the weight of a reference structure by a factor of e.
        mismatch_step_count: The steps in which the mismatch is minimised.
        last_mismatch_step_angstrom: The length of the last of them.
        mismatch_cost_exponent: Trials are then retained by their mismatch times their cost to this power.
        surrogate_step_count: The steps in which the surrogate relaxes the retained ones.
        surrogate_steps_angstrom: The lengths of its first and last step.
        log_mismatch_ev_per_atom: Without a surrogate, the enthalpy that a factor of e in the mismatch stands for.
        log_cost_ev_per_atom: The enthalpy that a factor of e in `compute_cost` counts as.
        min_distance: A trial whose whitened descriptor is closer to a visited one is taken to be in the same basin.
        min_candidate_count: The trials that are proposed whatever their cost.
        max_candidate_count: The most that are proposed.
        refined_count: The best trials that get variants in each round of refinement.
        variant_count: The number of variants of each.
        variant_step_angstrom: The first step of a variant.
        variant_retained_fraction: The fraction of the variants that the surrogate relaxes.
    """

    reference_scale_ev_per_atom: float = 0.05
    mismatch_step_count: int = 30
    last_mismatch_step_angstrom: float = 0.12
    mismatch_cost_exponent: float = 0.3
    surrogate_step_count: int = 40
    surrogate_steps_angstrom: tuple[float, float] = (0.25, 0.015)
    log_mismatch_ev_per_atom: float = 0.1
    log_cost_ev_per_atom: float = 0.02
    min_distance: float = 0.5
    min_candidate_count: int = 2
    max_candidate_count: int = 10
    refined_count: int = 6
    variant_count: int = 5
    variant_step_angstrom: float = 0.35
    variant_retained_fraction: float = 0.6


TRIALS = TrialConfig()
REFINEMENT_MOVES = (relocate_orbits, shear_cell, exchange_elements)


class Experience(NamedTuple):
    """What a search has learned from its relaxations.

    Attributes:
        cutoff: The cutoff of the other two, in Å.
        visited: The `compute_descriptors` of the structures at which relaxations have begun or ended.
        surrogate: The surrogate, if there is one.
    """

    cutoff: float
    visited: np.ndarray
    surrogate: Surrogate | None


class Trial(NamedTuple):
    """A prepared structure.

    Attributes:
        score: Lower is better; in eV/atom.
        index: The index of the input of `select_trials` that it stems from, and whose symmetry it has.
        configuration: The structure.
        point: Its whitened descriptor.
    """

    score: float
    index: int
    configuration: Configuration
    point: np.ndarray


@dataclass(frozen=True, eq=False)
class TrialContext:
    """What the sources of one batch share. `load_generator` is called only by those that need the networks."""

    request: GenerationRequest
    relaxation: RelaxationContext
    load_generator: Callable[[], UFlowGenerator]
    experience: Experience
    rng: np.random.Generator

    @cached_property
    def cell_sizes(self) -> CellSizes:
        """The allowed formula units of a primitive cell, each with its number of copies in the requested cell."""
        return merge_cell_sizes(self.request)

    @property
    def fixed_cell(self) -> bool:
        return self.relaxation.settings.fixed_cell


def compute_cost(configuration: Configuration) -> float:
    """Return the relative cost of one evaluation of `configuration`: its orbits, and one for the fixed overhead."""
    return 1 + len(configuration.symmetry.orbits.sizes)


class TrialSource(CandidateSource):
    """Proposes one batch per call. The evaluated candidates of the pool are the references for the coordination.

    Attributes:
        batch_cost: The limit on the sum of `compute_cost` over a batch, so that cheap trials are tried more readily.
        first_step_angstrom: The first step in minimising the mismatch. A short one keeps a structure in its basin.
        retained_fraction: The fraction of the trials that the surrogate relaxes after that.
        refinement_count: The rounds in which the best trials are varied within their symmetry.
    """

    batch_cost = 48
    first_step_angstrom = 0.5
    retained_fraction = 0.6
    refinement_count = 2

    def __init__(self, context: TrialContext) -> None:
        self.context = context

    def _fit_environments(self, pool: CandidatePool) -> EnvironmentModel:
        """Fit the model to `pool`. Random weights make the batches differ in the coordination that they favour."""
        excesses = np.array([candidate.enthalpy for candidate in pool.evaluated]) - pool.lowest.enthalpy
        weights = np.exp(-excesses / TRIALS.reference_scale_ev_per_atom)
        weights *= self.context.rng.exponential(size=len(excesses))
        references = [candidate.relaxation.configuration for candidate in pool.evaluated]
        return EnvironmentModel.from_structures(references, weights, self.context.experience.cutoff)

    def _prepare_trials(
        self,
        configurations: Sequence[Configuration],
        indices: Sequence[int],
        model: EnvironmentModel,
        first_step: float,
        retained_fraction: float,
    ) -> list[Trial]:
        """Minimise the mismatch of `configurations` in place, and then relax the best of them with the surrogate."""
        config, context, (cutoff, _, surrogate) = TRIALS, self.context, self.context.experience
        steps = np.geomspace(first_step, config.last_mismatch_step_angstrom, config.mismatch_step_count)
        batch = TrialBatch(configurations, cutoff)
        mismatches = batch.minimize(model.compute_mismatches, steps, fixed_cell=context.fixed_cell)
        costs = np.array(list(map(compute_cost, configurations)))
        ranks = (mismatches * costs**config.mismatch_cost_exponent).argsort().argsort()
        if surrogate is not None:  # a structure with another coordination can still be lower
            energies = batch.average_over_atoms(surrogate.compute_energies(batch, batch.find_neighbours())[0])
            ranks = np.minimum(ranks, energies.argsort().argsort())
        retained = np.argsort(ranks, kind="stable")[: math.ceil(retained_fraction * len(ranks))].tolist()
        batch = TrialBatch([configurations[index] for index in retained], cutoff)
        steps = np.geomspace(*config.surrogate_steps_angstrom, config.surrogate_step_count)
        if surrogate is None:
            mismatches = batch.minimize(model.compute_mismatches, steps, fixed_cell=context.fixed_cell)
            scores = config.log_mismatch_ev_per_atom * np.log1p(mismatches)
        else:
            pressure = context.relaxation.settings.pressure_gpa * GPa
            scores = batch.minimize(surrogate.compute_energies, steps, fixed_cell=context.fixed_cell, pressure=pressure)
        scores += config.log_cost_ev_per_atom * np.log(costs[retained])
        points = model.whiten_descriptors(compute_descriptors(batch.configurations, cutoff))
        origins = [indices[index] for index in retained]
        return list(map(Trial, scores.tolist(), origins, batch.configurations, points, strict=True))

    def _select_distinct(self, trials: Sequence[Trial], count: int, excluded_points: np.ndarray) -> list[Trial]:
        """Return the best `count` valid `trials` that differ in `index`, from each other and from `excluded_points`."""
        points, pressure_gpa = (
            np.array([trial.point for trial in trials]),
            self.context.relaxation.settings.pressure_gpa,
        )
        distances, selected = cdist(points, excluded_points).min(axis=1, initial=np.inf), []
        for index in np.argsort([trial.score for trial in trials]).tolist():
            is_new = len(selected) < count and distances[index] > TRIALS.min_distance
            if is_new and not detect_invalid_geometry(trials[index].configuration.atoms, pressure_gpa):
                selected.append(trials[index])
                distances = np.minimum(distances, np.linalg.norm(points - points[index], axis=1))
                distances[[trial.index == trials[index].index for trial in trials]] = 0
        return selected

    def select_trials(self, configurations: Sequence[Configuration], pool: CandidatePool) -> list[Trial]:
        """Prepare `configurations` in place, refine the best, and return the best trials that are not yet visited."""
        if not configurations:
            return []
        config, context, model = TRIALS, self.context, self._fit_environments(pool)
        visited = model.whiten_descriptors(context.experience.visited)
        trials = self._prepare_trials(
            configurations, range(len(configurations)), model, self.first_step_angstrom, self.retained_fraction
        )
        for _ in range(self.refinement_count if context.experience.surrogate else 0):
            if parents := self._select_distinct(trials, config.refined_count, visited) * config.variant_count:
                variants = [copy_configuration(parent.configuration) for parent in parents]
                for variant in variants:
                    REFINEMENT_MOVES[context.rng.integers(len(REFINEMENT_MOVES))](
                        variant, context.rng, context.fixed_cell
                    )
                indices = [parent.index for parent in parents]
                trials += self._prepare_trials(
                    variants, indices, model, config.variant_step_angstrom, config.variant_retained_fraction
                )
        selected = self._select_distinct(trials, config.max_candidate_count, visited)
        costs = np.cumsum([compute_cost(trial.configuration) for trial in selected])
        return selected[: max(int((costs <= self.batch_cost).sum()), config.min_candidate_count)]
