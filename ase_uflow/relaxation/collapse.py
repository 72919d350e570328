"""Detects cells that have collapsed into an unphysical region of a potential, from their response to expansion.

A compressed solid resists further compression: where its pressure is positive, its energy is a convex function of its
volume. Outside their training data, fitted potentials lose that repulsion, and a relaxation then falls through the
maximum of the pressure into a spurious minimum. No distance threshold separates such cells from real dense phases.
"""

import math
from dataclasses import dataclass

from ase.atoms import Atoms
from ase.units import GPa

from ..crystal.validation import MIN_DISTANCE_RATIO_TARGET, compute_distance_ratio
from ..errors import Failure, FailureKind
from ..potentials.base import Configuration, Evaluation, Potential


@dataclass(frozen=True)
class CollapseConfig:
    """The thresholds of `detect_collapse`.

    Attributes:
        dense_pressure_gpa: From this pressure, cells without a short contact are also tested.
        scale_step: The ratio of the lengths of consecutive expanded cells.
        min_scale: The lengths are expanded by at least this factor.
        expanded_distance_ratio: The expansion continues until the shortest contact has this distance ratio.
        min_repulsion_gpa: An expanded cell counts as compressed above this pressure. Stretched bonds stay below it.
        tolerance_ev_per_atom: The permitted deviation from convexity, which allows for electronic transitions.
        suspect_volume_ratio: An unfinished relaxation is tested after a round that multiplies its volume by less.
        min_suspect_steps: The steps before that applies. Earlier steps compress any cell that starts at zero pressure.
    """

    dense_pressure_gpa: float = 50.0
    scale_step: float = 1.08
    min_scale: float = 1.25
    expanded_distance_ratio: float = 0.9
    min_repulsion_gpa: float = 10.0
    tolerance_ev_per_atom: float = 0.2
    suspect_volume_ratio: float = 0.95
    min_suspect_steps: int = 6


COLLAPSE = CollapseConfig()


def _scale_cell(atoms: Atoms, scale: float) -> Atoms:
    """Return a copy of `atoms` with all lengths multiplied by `scale`."""
    scaled = atoms.copy()
    scaled.set_cell(atoms.cell.array * scale, scale_atoms=True)
    return scaled


def detect_collapse(
    potential: Potential, configuration: Configuration, evaluation: Evaluation, pressure_gpa: float
) -> Failure | None:
    """Return a failure if the energy of `configuration` is below the tangent to E(V) at a larger, compressed volume.

    `evaluation` is that of `configuration` by `potential`. The geometry need not be relaxed. Only a cell with a short
    contact, or one at a `pressure_gpa` of at least `dense_pressure_gpa`, costs further evaluations.
    """
    atoms = configuration.atoms
    distance_ratio = compute_distance_ratio(atoms, MIN_DISTANCE_RATIO_TARGET)
    if distance_ratio >= MIN_DISTANCE_RATIO_TARGET and pressure_gpa < COLLAPSE.dense_pressure_gpa:
        return None
    max_scale = max(COLLAPSE.min_scale, COLLAPSE.expanded_distance_ratio / distance_ratio)
    expansion_count = math.ceil(math.log(max_scale, COLLAPSE.scale_step))
    scales = [COLLAPSE.scale_step**exponent for exponent in range(1, expansion_count + 1)]
    expansions = [configuration._replace(atoms=_scale_cell(atoms, scale)) for scale in scales]
    for expansion, expanded in zip(expansions, potential.try_evaluate(expansions), strict=True):
        if isinstance(expanded, Failure):
            continue
        pressure = -expanded.stress.trace() / 3
        min_energy = expanded.energy + pressure * (expansion.atoms.cell.volume - atoms.cell.volume)
        deficit = (min_energy - evaluation.energy) / len(atoms)
        if pressure > COLLAPSE.min_repulsion_gpa * GPa and deficit > COLLAPSE.tolerance_ev_per_atom:
            detail = (
                f"the potential has lost its repulsion at {pressure_gpa:g} GPa and "
                f"{atoms.cell.volume / len(atoms):.3g} Å³/atom; its energy is {deficit:.3g} eV/atom too low"
            )
            return Failure(FailureKind.COLLAPSED, detail)
    return None


def evaluate_unless_collapsed(
    potential: Potential, configuration: Configuration, pressure_gpa: float
) -> Evaluation | Failure:
    """Return the evaluation of `configuration`, or the failure of `potential` or of `detect_collapse`."""
    (evaluation,) = potential.try_evaluate([configuration])
    if isinstance(evaluation, Failure):
        return evaluation
    return detect_collapse(potential, configuration, evaluation, pressure_gpa) or evaluation
