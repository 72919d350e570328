"""Select the few phases that explain a pattern, by adding, replacing and removing one at a time."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._utils.progress import track_progress
from ..crystal.composition import NONMETALS
from ..search.context import RelaxationContext
from .mixture_profile import Component, MixtureModel, refine_mixture
from .numerics import EPSILON
from .peaks import ProcessedPattern
from .phase_library import PhaseLibrary
from .phase_matching import PhaseMatcher, PhaseScreen
from .phase_relaxation import PhaseRelaxer
from .profile import ProfileParameters, find_unexplained_peaks
from .trial_phase import TrialPhase

logger = logging.getLogger(__name__)


class SearchStage(NamedTuple):
    """The effort of one stage of the search, and the fit at which the later stages are skipped."""

    batch_size: int  # further trial phases
    free_cell_count: int  # further phases that are relaxed with a free cell before they are matched
    match_count: int  # lattice matches for each addition
    sufficient_fit: float


@dataclass(frozen=True)
class MixtureSearchConfig:
    """The weights of a mixture's log posterior, and the effort of the search. A window is in log posterior."""

    log_residual_weight: float = 30.0
    residual_floor: float = 0.025
    log_prior_weight: float = 0.8
    phase_cost: float = 4.5
    lattice_parameter_cost: float = 0.4
    log_atom_count_weight: float = 0.3
    log_orbit_count_weight: float = 0.7
    strain_cost_weight: float = 0.5
    absent_element_cost: float = 3.0  # for each listed element that no phase contains
    # A phase without peaks of its own may only mimic the texture, faults or strain of another.
    overlap_cost: float = 6.0
    min_resolved_fraction: float = 0.25  # of a phase's intensity, to avoid that cost
    resolved_intensity_ratio: float = 4.0  # to the other phases, at a resolved point
    stages: tuple[SearchStage, ...] = (
        SearchStage(batch_size=200, free_cell_count=20, match_count=24, sufficient_fit=0.95),
        SearchStage(batch_size=400, free_cell_count=20, match_count=48, sufficient_fit=0.9),
        SearchStage(batch_size=0, free_cell_count=50, match_count=120, sufficient_fit=0),
    )
    screening_prior_weight: float = 0.2  # standard deviations of the screening score per unit of log prior
    replacement_match_count: int = 10
    max_matches_per_type: int = 3
    related_match_count: int = 5  # further matches with the formula of a replaced phase, and as many with its type
    refinement_count: int = 4
    refinement_window: float = 8.0
    relaxation_count: int = 3
    relaxation_window: float = 1.5
    trial_iterations: int = 3
    joint_iterations: int = 3
    final_iterations: int = 10
    min_relative_decrease: float = 0.06  # of the residual, for a phase to be added
    max_provisional_fit: float = 0.8  # up to this, a phase is added although it does not repay its cost yet
    max_rounds: int = 2  # of replacements and additions, in each stage
    min_improvement: float = 0.3
    promising_count: int = 6


MIXTURE_SEARCH = MixtureSearchConfig()


def _compute_component_score(component: Component) -> float:
    config, phase = MIXTURE_SEARCH, component.phase
    complexity = config.lattice_parameter_cost * len(component.start_strains)
    complexity += config.log_atom_count_weight * math.log(len(phase.atoms))
    complexity += config.log_orbit_count_weight * math.log1p(len(phase.atoms) / len(phase.symmetry))
    costs = config.phase_cost + complexity + config.strain_cost_weight * component.strain_cost + phase.cost
    return config.log_prior_weight * phase.log_prior - costs


def _compute_overlap_cost(mixture: MixtureModel) -> float:
    """Return the cost of the phase whose peaks are the least resolved from those of the others."""
    config, min_fraction = MIXTURE_SEARCH, 1.0
    for component in mixture.components:
        profile = np.maximum(component.net_profile, 0)
        is_resolved = profile > config.resolved_intensity_ratio * (mixture.net_profile - component.net_profile)
        min_fraction = min(min_fraction, profile @ is_resolved / (profile.sum() + EPSILON))
    return config.overlap_cost * max(1 - min_fraction / config.min_resolved_fraction, 0)


