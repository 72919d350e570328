"""`Candidate`: one trial structure, with its origin, prior and relaxation state."""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from ..crystal.composition import is_metallic
from ..crystal.similarity import StructureFingerprint
from ..crystal.symmetry.symbols import get_point_group_order
from ..errors import Failure
from ..generation.proposal_kind import ProposalKind
from ..relaxation.settings import RelaxationSettings
from ..relaxation.state import RelaxationState

# The fixed cost of a relaxation step, in symmetry-distinct atoms.
STEP_OVERHEAD_ATOMS = 0.5
# Below this predicted decrease, a candidate is close enough to its minimum to be compared with others.
NEARLY_CONVERGED_EV_PER_ATOM = 0.002
# The potentials cannot tell which of two orderings is lower within this difference.
ORDERING_TIE_EV_PER_ATOM = 0.005


class CandidateStatus(Enum):
    """The stage that a candidate has reached."""

    PENDING = auto()  # no energy yet
    RELAXING = auto()  # has an energy and needs more steps
    RELAXED = auto()  # converged, or reached max_steps
    FAILED = auto()
    MERGED = auto()  # removed from its pool as a duplicate


@dataclass(eq=False)
class Candidate:
    """A trial structure. Candidates compare and hash by identity.

    Attributes:
        initial_atoms: The structure before relaxation.
        settings: The settings with which the relaxation starts.
        symprec: The tolerance in Å at which the symmetry of `initial_atoms` is detected and imposed.
        prior: The probability before relaxation, summed over merged duplicates.
        origin: The `origin` of the source that proposed the candidate.
        count: The number of initial structures that relaxed to this one.
        previous_enthalpy_decrease: The decrease in eV/atom before the current relaxation state began.
        is_symmetrized: Whether a relaxation in higher symmetry has been tried.
        is_merged: Whether the pool has merged the candidate into a duplicate.
        unstable: The result of the stability test, or None if it has not run.
        distortion_of: The space-group symbol of the unstable parent that relaxed to this structure.
        probability: The reported probability, set together with the final rank.
        proposal: The `info["uflow_proposal"]` of the most probable initial structure that relaxed to this one.
    """

    initial_atoms: Atoms
    settings: RelaxationSettings
    symprec: float
    prior: float
    origin: str
    count: int = 1
    previous_enthalpy_decrease: float = 0.0
    is_symmetrized: bool = False
    is_merged: bool = False
    unstable: bool | None = None
    distortion_of: str | None = None
    probability: float | None = None
    proposal: str | None = None
    _relaxation: RelaxationState | None = field(default=None, init=False, repr=False)
    _fingerprint: StructureFingerprint | None = field(default=None, init=False, repr=False)

    def start_relaxation(self) -> RelaxationState:
        """Return the relaxation state, after creating it from `initial_atoms` if there is none.

        Creation is deferred because symmetry detection costs as much as a step, and most candidates take no step.
        """
        if self._relaxation is None:
            self._relaxation = RelaxationState.from_atoms(self.initial_atoms, self.settings, self.symprec)
        return self._relaxation

    def set_relaxation(self, state: RelaxationState) -> None:
        """Replace the relaxation state with `state`."""
        self._relaxation = state

    def continue_relaxation(self, state: RelaxationState) -> None:
        """Switch to `state`, which began at the current geometry, and carry over the step count and the decrease."""
        self.previous_enthalpy_decrease = self.enthalpy_decrease + self.enthalpy - state.enthalpy_history[0]
        state.previous_step_count = self.relaxation.total_step_count
        self._relaxation = state

    def derive_candidate(self, state: RelaxationState, origin: str, prior: float | None = None) -> Candidate:
        """Return a new candidate in `state`, with `count=0`. `prior` defaults to this candidate's."""
        derived = Candidate(
            self.initial_atoms,
            self.settings,
            self.symprec,
            self.prior if prior is None else prior,
            origin,
            count=0,
            previous_enthalpy_decrease=self.previous_enthalpy_decrease,
            proposal=self.proposal,
        )
        derived.set_relaxation(state)
        return derived

    def is_tied_ordering_with(self, other: Candidate) -> bool:
        """Return whether both are evaluated orderings, with enthalpies within `ORDERING_TIE_EV_PER_ATOM`."""
        is_tie = self.is_evaluated and abs(self.enthalpy - other.enthalpy) < ORDERING_TIE_EV_PER_ATOM
        return is_tie and self.proposal == other.proposal == ProposalKind.ORDERING

    @property
    def relaxation(self) -> RelaxationState:
        """The relaxation state. Raises `RuntimeError` if the relaxation has not been started."""
        if self._relaxation is None:
            raise RuntimeError("the candidate has no relaxation state; call start_relaxation() first")
        return self._relaxation

    @property
    def status(self) -> CandidateStatus:
        """The status. It is derived from the relaxation state, so the two cannot disagree."""
        if self.is_merged:
            return CandidateStatus.MERGED
        if self.failure is not None:
            return CandidateStatus.FAILED
        if not self.is_evaluated:
            return CandidateStatus.PENDING
        return CandidateStatus.RELAXED if self.is_finished else CandidateStatus.RELAXING

    @property
    def failure(self) -> Failure | None:
        """The reason why the relaxation failed, if it did."""
        return None if self._relaxation is None else self._relaxation.failure

    @property
    def is_started(self) -> bool:
        """Whether there is a relaxation state."""
        return self._relaxation is not None

    @property
    def is_evaluated(self) -> bool:
        """Whether the relaxation has an energy and has not failed."""
        return self._relaxation is not None and self._relaxation.has_energy

    @property
    def is_finished(self) -> bool:
        """Whether the relaxation has converged, failed or reached `max_steps`."""
        return self._relaxation is not None and self._relaxation.is_finished

    @property
    def is_nearly_converged(self) -> bool:
        """Whether there is an energy, and its predicted decrease is below `NEARLY_CONVERGED_EV_PER_ATOM`."""
        return self.is_evaluated and self.relaxation.predicted_decrease < NEARLY_CONVERGED_EV_PER_ATOM

    @property
    def atom_count(self) -> int:
        """The number of atoms in the relaxed cell, or in `initial_atoms` before the start."""
        return len(self.initial_atoms if self._relaxation is None else self._relaxation.atoms)

    @property
    def operation_count(self) -> int:
        """The number of symmetry operations. Before the start, it is that of the generated space group."""
        if self._relaxation is None:
            return get_point_group_order(self.initial_atoms.info.get(info_keys.UFLOW_SPACEGROUP, 1))
        return len(self._relaxation.symmetry)

    @property
    def step_cost(self) -> float:
        """The relative cost of one relaxation step, in symmetry-distinct atoms."""
        return STEP_OVERHEAD_ATOMS + self.atom_count / self.operation_count

    @property
    def enthalpy(self) -> float:
        """The current enthalpy in eV/atom, or infinity if the candidate is not evaluated."""
        return self.relaxation.enthalpy if self.is_evaluated else np.inf

    @property
    def enthalpy_decrease(self) -> float:
        """The decrease in eV/atom since the first evaluation of `initial_atoms`."""
        if not self.is_evaluated:
            return 0.0
        return self.previous_enthalpy_decrease + self.relaxation.enthalpy_history[0] - self.enthalpy

    @property
    def fingerprint(self) -> StructureFingerprint:
        """The fingerprint of the current geometry, cached until the enthalpy changes."""
        state = self.relaxation
        if self._fingerprint is None or self._fingerprint.enthalpy != state.enthalpy:
            self._fingerprint = StructureFingerprint(state.atoms.copy(), state.enthalpy)
        return self._fingerprint

    @cached_property
    def is_metallic(self) -> bool:
        """Whether all elements are metals or metalloids."""
        return is_metallic(self.initial_atoms)
