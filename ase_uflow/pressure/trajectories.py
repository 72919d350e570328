"""Searches at a few pressures, and continues each structure to all the other pressures under its own symmetry."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from ase.units import GPa

from ..crystal.similarity import StructureFingerprint
from ..prediction.oversampling import is_within_cost_limit
from ..prediction.results import build_atoms, validate_survivors
from ..relaxation.state import RelaxationState
from ..search.candidate import Candidate
from ..search.context import RelaxationContext
from ..search.duplicates import merge_duplicates
from ..search.estimates import ESTIMATES
from ..search.loop import SearchLoop
from .phases import Phase, PressureScan


@dataclass(frozen=True)
class ScanConfig:
    """The parameters of a pressure scan.

    Attributes:
        max_search_count: The maximum number of pressures at which the search loop runs.
        search_spacing_exponent: Above 1, concentrates the searches at the low pressures.
        later_fraction: The fraction of `n` that is generated for each search after the first.
        top_count: The best candidates of each search that are continued to the other pressures.
        round_steps: The evaluations per round after a change of pressure. Every phase gets one round.
        convergence_window_ev_per_atom: Phases that can end this close to the lowest enthalpy are fully converged.
        max_refinement_count: The number of times that the phases are relaxed again at the interpolated transitions.
        refinement_fraction: That happens if no relaxation is nearer to a transition than this fraction of its pressure
            plus `refinement_offset_gpa`.
        refinement_offset_gpa: See `refinement_fraction`.
    """

    max_search_count: int = 4
    search_spacing_exponent: float = 1.5
    later_fraction: float = 0.3
    top_count: int = 3
    round_steps: int = 2
    convergence_window_ev_per_atom: float = 0.02
    max_refinement_count: int = 3
    refinement_fraction: float = 0.1
    refinement_offset_gpa: float = 0.5


SCAN = ScanConfig()


class PhaseTrajectory:
    """The relaxation states of one structure, by pressure.

    Attributes:
        initial_pressure_gpa: The pressure at which the search found the structure.
        states: The state at each pressure in GPa that the structure has reached without failing.
    """

    def __init__(self, state: RelaxationState) -> None:
        self.initial_pressure_gpa = state.settings.pressure_gpa
        self.states = {self.initial_pressure_gpa: state.copy_at_pressure(self.initial_pressure_gpa)}

    def create_fingerprint(self, pressure_gpa: float) -> StructureFingerprint:
        """Return the fingerprint of the state at `pressure_gpa`."""
        state = self.states[pressure_gpa]
        return StructureFingerprint(state.atoms, state.enthalpy)


def select_search_pressures(pressures_gpa: Sequence[float]) -> set[float]:
    """Return those of the ascending `pressures_gpa` at which to search. They include the first and the last."""
    fractions = np.linspace(0, 1, SCAN.max_search_count) ** SCAN.search_spacing_exponent
    return {pressures_gpa[round(fraction * (len(pressures_gpa) - 1))] for fraction in fractions}


def extend_trajectories(
    trajectories: Sequence[PhaseTrajectory], from_gpa: float, to_gpa: float, context: RelaxationContext
) -> None:
    """Relax at `to_gpa` the trajectories that have reached `from_gpa` only. One whose relaxation fails ends there."""
    active = [
        trajectory for trajectory in trajectories if from_gpa in trajectory.states and to_gpa not in trajectory.states
    ]
    for trajectory in active:
        trajectory.states[to_gpa] = trajectory.states[from_gpa].copy_at_pressure(to_gpa)
    while active:
        advanced = context.run_steps([trajectory.states[to_gpa] for trajectory in active], SCAN.round_steps)
        for trajectory, state in zip(active, advanced, strict=True):
            if state.failure is None:
                trajectory.states[to_gpa] = state
            else:
                del trajectory.states[to_gpa]
        states = {trajectory: trajectory.states[to_gpa] for trajectory in trajectories if to_gpa in trajectory.states}
        threshold = min((state.enthalpy for state in states.values()), default=0) + SCAN.convergence_window_ev_per_atom
        active = [
            trajectory
            for trajectory, state in states.items()
            if not state.is_finished
            and state.enthalpy - ESTIMATES.optimistic_decrease_factor * state.predicted_decrease < threshold
        ]


def trace_trajectories(
    search: SearchLoop, pressures_gpa: Sequence[float], create_candidates: Callable[[float], list[Candidate]]
) -> list[PhaseTrajectory]:
    """Run `search` upwards through the ascending `pressures_gpa`, and extend its best structures in both directions.

    All searches share one pool, so each candidate starts from the geometry that it reached in the previous search.
    `create_candidates` returns further ones for each search pressure but the first.
    """
    search_pressures, pool = select_search_pressures(pressures_gpa), search.pool
    trajectories: list[PhaseTrajectory] = []
    top: list[Candidate] = []
    for previous_gpa, pressure_gpa in pairwise([pressures_gpa[0], *pressures_gpa]):
        extend_trajectories(trajectories, previous_gpa, pressure_gpa, search.context)
        if pressure_gpa not in search_pressures:
            continue
        if trajectories:
            pool.remove(
                candidate
                for candidate in pool.candidates
                if not (candidate in top or search.context.keep_cell)
                and not is_within_cost_limit(candidate.initial_atoms, pressure_gpa)
            )
            pool.add(create_candidates(pressure_gpa))
        search.set_pressure(pressure_gpa)
        top = search.find_top(SCAN.top_count).candidates
        if top or not trajectories:  # otherwise, the scan ends where its phases collapse
            validate_survivors(pool.candidates)
        existing = [
            trajectory.create_fingerprint(pressure_gpa)
            for trajectory in trajectories
            if pressure_gpa in trajectory.states
        ]
        trajectories += [
            PhaseTrajectory(candidate.relaxation)
            for candidate in top
            if not any(map(candidate.fingerprint.is_duplicate_of, existing))
        ]
    for previous_gpa, pressure_gpa in pairwise(reversed(pressures_gpa)):
        extend_trajectories(trajectories, previous_gpa, pressure_gpa, search.context)
    return trajectories


def find_collapse_pressure(trajectories: Sequence[PhaseTrajectory], pressures_gpa: Sequence[float]) -> float | None:
    """Return the first of `pressures_gpa` at which the stable phase has collapsed, or None.

    The collapse of a phase does not count if, to first order in the pressure, a surviving one has replaced it.
    """
    for lower_gpa, upper_gpa in pairwise(pressures_gpa):
        estimates = {
            trajectory: state.enthalpy + (upper_gpa - lower_gpa) * GPa * state.atoms.cell.volume / len(state.atoms)
            for trajectory in trajectories
            if (state := trajectory.states.get(lower_gpa))
        }
        lowest = min(estimates, key=lambda trajectory: trajectory.states[lower_gpa].enthalpy)
        if not any(upper_gpa in other.states and estimates[other] <= estimates[lowest] for other in estimates):
            return upper_gpa
    return None


def find_representatives(
    trajectories: Sequence[PhaseTrajectory], pressure_gpa: float
) -> dict[PhaseTrajectory, PhaseTrajectory]:
    """Map each trajectory that reaches `pressure_gpa` to the one that represents its structure there.

    Among duplicates, that is the most symmetric one, and then the one found at the nearest pressure.
    """

    def get_sort_key(trajectory: PhaseTrajectory) -> tuple[float, float]:
        distance_gpa = abs(pressure_gpa - trajectory.initial_pressure_gpa)
        return -trajectory.states[pressure_gpa].operations_per_atom, distance_gpa

    def is_duplicate(representative: PhaseTrajectory, trajectory: PhaseTrajectory) -> bool:
        return fingerprints[representative].is_duplicate_of(fingerprints[trajectory])

    def record_duplicate(representative: PhaseTrajectory, trajectory: PhaseTrajectory) -> None:
        representatives[trajectory] = representative

    present = sorted((trajectory for trajectory in trajectories if pressure_gpa in trajectory.states), key=get_sort_key)
    fingerprints = {trajectory: trajectory.create_fingerprint(pressure_gpa) for trajectory in present}
    representatives = {trajectory: trajectory for trajectory in present}
    merge_duplicates(present, is_duplicate, record_duplicate)
    return representatives


def build_phases(
    trajectories: Sequence[PhaseTrajectory],
    pressures_gpa: Sequence[float],
    context: RelaxationContext,
    formula_atom_count: int,
) -> list[Phase]:
    """Return one phase per trajectory that spans an interval of `pressures_gpa`.

    Where trajectories coincide, all hold the structure of their representative. Interpolation is inaccurate in a wide
    interval, so the phases are relaxed again near each transition.
    """
    phases = {trajectory: Phase({}, trajectory.initial_pressure_gpa) for trajectory in trajectories}

    def record_structures(pressure_gpa: float) -> None:
        for trajectory, representative in find_representatives(list(phases), pressure_gpa).items():
            phase = phases[trajectory]
            structures = phase.structures if pressure_gpa in pressures_gpa else phase.refinements
            structures[pressure_gpa] = build_atoms(representative.states[pressure_gpa], context, formula_atom_count)
            if representative is not trajectory:
                phase.merged_pressures_gpa.add(pressure_gpa)

    for pressure_gpa in pressures_gpa:
        record_structures(pressure_gpa)
    phases = {trajectory: phase for trajectory, phase in phases.items() if len(phase.structures) > 1}
    knots_gpa = list(pressures_gpa)
    for _ in range(SCAN.max_refinement_count):
        for stable in PressureScan(list(pressures_gpa), list(phases.values()), context.potential.name).ranges[:-1]:
            target_gpa, index = stable.to_gpa, bisect_left(knots_gpa, stable.to_gpa)
            nearest_gpa, other_gpa = sorted(knots_gpa[index - 1 : index + 1], key=lambda knot: abs(knot - target_gpa))
            if abs(nearest_gpa - target_gpa) > SCAN.refinement_fraction * target_gpa + SCAN.refinement_offset_gpa:
                spanning = [trajectory for trajectory in phases if other_gpa in trajectory.states]
                extend_trajectories(spanning, nearest_gpa, target_gpa, context)
                record_structures(target_gpa)
                knots_gpa.insert(index, target_gpa)
    return list(phases.values())
