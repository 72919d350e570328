"""Writes evaluations, their conditions and failures to `Atoms`, and reads them back."""

from typing import TYPE_CHECKING

import numpy as np
from ase.atoms import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.stress import full_3x3_to_voigt_6_stress
from ase.units import GPa

from .. import info_keys
from ..errors import Failure, FailureKind
from ..potentials.base import Evaluation

if TYPE_CHECKING:  # ranking stored energies does not need to import the optimiser
    from .state import RelaxationState


def compute_enthalpy_per_atom(atoms: Atoms, pressure_gpa: float) -> float:
    """Return the enthalpy of `atoms` at `pressure_gpa` in eV/atom, with the energy from `atoms.calc`."""
    return float(atoms.get_potential_energy() + pressure_gpa * GPa * atoms.cell.volume) / len(atoms)


def record_conditions(atoms: Atoms, potential_name: str, pressure_gpa: float) -> None:
    """Write the potential's name, the pressure and the enthalpy at that pressure to `atoms.info`."""
    atoms.info[info_keys.POTENTIAL] = potential_name
    atoms.info[info_keys.PRESSURE_GPA] = float(pressure_gpa)
    atoms.info[info_keys.ENTHALPY_PER_ATOM] = compute_enthalpy_per_atom(atoms, pressure_gpa)


def attach_evaluation(atoms: Atoms, evaluation: Evaluation, potential_name: str, pressure_gpa: float) -> None:
    """Store `evaluation` in a `SinglePointCalculator` on `atoms`, and record its conditions."""
    energy, forces, stress, magmoms = evaluation
    atoms.calc = SinglePointCalculator(
        atoms,
        energy=energy,
        free_energy=energy,
        forces=forces,
        stress=full_3x3_to_voigt_6_stress(stress),
        magmoms=magmoms,
    )
    record_conditions(atoms, potential_name, pressure_gpa)


def record_failure(atoms: Atoms, failure: Failure) -> None:
    """Write the message and the kind of `failure` to `atoms.info`."""
    atoms.info[info_keys.FAILURE] = str(failure)
    atoms.info[info_keys.FAILURE_KIND] = failure.kind.value


def get_failure(atoms: Atoms) -> Failure | None:
    """Return the failure that `record_failure` wrote to `atoms.info`, or None."""
    if info_keys.FAILURE not in atoms.info:
        return None
    prefix, _, detail = atoms.info[info_keys.FAILURE].partition(": ")
    # Files from version 0.2.1 store only the message, so the kind is inferred from its prefix.
    matching_kinds = (kind for kind in reversed(FailureKind) if kind.prefix == prefix)
    inferred_kind = next(matching_kinds, FailureKind.CALCULATOR_ERROR)
    return Failure(FailureKind(atoms.info.get(info_keys.FAILURE_KIND, inferred_kind)), detail)


def build_result(state: RelaxationState, potential_name: str, *, include_history: bool = False) -> Atoms:
    """Return the structure of `state` in its input cell, with its evaluation or else its failure.

    `info` keys from earlier relaxations and rankings are removed. `include_history` adds the enthalpy history.
    """
    atoms, pressure_gpa = state.build_supercell(), state.settings.pressure_gpa
    info_keys.remove_invalidated_keys(atoms.info, info_keys.Stage.RELAXATION)
    atoms.info |= {
        info_keys.POTENTIAL: potential_name,
        info_keys.PRESSURE_GPA: float(pressure_gpa),
        info_keys.RELAXATION_STEPS: state.total_step_count,
        info_keys.CONVERGED: state.is_converged and state.failure is None,
    }
    if include_history and state.enthalpy_history:
        atoms.info[info_keys.ENTHALPY_HISTORY] = np.array(state.enthalpy_history)
    if state.failure is not None:
        record_failure(atoms, state.failure)
    elif state.evaluation is not None:
        atoms.wrap()
        evaluation = state.evaluation.to_supercell(state.supercell_map) if state.supercell_map else state.evaluation
        attach_evaluation(atoms, evaluation, potential_name, pressure_gpa)
    return atoms
