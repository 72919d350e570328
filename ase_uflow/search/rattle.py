"""`RattleTest`: tests stability by a random perturbation and a relaxation without symmetry."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

from .. import info_keys
from ..crystal.similarity import SIMILARITY
from ..relaxation.state import RelaxationState
from .context import RelaxationContext
from .stability import StabilityResult, StabilityTest


@dataclass(frozen=True)
class RattleConfig:
    """The parameters of `RattleTest`.

    Attributes:
        displacement_angstrom: The standard deviation of each Cartesian displacement.
        strain: The standard deviation of each diagonal strain component.
        first_round_steps: The evaluations in the first round.
        second_round_steps: The evaluations in the second round.
        round_step_increment: The increase in evaluations in each further round.
        predicted_decrease_factor: Multiplies the predicted decrease when deciding whether to continue.
        min_decrease_ev_per_atom: How far below its parent a perturbed state must be able to end to be continued.
    """

    displacement_angstrom: float = 0.04
    strain: float = 0.01
    first_round_steps: int = 3
    second_round_steps: int = 2
    round_step_increment: int = 3
    predicted_decrease_factor: float = 2.0
    min_decrease_ev_per_atom: float = SIMILARITY.degenerate_enthalpy_ev_per_atom / 8


RATTLE = RattleConfig()


def _can_end_below(state: RelaxationState, parent_enthalpy: float) -> bool:
    """Return False once `state` has finished or is converging to `parent_enthalpy` (eV/atom) from above."""
    if state.is_finished:
        return False
    if not state.has_energy:
        return True
    optimistic_enthalpy = state.enthalpy - RATTLE.predicted_decrease_factor * state.predicted_decrease
    return optimistic_enthalpy < parent_enthalpy - RATTLE.min_decrease_ev_per_atom


class RattleTest(StabilityTest):
    """Finds instabilities within the primitive cell, or within the requested cell if `context.keep_cell` is set.

    The perturbation is needed because the forces at a symmetric saddle point preserve its symmetry.
    """

    def __init__(self, context: RelaxationContext) -> None:
        self._context = context

    def assess_states(self, states: Sequence[RelaxationState]) -> list[StabilityResult]:
        perturbed = {state: self._perturb_state(state) for state in states if self._has_symmetry(state)}
        step_counts = chain([RATTLE.first_round_steps], count(RATTLE.second_round_steps, RATTLE.round_step_increment))
        while active := [parent for parent, state in perturbed.items() if _can_end_below(state, parent.enthalpy)]:
            advanced = self._context.run_steps([perturbed[parent] for parent in active], next(step_counts))
            perturbed.update(zip(active, advanced, strict=True))
        results = dict.fromkeys(states, StabilityResult(is_unstable=False))
        for parent, state in perturbed.items():
            if state.failure is None and state.enthalpy < parent.enthalpy - SIMILARITY.degenerate_enthalpy_ev_per_atom:
                results[parent] = StabilityResult(is_unstable=True, distortions=[state])
        return [results[state] for state in states]

    def _has_symmetry(self, state: RelaxationState) -> bool:
        """Return whether the tested cell was relaxed under any operation or translation other than the identity."""
        return len(state.symmetry) > 1 or (self._context.keep_cell and state.supercell_map is not None)

    def _perturb_state(self, state: RelaxationState) -> RelaxationState:
        atoms = state.build_supercell() if self._context.keep_cell else state.atoms.copy()
        rng = np.random.default_rng([self._context.seed, atoms.info.get(info_keys.UFLOW_INDEX, 0)])
        half_strain = rng.normal(0, RATTLE.strain / 2, (3, 3)) * (not state.settings.fixed_cell)
        atoms.set_cell(atoms.cell @ (np.eye(3) + half_strain + half_strain.T), scale_atoms=True)
        atoms.positions += rng.normal(0, RATTLE.displacement_angstrom, (len(atoms), 3))
        return RelaxationState.from_atoms(atoms, state.settings, None)
