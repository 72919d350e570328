"""Relax trial phases: likely ones with a free cell before they are matched, and matched ones in their refined cells."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from ..crystal.composition import Composition
from ..potentials.registry import get_registry_entry
from ..search.candidate import Candidate
from ..search.context import RelaxationContext
from .composition_check import find_decomposition
from .loop import create_coarse_settings
from .mixture_profile import Component
from .trial_phase import TrialPhase

ORIGIN = "trial_phase"


@dataclass(frozen=True)
class PhaseEnergyConfig:
    """The weights of the energies in the log posterior, and the effort of estimating the hull."""

    strain_weight_atoms_per_ev: float = 60.0
    hull_weight_atoms_per_ev: float = 20.0
    free_energy_above_hull_ev_per_atom: float = 0.03  # within the potential's error
    max_hull_cost: float = 8.0  # carbonates and hydroxides of some elements are far above a potential's hull
    max_steps: int = 10
    max_free_cell_atoms: int = 30
    free_cell_evaluations: tuple[int, ...] = (1, 3, 3, 3)  # in successive rounds
    min_predicted_decrease_ev_per_atom: tuple[float, ...] = (0, 0.008, 0.003, 0.002)  # to take part in each round
    min_free_cell_change: float = 0.02  # a linear strain; the lattice search covers smaller ones
    max_cell_change: float = 0.004  # a linear strain, below which a relaxed phase is reused


PHASE_ENERGY = PhaseEnergyConfig()


class PhaseRelaxer:
    """Relaxes phases with the potential of `context`. The phases that it has evaluated outline the convex hull."""

    def __init__(self, context: RelaxationContext) -> None:
        settings = create_coarse_settings(context.settings)
        settings = replace(settings, max_steps=min(settings.max_steps, PHASE_ENERGY.max_steps))
        self._context = replace(context, settings=settings, keep_cell=False, keep_symmetry=False, progress=False)
        self._enthalpies: dict[Composition, float] = {}
        self._relaxed: dict[TrialPhase, list[tuple[np.ndarray, TrialPhase | None]]] = {}
        self._has_free_cell_result: set[TrialPhase] = set()
        entry = get_registry_entry(context.relaxer)
        self._has_hull = entry is not None and entry.supports_hulls and not entry.needs_mp2020

    def relax_cells(self, phases: Iterable[TrialPhase], count: int) -> list[TrialPhase]:
        """Relax the first `count` small and new ones of `phases` with a free cell. Return those whose cell changes.

        The generated cell of a layered or soft structure can be beyond the range of the lattice search.
        """
        config = PHASE_ENERGY
        eligible = (
            phase
            for phase in dict.fromkeys(phases)
            if not phase.is_fixed and phase not in self._has_free_cell_result
            if len(phase.atoms) <= config.max_free_cell_atoms
        )
        selected = list(islice(eligible, count))
        context = replace(self._context, settings=replace(self._context.settings, fixed_cell=False))
        candidates = active = context.create_candidates([phase.atoms for phase in selected], ORIGIN)
        start_cells = [candidate.start_relaxation().atoms.cell.array for candidate in candidates]
        for evaluations, min_decrease in zip(
            config.free_cell_evaluations, config.min_predicted_decrease_ev_per_atom, strict=True
        ):
            active = [candidate for candidate in active if candidate.relaxation.predicted_decrease >= min_decrease]
            context.relax_candidates(active, evaluations)
        changed = []
        for phase, candidate, start_cell in zip(selected, candidates, start_cells, strict=True):
            self._record_enthalpy(phase.composition, candidate)
            state = candidate.relaxation
            stretches = np.linalg.svdvals(np.linalg.solve(start_cell, state.atoms.cell.array))
            if candidate.is_evaluated and np.abs(stretches - 1).max() > config.min_free_cell_change:
                changed.append(replace(phase, atoms=state.atoms, symmetry=state.symmetry))
        self._has_free_cell_result.update(selected, changed)
        return changed

    def _record_enthalpy(self, composition: Composition, candidate: Candidate) -> None:
        if candidate.is_evaluated:
            self._enthalpies[composition] = min(candidate.enthalpy, self._enthalpies.get(composition, np.inf))

    def _compute_cost(self, composition: Composition, enthalpy: float, strain_energy: float) -> float:
        """Return the cost of the strain energy, and of the energy above the other phases that have been evaluated."""
        config = PHASE_ENERGY
        subsystem = {
            other: other_enthalpy
            for other, other_enthalpy in self._enthalpies.items()
            if other.counts.keys() <= composition.counts.keys() and (self._has_hull or other == composition)
        }
        excess = enthalpy - strain_energy - find_decomposition(composition, subsystem)[0]
        hull_cost = config.hull_weight_atoms_per_ev * max(excess - config.free_energy_above_hull_ev_per_atom, 0)
        return config.strain_weight_atoms_per_ev * strain_energy + min(hull_cost, config.max_hull_cost)

    def _relax_phase(self, component: Component) -> TrialPhase | None:
        phase = component.phase
        (candidate,) = self._context.create_candidates([component.build_atoms()], ORIGIN)
        self._context.relax_candidates([candidate])
        if not candidate.is_evaluated:
            return None
        state, strain_energy = candidate.relaxation, candidate.relaxation.estimate_strain_energy()
        cost = self._compute_cost(phase.composition, candidate.enthalpy, strain_energy)
        self._record_enthalpy(phase.composition, candidate)
        return replace(
            phase,
            atoms=state.atoms,
            symmetry=state.symmetry,
            is_fixed=True,
            strain_energy=strain_energy,
            cost=cost,
            source=phase,
        )

    def relax_component(self, component: Component) -> Component | None:
        """Return `component` with its atoms relaxed in its refined cell, or None if the relaxation fails."""
        strains = component.strains
        results = self._relaxed.setdefault(component.phase, [])
        similar = [
            phase for other, phase in results if np.abs(other - strains).max() < 2 * PHASE_ENERGY.max_cell_change
        ]
        if not similar:
            results.append((strains, self._relax_phase(component)))
        if (phase := similar[0] if similar else results[-1][1]) is None:
            return None
        zeros = np.zeros(phase.reflections.strain_count)
        return Component.from_strains(phase, zeros, component.parameters, component.strain_cost)
