"""`DenseTypeSource`: the structure types that have the lowest enthalpies under pressure, whatever their priors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ase.atoms import Atoms
from ase.units import GPa

from .candidate import Candidate
from .context import RelaxationContext
from .pool import CandidatePool
from .sources import CandidateSource


@dataclass(frozen=True)
class DenseTypeConfig:
    """The budget and the rounds of `DenseTypeSource`.

    Attributes:
        min_pressure_gpa: Below this pressure, the source proposes nothing.
        types_per_candidate: The number of types to screen, as a multiple of `n`.
        full_budget_ev_per_atom: Below this value of PV, the number of types decreases in proportion.
        rounds: The evaluations in each round, and the fraction of the initial number of types that it retains.
        min_retained_count: The number of types that a round retains regardless of that fraction.
        predicted_decrease_weight: The fraction of a type's predicted enthalpy decrease that counts in its favour.
    """

    min_pressure_gpa: float = 1.0
    types_per_candidate: int = 8
    full_budget_ev_per_atom: float = 3.0
    rounds: tuple[tuple[int, float], ...] = ((2, 0.2), (2, 0.07), (3, 0.04))
    min_retained_count: int = 4
    predicted_decrease_weight: float = 0.3


DENSE_TYPES = DenseTypeConfig()


def _scale_to_volume(atoms: Atoms, volume_per_atom: float) -> Atoms:
    scaled = atoms.copy()
    scaled.set_cell(atoms.cell * (volume_per_atom * len(atoms) / atoms.cell.volume) ** (1 / 3), scale_atoms=True)
    return scaled


def _estimate_enthalpy(candidate: Candidate) -> float:
    return candidate.enthalpy - DENSE_TYPES.predicted_decrease_weight * candidate.relaxation.predicted_decrease


class DenseTypeSource(CandidateSource):
    """Screens many structure types by successive halving, once at each pressure that the pool reaches.

    The source waits until the pool has a relaxed candidate. Each type starts at the volume of the lowest one, so that
    the types' enthalpies are comparable after two evaluations.

    Args:
        generate_types: Returns up to the given number of unrelaxed structures.
        n: The option `n`, to which the number of types is proportional.
        context: Runs the relaxations. Its pressure is replaced by that of the pool.
    """

    origin = "dense type"

    def __init__(self, generate_types: Callable[[int], list[Atoms]], n: int, context: RelaxationContext) -> None:
        self._generate_types = generate_types
        self._max_count = DENSE_TYPES.types_per_candidate * n
        self._context = context
        self._screened_pressures_gpa: set[float] = set()

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        if not pool.evaluated or not pool.lowest.is_finished:
            return None
        lowest = pool.lowest.relaxation
        pressure_gpa, volume_per_atom = lowest.settings.pressure_gpa, lowest.atoms.cell.volume / len(lowest.atoms)
        if pressure_gpa < DENSE_TYPES.min_pressure_gpa or pressure_gpa in self._screened_pressures_gpa:
            return None
        self._screened_pressures_gpa.add(pressure_gpa)
        budget_fraction = min(pressure_gpa * GPa * volume_per_atom / DENSE_TYPES.full_budget_ev_per_atom, 1)
        structures = self._generate_types(math.ceil(budget_fraction * self._max_count))
        context = replace(self._context, settings=lowest.settings)
        scaled = [_scale_to_volume(atoms, volume_per_atom) for atoms in structures]
        candidates = context.create_candidates(scaled, self.origin)
        for step_count, fraction in DENSE_TYPES.rounds:
            self._context.relax_candidates(candidates, step_count)
            retained_count = max(math.ceil(fraction * len(structures)), DENSE_TYPES.min_retained_count)
            evaluated = [candidate for candidate in candidates if candidate.is_evaluated]
            candidates = sorted(evaluated, key=_estimate_enthalpy)[:retained_count]
        for candidate in candidates:
            # The scheduler would take the large decrease from the scaled geometry as a sign of a poor candidate.
            candidate.set_relaxation(candidate.relaxation.copy_at_pressure(pressure_gpa))
        return candidates
