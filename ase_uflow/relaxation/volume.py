"""Relaxation of the volume alone, which needs two or three evaluations however many atoms the cell has."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms
from ase.units import GPa

from ..errors import Failure
from ..potentials.base import Configuration, Evaluation, Potential
from .collapse import detect_collapse
from .state import RelaxationState, detect_invalid_geometry


@dataclass(frozen=True)
class VolumeConfig:
    """The parameters of the secant iteration. Steps are changes of the logarithm of the volume."""

    tolerance: float = 0.004  # the iteration ends if the next step would be smaller
    max_step: float = 0.15
    max_steps: int = 10
    probe_step: float = -0.03  # for the first estimate of the bulk modulus
    min_bulk_modulus_gpa: float = 5.0


VOLUME = VolumeConfig()


class VolumeRelaxation(NamedTuple):
    """The scaled `atoms`, with their evaluation or failure."""

    atoms: Atoms
    evaluation: Evaluation | Failure
    step_count: int
    is_converged: bool


def _scale_volume(atoms: Atoms, step: float) -> Atoms:
    scaled = atoms.copy()
    scaled.set_cell(atoms.cell.array * math.exp(step / 3), scale_atoms=True)
    return scaled


def _estimate_modulus(before: Evaluation, after: Evaluation, step: float) -> float:
    """Return the bulk modulus in eV/Å³ from the evaluations on both sides of `step`."""
    return max(float(np.trace(after.stress - before.stress)) / 3 / step, VOLUME.min_bulk_modulus_gpa * GPa)


def estimate_bulk_modulus(state: RelaxationState, potential: Potential) -> float:
    """Return the bulk modulus in eV/Å³, at fixed fractional coordinates, of a `state` that `potential` evaluated."""
    compressed = state.configuration._replace(atoms=_scale_volume(state.atoms, VOLUME.probe_step))
    (evaluation,) = potential.try_evaluate([compressed])
    if isinstance(evaluation, Failure) or state.evaluation is None:
        return VOLUME.min_bulk_modulus_gpa * GPa
    return _estimate_modulus(state.evaluation, evaluation, VOLUME.probe_step)


def relax_volume(
    atoms: Atoms, potential: Potential, pressure_gpa: float, bulk_modulus: float, max_steps: int
) -> VolumeRelaxation:
    """Scale `atoms` uniformly to `pressure_gpa`, starting from an estimated `bulk_modulus` in eV/Å³."""
    previous, step, step_count = None, 0.0, 0
    while True:
        configuration = Configuration.from_atoms(atoms)
        evaluation = detect_invalid_geometry(atoms, pressure_gpa) or potential.try_evaluate([configuration])[0]
        if isinstance(evaluation, Failure):
            return VolumeRelaxation(atoms, evaluation, step_count, is_converged=False)
        if previous is not None:
            bulk_modulus = _estimate_modulus(previous, evaluation, step)
        excess_pressure = -np.trace(evaluation.stress) / 3 - pressure_gpa * GPa
        step = float(np.clip(excess_pressure / bulk_modulus, -VOLUME.max_step, VOLUME.max_step))
        if (is_converged := abs(step) < VOLUME.tolerance) or step_count == min(max_steps, VOLUME.max_steps):
            failure = detect_collapse(potential, configuration, evaluation, pressure_gpa)
            return VolumeRelaxation(atoms, failure or evaluation, step_count, is_converged)
        atoms, previous, step_count = _scale_volume(atoms, step), evaluation, step_count + 1


def estimate_volume_strain_energy(atoms: Atoms, pressure_gpa: float, bulk_modulus: float) -> float:
    """Return the decrease in eV/atom if the volume of the evaluated `atoms` relaxed, for a `bulk_modulus` in eV/Å³."""
    excess_pressure = -atoms.get_stress()[:3].mean() - pressure_gpa * GPa
    return float(excess_pressure**2 / (2 * bulk_modulus) * atoms.cell.volume / len(atoms))
