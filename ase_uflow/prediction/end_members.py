"""How well a parent's structures suit its guests, from the enthalpies of the end members in each geometry."""

import math
from collections.abc import Sequence

import numpy as np

from ..disorder.parents import Parent
from ..errors import Failure
from ..potentials.base import Configuration, Potential
from ..relaxation.state import RelaxationState, compute_enthalpy_and_virial

MIN_GUEST_OCCUPANCY = 0.04  # a rarer guest does not affect the structure
MAX_DIFFERENCE_EV_PER_ATOM = 0.5  # also the value for an end member that cannot be evaluated


class EndMemberModel:
    """Evaluates `states`, the relaxed structures of one formula, with a guest on all sites of its host.

    `log_volumes` (119,) holds the elements' contributions to the log volume per atom, which scale the cells.
    """

    def __init__(self, states: Sequence[RelaxationState], potential: Potential, log_volumes: np.ndarray) -> None:
        self._states, self._potential, self._log_volumes = states, potential, log_volumes
        self._differences: dict[tuple[int, int], np.ndarray] = {}

    def _build_end_member(self, state: RelaxationState, host: int, guest: int) -> Configuration:
        atoms = state.atoms.copy()
        is_host = atoms.numbers == host
        atoms.numbers[is_host] = guest
        if not state.settings.fixed_cell:
            log_factor = is_host.mean() * (self._log_volumes[guest] - self._log_volumes[host])
            atoms.set_cell(atoms.cell.array * math.exp(log_factor / 3), scale_atoms=True)
        return Configuration(atoms, state.symmetry)

    def _compute_differences(self, host: int, guest: int) -> np.ndarray:
        """Return (states,) the end member's enthalpy minus the parent's in eV/atom, relative to the lowest state's."""
        if (host, guest) not in self._differences:
            members = [self._build_end_member(state, host, guest) for state in self._states]
            differences = np.full(len(members), np.inf)
            for index, evaluation in enumerate(self._potential.try_evaluate(members)):
                if not isinstance(evaluation, Failure):
                    state = self._states[index]
                    pressure_gpa = state.settings.pressure_gpa
                    enthalpy, _ = compute_enthalpy_and_virial(members[index].atoms, evaluation, pressure_gpa)
                    differences[index] = enthalpy - state.enthalpy
            reference = differences[np.argmin([state.enthalpy for state in self._states])]
            differences -= reference if np.isfinite(reference) else 0
            self._differences[host, guest] = differences.clip(-MAX_DIFFERENCE_EV_PER_ATOM, MAX_DIFFERENCE_EV_PER_ATOM)
        return self._differences[host, guest]

    def compute_excess_enthalpies(self, parent: Parent) -> list[float]:
        """Return each state's enthalpy above the lowest in eV/atom, interpolated between the end members."""
        total = np.array([state.enthalpy for state in self._states])
        for host, site in parent.occupancies.items():
            for guest, occupancy in site.items():
                if guest != host and occupancy >= MIN_GUEST_OCCUPANCY and len(self._states) > 1:
                    total += occupancy * self._compute_differences(host, guest)
        return (total - total.min()).tolist()