def _get_sources(mixture: MixtureModel) -> frozenset[TrialPhase]:
    return frozenset(component.phase.source or component.phase for component in mixture.components)


class MixtureSearch:
    """Searches `library` for up to `max_phases` phases, which should contain the elements `expected_numbers`."""

    def __init__(
        self, library: PhaseLibrary, context: RelaxationContext, max_phases: int, expected_numbers: Collection[int] = ()
    ) -> None:
        self.library, self.max_phases, self._expected_numbers = library, max_phases, set(expected_numbers)
        self._screen, self._relaxer = PhaseScreen(library.pattern, library.seed), PhaseRelaxer(context)
        self._tried: dict[frozenset[TrialPhase], set[TrialPhase]] = {}  # the additions to each set of phases
        self._promising: list[TrialPhase] = []  # the best matches of each addition, oldest first
        self._rivals: dict[TrialPhase, list[TrialPhase]] = {}  # for each of those, the others of its addition
        self._progress = context.progress
        self._start_stage(MIXTURE_SEARCH.stages[0])

    def _start_stage(self, stage: SearchStage, related_phases: Sequence[TrialPhase] = ()) -> None:
        """Add a batch, substitutions of `related_phases`, and the relaxed cells of those and of common phases."""
        library, self._stage = self.library, stage
        library.add_batch(stage.batch_size)
        library.add_substitutions(related_phases)
        # Compounds of nonmetals alone are mostly gases and liquids.
        solids = [phase for phase in library.phases if not NONMETALS.issuperset(phase.atoms.symbols.species())]
        likeliest = [*related_phases, *library.sort_by_commonness(solids or library.phases)]
        library.phases += self._relaxer.relax_cells(likeliest, stage.free_cell_count)

    def compute_score(self, mixture: MixtureModel) -> float:
        """Return the log posterior of `mixture`, up to a constant."""
        config = MIXTURE_SEARCH
        present = {number for component in mixture.components for number in component.phase.composition.counts}
        log_likelihood = -config.log_residual_weight * math.log(mixture.search_residual + config.residual_floor)
        absence_cost = config.absent_element_cost * len(self._expected_numbers - present)
        return (
            log_likelihood
            + sum(map(_compute_component_score, mixture.components))
            - absence_cost
            - _compute_overlap_cost(mixture)
        )

    def _sort_by_score(self, mixtures: Sequence[MixtureModel]) -> list[MixtureModel]:
        return sorted(mixtures, key=self.compute_score, reverse=True)

    def _select_phases(
        self, residual: ProcessedPattern, excluded: Collection[TrialPhase], replaced: TrialPhase | None
    ) -> list[TrialPhase]:
        """Return the phases that screen best against `residual`, with few of each type, and relatives of `replaced`."""
        config, phases = MIXTURE_SEARCH, [phase for phase in self.library.phases if phase not in excluded]
        scores = self._screen.compute_scores(phases, residual)
        scores += config.screening_prior_weight * np.array([phase.log_prior for phase in phases])
        diverse, polymorphs, substitutions, type_counts = [], [], [], Counter[int | None]()
        for phase in (phases[index] for index in np.argsort(-scores)):
            if replaced and phase.composition == replaced.composition:
                polymorphs.append(phase)
            elif replaced and phase.type_index is not None and phase.type_index == replaced.type_index:
                substitutions.append(phase)
            elif phase.type_index is None or type_counts[phase.type_index] < config.max_matches_per_type:
                diverse.append(phase)
                type_counts[phase.type_index] += 1
        count = config.replacement_match_count if replaced else self._stage.match_count
        related = polymorphs[: config.related_match_count] + substitutions[: config.related_match_count]
        if replaced:  # a rival may have lost only because other peaks or elements were unexplained then
            related += [phase for phase in self._rivals.get(replaced.source or replaced, []) if phase not in excluded]
        expected = [phase for phase in phases if phase.log_prior > 0]  # only the user's phases have such a prior
        return list(dict.fromkeys([*diverse[:count], *related, *expected]))

    def _match_phases(self, base: MixtureModel, component: Component | None = None) -> list[MixtureModel]:
        """Return `base` with each of the best-screened phases that have not been tried with it, best first.

        They start with the peak width of `component`, which they are to replace.
        """
        replaced, parameters = (component.phase, component.parameters) if component else (None, ProfileParameters())
        matcher, sources = PhaseMatcher(base, self.library.seed), _get_sources(base)
        tried = self._tried.setdefault(sources, set())
        excluded = sources | {replaced.source or replaced} if replaced else sources
        selected = [phase for phase in self._select_phases(matcher.residual, excluded, replaced) if phase not in tried]
        tried.update(selected)
        return self._sort_by_score([matcher.add_phase(phase, parameters.log_width) for phase in selected])

    def _refine_last(self, mixture: MixtureModel) -> MixtureModel:
        return refine_mixture(mixture, MIXTURE_SEARCH.trial_iterations, free_components=[len(mixture.components) - 1])

    def _relax_last(self, mixture: MixtureModel) -> MixtureModel | None:
        *others, last = mixture.components
        if last.phase.is_fixed:
            return mixture
        relaxed = self._relaxer.relax_component(last)
        return None if relaxed is None else self._refine_last(MixtureModel(mixture.pattern, (*others, relaxed)))

    def _match_exchanges(self, base: MixtureModel, component: Component) -> list[MixtureModel]:
        """Return `base` with `component` after each likely exchange of its elements, best first."""
        strains, parameters = component.strains, component.parameters
        components = [
            Component.from_strains(phase, strains, parameters, component.strain_cost)
            for phase in self.library.derive_exchanges(component.phase)
        ]
        return self._sort_by_score([base.add_component(exchanged) for exchanged in components])

    def _find_best_addition(self, matched: Sequence[MixtureModel], min_score: float) -> MixtureModel | None:
        """Refine and relax the last phase of the first few `matched`. Return the best, if it reaches `min_score`."""
        config, best, matched = MIXTURE_SEARCH, None, matched[: MIXTURE_SEARCH.refinement_count]
        threshold = max(map(self.compute_score, matched[:1]), default=0) - config.refinement_window
        refined = [self._refine_last(mixture) for mixture in matched if self.compute_score(mixture) > threshold]
        for mixture in self._sort_by_score(refined)[: config.relaxation_count]:
            if self.compute_score(mixture) < min_score - config.relaxation_window:
                break
            if (relaxed := self._relax_last(mixture)) and self.compute_score(relaxed) > min_score:
                best, min_score = relaxed, self.compute_score(relaxed)
            self._log_mixture("  tried", relaxed or mixture)
        return best and refine_mixture(best, config.joint_iterations)

    def _log_mixture(self, action: str, mixture: MixtureModel) -> None:
        if logger.isEnabledFor(logging.DEBUG):
            names = [
                f"{phase.composition.name}[{len(phase.atoms)} atoms, {len(phase.symmetry)} operations, "
                f"prior {phase.log_prior:.1f}, strain {component.strain_cost:.1f}, energy {phase.cost:.1f}]"
                for component in mixture.components
                for phase in [component.phase]
            ]
            logger.debug("%s: score %.1f, fit %.3f: %s", action, self.compute_score(mixture), mixture.fit, names)

    def _add_phases(self, mixture: MixtureModel) -> MixtureModel:
        """Add phases while they raise the score. While the fit is poor, one that lowers it slightly is added too."""
        config = MIXTURE_SEARCH
        while len(mixture.components) < self.max_phases:
            score = self.compute_score(mixture)
            allowance = config.refinement_window * (mixture.fit < config.max_provisional_fit)
            matched = self._match_phases(mixture)
            rivals = [model.components[-1].phase for model in matched[: config.refinement_count]]
            self._promising += rivals[::-1]
            self._rivals |= dict.fromkeys(rivals, rivals)
            extended = self._find_best_addition(matched, score - allowance if mixture.components else -math.inf)
            max_residual = (1 - config.min_relative_decrease) * mixture.search_residual
            if extended is None or extended.search_residual > max_residual:
                break
            self._log_mixture("added", mixture := extended)
            if len(mixture.components) > 1 and self.compute_score(mixture) < score:
                break
        return mixture

    def _remove_phases(self, mixture: MixtureModel) -> MixtureModel:
        """Remove the phases that do not repay their cost, except the last."""
        config = MIXTURE_SEARCH
        while len(mixture.components) > 1:
            reduced = [mixture.remove_component(component) for component in mixture.components]
            best = self._sort_by_score([refine_mixture(model, 2, free_components=[]) for model in reduced])[0]
            if self.compute_score(best) < self.compute_score(mixture) - config.refinement_window:
                break
            if self.compute_score(best := refine_mixture(best, config.joint_iterations)) < self.compute_score(mixture):
                break
            mixture = best
            self._log_mixture("removed", mixture)
        return mixture

    def _replace_phases(self, mixture: MixtureModel, *, by_exchange: bool = False) -> MixtureModel:
        """Try to replace each phase in turn: by one of the library, or `by_exchange` of its elements."""
        for phase in [component.phase for component in mixture.components if component.phase.source or not by_exchange]:
            (component,) = [component for component in mixture.components if component.phase is phase]
            base = mixture.remove_component(component)
            min_score = self.compute_score(mixture) + MIXTURE_SEARCH.min_improvement
            matched = self._match_exchanges(base, component) if by_exchange else self._match_phases(base, component)
            if better := self._find_best_addition(matched, min_score):
                self._log_mixture("replaced", mixture := better)
        return mixture

    def _optimize_mixture(self, mixture: MixtureModel) -> MixtureModel:
        mixture = self._add_phases(mixture)
        for _ in range(MIXTURE_SEARCH.max_rounds):
            previous, phases = _get_sources(mixture), [component.phase for component in mixture.components]
            self.library.add_substitutions(phases)
            mixture = self._remove_phases(self._replace_phases(self._remove_phases(mixture)))
            if _get_sources(mixture) == previous:
                break
            mixture = self._add_phases(mixture)
        return self._remove_phases(mixture)

    def find_mixture(self, *, extend_library: bool = True) -> MixtureModel:
        """Return the best mixture by descending weight fraction, refined by ordinary least squares.

        It is empty if no phase matches at all. With `extend_library`, a poor fit brings in less likely phases.
        """
        self._tried.clear()
        config, pattern = MIXTURE_SEARCH, self.library.pattern
        stages, mixture = config.stages if extend_library else config.stages[:1], MixtureModel(pattern)
        with track_progress("Search stages", len(stages), self._progress) as add_completed:
            for index, stage in enumerate(stages):
                if index:
                    phases = [component.phase.source or component.phase for component in mixture.components]
                    self.library.add_polymorphs(phase.composition for phase in phases)
                    self._start_stage(stage, [*phases, *self._promising[::-1][: config.promising_count]])
                mixture = self._optimize_mixture(mixture)
                add_completed(1)
                # Any unexplained peak justifies the second stage, but only a poor fit the third.
                if mixture.fit >= stage.sufficient_fit and (index or not find_unexplained_peaks(pattern, mixture)):
                    break
        mixture = self._remove_phases(self._replace_phases(mixture, by_exchange=True))
        return refine_mixture(mixture, config.final_iterations, excess_weight=1).sort_components()
