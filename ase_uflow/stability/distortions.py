"""Relaxes a crystal for a phonon calculation, and follows its soft modes to a structure of lower enthalpy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from ase.atoms import Atoms

from ..crystal.symmetry.subgroups import enumerate_subgroups
from ..crystal.symmetry.tolerances import EXACT_SYMPREC, TIGHT_SYMPREC
from ..relaxation.state import RelaxationState
from ..search.context import RelaxationContext
from ..search.symmetrization import relax_in_higher_symmetry
from .modes import DynamicStability, SoftMode, assess_dynamic_stability, build_distortion
from .phonons import compute_phonons
from .supercells import select_supercell


@dataclass(frozen=True)
class ModeFollowingConfig:
    """The limits of `find_lower_structure`.

    Attributes:
        displacement_angstrom: The largest atomic displacement of a distortion.
        strain: The norm of a distortion's strain.
        min_projection: The fraction of a mode that must be invariant under a subgroup.
        max_mode_count: The number of wave vectors to follow from one structure.
        max_distortions_per_mode: The number of directions to relax within one degenerate mode.
        max_atom_count: A mode that needs a larger supercell is not followed.
        max_further_period: The longest period, in primitive cells, of a followed mode other than the softest.
        max_round_count: The number of successive structures whose modes are followed.
        min_decrease_ev_per_atom: Enthalpies that differ by less are equal.
        min_further_decrease_ev_per_atom: A distortion after the first must gain this much. Zero-point motion, which is
            not computed, typically outweighs a smaller gain.
    """

    displacement_angstrom: float = 0.2
    strain: float = 0.04
    min_projection: float = 0.01
    max_mode_count: int = 3
    max_distortions_per_mode: int = 4
    max_atom_count: int = 160
    max_further_period: int = 2
    max_round_count: int = 3
    min_decrease_ev_per_atom: float = 1e-5
    min_further_decrease_ev_per_atom: float = 1e-3


MODE_FOLLOWING = ModeFollowingConfig()


def raise_symmetry(state: RelaxationState, context: RelaxationContext) -> RelaxationState:
    """Return the relaxed `state` in any higher symmetry that it has reached, unless that raises its enthalpy."""
    max_enthalpy = state.enthalpy + MODE_FOLLOWING.min_decrease_ev_per_atom
    (raised_states,) = relax_in_higher_symmetry([(state, [TIGHT_SYMPREC])], context)
    return next((raised for raised in raised_states if raised.has_energy and raised.enthalpy < max_enthalpy), state)


def _iter_distortions(mode: SoftMode, rng: np.random.Generator) -> Iterator[Atoms]:
    """Yield distortions along the directions within `mode` that keep a subgroup, the largest subgroups first."""
    config, weights = MODE_FOLLOWING, rng.normal(size=len(mode.strains))
    generic = np.tensordot(weights, mode.displacements, 1), np.tensordot(weights, mode.strains, 1)

    def measure_amplitude(displacements: np.ndarray, strain: np.ndarray) -> float:
        max_displacement = np.linalg.norm(displacements, axis=1).max()
        return max_displacement / config.displacement_angstrom + float(np.linalg.norm(strain)) / config.strain

    subgroups = [subgroup for _, subgroup in enumerate_subgroups(mode.atoms, False, rng)]
    projections = (subgroup.symmetrise_forces_and_stress(mode.atoms.cell.array, *generic) for subgroup in subgroups)
    for displacements, strain in *projections, generic:
        if (amplitude := measure_amplitude(displacements, strain)) > config.min_projection * measure_amplitude(
            *generic
        ):
            for scale in 1 / amplitude, -1 / amplitude:  # they differ if the enthalpy has a cubic term
                yield build_distortion(mode.atoms, scale * displacements, scale * strain)


def _iter_distinct_states(mode: SoftMode, context: RelaxationContext) -> Iterator[RelaxationState]:
    """Yield the inequivalent distortions of `mode`, each after its first evaluation."""
    distinct: list[RelaxationState] = []
    for atoms in _iter_distortions(mode, np.random.default_rng(context.seed)):
        (state,) = context.run_steps([RelaxationState.from_atoms(atoms, context.settings, EXACT_SYMPREC)], 1)
        is_duplicate = any(
            other.operations_per_atom == state.operations_per_atom
            and abs(other.enthalpy - state.enthalpy) < MODE_FOLLOWING.min_decrease_ev_per_atom
            for other in distinct
        )
        if state.has_energy and not is_duplicate:
            distinct.append(state)
            yield state


def _follow_modes(
    parent: RelaxationState, modes: Sequence[SoftMode], context: RelaxationContext
) -> RelaxationState | None:
    """Return the lowest structure to which the softest of `modes` relax, or None if none is below `parent`."""
    config = MODE_FOLLOWING
    modes = [mode for mode in modes if len(mode.atoms) <= max(config.max_atom_count, len(parent.atoms))]
    # A longer period is costly, and is usually the tail of a soft branch whose minimum is at a special point.
    short_modes = [mode for mode in modes[1:] if len(mode.atoms) <= config.max_further_period * len(parent.atoms)]
    modes = [*modes[:1], *short_modes][: config.max_mode_count]
    starts = [
        state
        for mode in modes
        for state in islice(_iter_distinct_states(mode, context), config.max_distortions_per_mode)
    ]
    max_enthalpy = parent.enthalpy - config.min_decrease_ev_per_atom
    states = [state for state in context.run_steps(starts) if state.has_energy and state.enthalpy < max_enthalpy]
    if not states:
        return None
    lowest_enthalpy = min(state.enthalpy for state in states)
    lowest_states = [state for state in states if state.enthalpy < lowest_enthalpy + config.min_decrease_ev_per_atom]
    return raise_symmetry(max(lowest_states, key=lambda state: state.operations_per_atom), context)


def assess_state(
    state: RelaxationState, context: RelaxationContext, matrix: np.ndarray | None = None
) -> DynamicStability:
    """Return the dynamic stability of the relaxed `state`, in the supercell `matrix` or else the default one."""
    matrix = select_supercell(state.configuration) if matrix is None else matrix
    result = assess_dynamic_stability(state, compute_phonons(state.atoms, matrix, context), context)
    has_soft_strain = bool(result.soft_modes) and result.min_stiffness_gpa is not None
    # The stiffness of a potential that is not smooth, such as CHGNet, has errors of several GPa.
    if has_soft_strain and _follow_modes(state, result.soft_modes, context) is None:
        return result._replace(soft_modes=[])
    return result


def find_lower_structure(
    state: RelaxationState, modes: Sequence[SoftMode], context: RelaxationContext
) -> tuple[RelaxationState, bool] | None:
    """Follow the soft `modes` of `state`, and then those of each result.

    Return the last structure and whether it still has a soft mode, or None if no distortion lowers the enthalpy.
    """
    result = None
    for _ in range(MODE_FOLLOWING.max_round_count):
        if not modes or (lower_state := _follow_modes(state, modes, context)) is None:
            break
        if result and state.enthalpy - lower_state.enthalpy < MODE_FOLLOWING.min_further_decrease_ev_per_atom:
            break
        state, modes = lower_state, assess_state(lower_state, context).soft_modes
        result = state, bool(modes)
    return result
