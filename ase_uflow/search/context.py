"""`RelaxationContext`: the potentials, settings and workers that all relaxations of one task share."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field

from ase.atoms import Atoms

from .. import info_keys
from .._utils.progress import track_progress
from ..crystal.symmetry.tolerances import CANDIDATE_SYMPREC, EXACT_SYMPREC
from ..potentials.base import Potential
from ..relaxation.batch import run_steps
from ..relaxation.settings import RelaxationSettings
from ..relaxation.state import RelaxationState
from .candidate import Candidate

# The prior of a structure whose `info` holds none.
DEFAULT_PRIOR = 0.01


@dataclass(eq=False)
class RelaxationContext:
    """Creates candidates and runs their relaxation steps.

    Attributes:
        relaxer: The potential that relaxes the candidates.
        settings: The relaxation settings of new candidates.
        ranker: A different potential that gives the final energies, or None.
        keep_cell: Whether a cell or cell size was requested. Results and stability tests then use that cell.
        keep_symmetry: Whether a space group was requested. The symmetry is then never lowered.
        seed: The seed of all random perturbations.
        workers: The number of processes, or None to start one per core once that is faster.
        progress: Whether to show a progress bar for each round of steps.
    """

    relaxer: Potential
    settings: RelaxationSettings = field(default_factory=RelaxationSettings)
    _: KW_ONLY
    ranker: Potential | None = None
    keep_cell: bool = False
    keep_symmetry: bool = False
    seed: int = 0
    workers: int | None = 1
    progress: bool = False
    _round_count: int = field(default=0, init=False, repr=False)

    @property
    def potential(self) -> Potential:
        """The potential whose energies the results carry."""
        return self.relaxer if self.ranker is None else self.ranker

    def create_candidates(self, structures: Iterable[Atoms], origin: str, count: int = 1) -> list[Candidate]:
        """Return a pending candidate for each of `structures`, with the prior from its `info`."""
        symprec = EXACT_SYMPREC if self.keep_symmetry else CANDIDATE_SYMPREC
        return [
            Candidate(
                atoms,
                self.settings,
                symprec,
                atoms.info.get(info_keys.UFLOW_PRIOR, DEFAULT_PRIOR),
                origin,
                count,
                proposal=atoms.info.get(info_keys.UFLOW_PROPOSAL),
            )
            for atoms in structures
        ]

    def run_steps(self, states: Sequence[RelaxationState], step_count: int | None = None) -> list[RelaxationState]:
        """Evaluate each of `states` up to `step_count` more times, or until it finishes if `step_count` is None.

        Callers must use the returned states, because workers return copies.
        """
        if not states:
            return []
        if step_count is None:
            step_count = self.settings.max_steps + 1  # the first evaluation is not a step
        self._round_count += 1
        with track_progress(f"Relaxing, round {self._round_count}", len(states), self.progress) as on_progress:
            return run_steps(states, self.relaxer, step_count, self.workers, on_progress)

    def relax_candidates(self, candidates: Sequence[Candidate], step_count: int | None = None) -> None:
        """Call `run_steps` on `candidates`, starting those that are not started, and store the new states."""
        states = self.run_steps([candidate.start_relaxation() for candidate in candidates], step_count)
        for candidate, state in zip(candidates, states, strict=True):
            candidate.set_relaxation(state)
