"""Test the formula of an accepted structure against similar formulas of the same elements.

Heavy atoms dominate a pattern, so a formula with the wrong number of light atoms can fit well.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, islice, product

import numpy as np
from ase.atoms import Atoms
from scipy.optimize import linprog

from ..crystal.composition import Composition, is_metallic, parse_formula
from ..crystal.oxidation import is_charge_balanced
from ..errors import GenerationError
from ..generation.generator import UFlowGenerator
from ..potentials.registry import get_registry_entry
from ..search.candidate import Candidate
from ..search.context import RelaxationContext
from .acceptance import ACCEPTANCE, find_failed_criteria
from .lattice_search import LATTICE_SEARCH
from .loop import SolveLoop
from .peaks import ProcessedPattern
from .scoring import PatternScorer

ORIGIN = "neighbouring_composition"


@dataclass(frozen=True)
class CompositionCheckConfig:
    """Thresholds of `CompositionCheck`. A distance is a number of atoms added to or removed from the formula."""

    max_distance: int = 4
    max_balanced_neighbours: int = 6
    max_neighbours: int = 8
    structures_per_neighbour: int = 3
    max_cosine_deficit: float = 0.03  # of an unrelaxed neighbour's lattice match, below that of the structure
    max_refined_neighbours: int = 3
    max_residual_ratio: float = 2 / 3  # of a better neighbour's residual, 1 - fit, to the structure's
    max_residual_ratio_if_more_plausible: float = 1.0
    plausibility_margin_ev_per_atom: float = 0.025
    residual_floor: float = 0.002
    hull_evaluations: int = 6
    max_energy_above_hull_ev_per_atom: float = 0.25
    min_reported_fraction: float = 1e-6  # of the atoms, in a decomposition product
    # Within these limits, the check is skipped for a usual formula with an excellent fit.
    max_unchecked_strain_energy_ev_per_atom: float = 0.01
    max_unchecked_excess_enthalpy_ev_per_atom: float = 0.025


COMPOSITION_CHECK = CompositionCheckConfig()


def enumerate_neighbours(composition: Composition, max_atoms: int) -> list[Composition]:
    """Return reduced formulas near `composition`: charge-balanced ones first, and each group nearest first.

    A neighbour has at most `max_atoms` atoms, and may lack elements of `composition`.
    """
    config, reduced = COMPOSITION_CHECK, composition.reduced
    unit_changes, distinct = list(product(sorted(reduced.counts), (1, -1))), dict[Composition, None]()
    for distance in range(1, config.max_distance + 1):
        for changes in combinations_with_replacement(unit_changes, distance):
            counts = Counter(reduced.counts)
            for number, change in changes:
                counts[number] += change
            if min(counts.values()) >= 0 and len(+counts) > 1:
                distinct.setdefault(Composition(dict(+counts)).reduced)
    nearest = [neighbour for neighbour in distinct if neighbour != reduced and neighbour.atom_count <= max_atoms]
    balanced = islice(filter(is_charge_balanced, nearest), config.max_balanced_neighbours)
    return list(dict.fromkeys([*balanced, *nearest]))[: config.max_neighbours]


def find_decomposition(
    composition: Composition, enthalpies: Mapping[Composition, float]
) -> tuple[float, list[Composition]]:
    """Return the lowest enthalpy (eV/atom) of a mixture of the phases in `enthalpies`, and the phases in it.

    The mixture has the overall `composition`. If there is none, the enthalpy is infinite.
    """

    def compute_fractions(phase: Composition) -> list[float]:
        return [phase.counts.get(number, 0) / phase.atom_count for number in composition.counts]

    if enthalpies:
        fractions = np.transpose([compute_fractions(phase) for phase in enthalpies])
        result = linprog(list(enthalpies.values()), A_eq=fractions, b_eq=compute_fractions(composition))
        if result.success:
            is_present = result.x > COMPOSITION_CHECK.min_reported_fraction
            return result.fun, [phase for phase, present in zip(enthalpies, is_present, strict=True) if present]
    return np.inf, []


def generate_structures(
    generator: UFlowGenerator, compositions: Iterable[Composition], count: int, seed: int
) -> list[list[Atoms]]:
    """Return the `count` most probable structures of each of `compositions`, as far as generation succeeds."""
    structures: list[list[Atoms]] = []
    with suppress(GenerationError):  # a formula that the user did not request must not abort `solve`
        structures.extend(generator.generate_many([phase.counts for phase in compositions], n=count, rng=seed))
    return structures


class CompositionCheck:
    """Compares a refined structure with structures of neighbouring formulas.

    Args:
        pattern, candidate, fit: The observed pattern, the refined structure and its fit.
        lowest_enthalpy: The lowest known enthalpy of the candidate's formula, in eV/atom.
        generator, context: Generate and relax the neighbours. The constraints of `context` do not apply to them.
    """

    def __init__(
        self,
        pattern: ProcessedPattern,
        candidate: Candidate,
        fit: float,
        lowest_enthalpy: float,
        generator: UFlowGenerator,
        context: RelaxationContext,
    ) -> None:
        self._pattern, self._candidate, self._fit, self._generator = pattern, candidate, fit, generator
        self._context = replace(context, keep_cell=False, keep_symmetry=False, progress=False)
        self._composition = parse_formula(candidate.relaxation.atoms).reduced
        self._is_balanced = is_charge_balanced(self._composition)
        self._strain_energy = candidate.relaxation.estimate_strain_energy()
        self._excess_enthalpy = candidate.enthalpy - lowest_enthalpy

    def find_failed_criteria(self) -> list[str]:
        """Return a message for each reason to reject the formula."""
        if not self._is_required():
            return []
        neighbours = enumerate_neighbours(self._composition, self._generator.metadata.max_atoms)
        count = COMPOSITION_CHECK.structures_per_neighbour
        structures = generate_structures(self._generator, neighbours, count, self._context.seed)
        messages = [
            self._compare_fits([atoms for batch in structures for atoms in batch]),
            self._compare_enthalpies([batch[0] for batch in structures]),
        ]
        return [message for message in messages if message]

    def _is_required(self) -> bool:
        """Return whether the formula, the fit or the energy is doubtful. The check costs as much as a `predict`."""
        config, state = COMPOSITION_CHECK, self._candidate.relaxation
        is_usual_formula = self._is_balanced or is_metallic(state.atoms)
        return len(self._composition.counts) > 1 and not (
            is_usual_formula
            and self._fit >= ACCEPTANCE.excellent_fit
            and self._excess_enthalpy < config.max_unchecked_excess_enthalpy_ev_per_atom
            and self._strain_energy < config.max_unchecked_strain_energy_ev_per_atom
        )

    def _is_more_plausible(self, neighbour: Candidate) -> bool:
        """Return whether `neighbour` is clearly less strained, or has the only balanced formula at a similar strain."""
        margin, state = COMPOSITION_CHECK.plausibility_margin_ev_per_atom, neighbour.relaxation
        advantage = max(self._strain_energy, self._excess_enthalpy) - state.estimate_strain_energy()
        if not self._is_balanced and is_charge_balanced(parse_formula(state.atoms)):
            return advantage > -margin
        return advantage > margin

    def _compare_fits(self, structures: Sequence[Atoms]) -> str | None:
        """Return a message if one of `structures` fits significantly better, or fits better and is more plausible."""
        config, context = COMPOSITION_CHECK, self._context
        scorer = PatternScorer(self._pattern, LATTICE_SEARCH.generated_cell_uncertainty, context.seed)
        candidates = context.create_candidates(structures, ORIGIN)
        valid = [candidate for candidate in candidates if candidate.start_relaxation().failure is None]
        for candidate in self._candidate, *valid:
            scorer.match_candidate(candidate)
        min_cosine = scorer.matches[self._candidate].cosine - config.max_cosine_deficit
        similar = [candidate for candidate in valid if scorer.matches[candidate].cosine > min_cosine]
        similar.sort(key=lambda candidate: -scorer.match_scores[candidate])
        loop = SolveLoop(scorer, context)
        loop.add_candidates(similar[: config.max_refined_neighbours])
        loop.refine_best_matches()

        for candidate, refinement in sorted(scorer.refinements.items(), key=lambda item: -item[1].fit):
            is_more_plausible = self._is_more_plausible(candidate)
            ratio = config.max_residual_ratio_if_more_plausible if is_more_plausible else config.max_residual_ratio
            max_residual = ratio * (1 - self._fit + config.residual_floor) - config.residual_floor
            min_fit = max(1 - max_residual, ACCEPTANCE.solved_fit)
            if not find_failed_criteria(self._pattern, refinement, candidate.relaxation, np.inf, min_fit):
                name = parse_formula(candidate.relaxation.atoms).reduced.name
                return (
                    f"{name} explains the pattern better than {self._composition.name}: its fit is "
                    f"{refinement.fit:.3f}, against {self._fit:.3f}. Check the formula"
                )
        return None

    def _compare_enthalpies(self, structures: Sequence[Atoms]) -> str | None:
        """Return a message if a mixture of `structures` and the elements has a far lower enthalpy than the candidate.

        The few phases and steps overestimate the hull, so the energy above it is a lower bound. Charge-balanced
        formulas are exempt, since many of them are kinetically stable far above the hull.
        """
        config, context, entry = COMPOSITION_CHECK, self._context, get_registry_entry(self._context.relaxer)
        if self._is_balanced or entry is None or not entry.supports_hulls or entry.needs_mp2020:
            return None
        elements = [Composition({number: 1}) for number in self._composition.counts]
        element_structures = [atoms for (atoms,) in generate_structures(self._generator, elements, 1, context.seed)]
        phases = context.create_candidates([*structures, *element_structures], ORIGIN)
        context.relax_candidates(phases, config.hull_evaluations)
        enthalpies = {
            parse_formula(phase.initial_atoms).reduced: phase.enthalpy for phase in phases if phase.is_evaluated
        }
        hull_enthalpy, products = find_decomposition(self._composition, enthalpies)
        if (energy_above_hull := self._candidate.enthalpy - hull_enthalpy) < config.max_energy_above_hull_ev_per_atom:
            return None
        return (
            f"{self._composition.name} is implausible: this structure is {energy_above_hull:.2f} eV/atom above "
            f"{' + '.join(phase.name for phase in products)} (limit {config.max_energy_above_hull_ev_per_atom:g}). "
            "Check the formula"
        )
