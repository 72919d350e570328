"""Name the phases that cause the peaks which the best structure of `solve` leaves unexplained."""

from dataclasses import dataclass, field

from ase.data import atomic_numbers

from ..crystal.composition import Composition
from ..generation.generator import UFlowGenerator
from ..search.candidate import Candidate
from ..search.context import RelaxationContext
from .acceptance import ACCEPTANCE, has_enough_bragg_peaks
from .identify_request import MAX_ELEMENTS
from .mixture_profile import MixtureModel
from .mixture_search import MixtureSearch
from .options import MAX_PHASES
from .phase_library import PhaseLibrary
from .profile import find_unexplained_peaks
from .scoring import PatternScorer
from .trial_phase import TrialPhase

MIN_UNEXPLAINED_PEAKS = 2  # one peak cannot identify a phase
MAIN_PHASE_LOG_PRIOR = 0.0


@dataclass
class ImpuritySearch:
    """Searches for a mixture of the elements of the reduced `composition` and oxygen."""

    composition: Composition
    scorer: PatternScorer
    generator: UFlowGenerator
    context: RelaxationContext
    _search: MixtureSearch | None = field(default=None, init=False)
    _attempted: set[Candidate] = field(default_factory=set, init=False)

    def _is_required(self, best: Candidate) -> bool:
        pattern, refinement = self.scorer.pattern, self.scorer.refinements[best]
        return (
            best not in self._attempted
            and (self._search is None or refinement.fit >= ACCEPTANCE.min_main_phase_fit)
            and len(self.composition.counts) < MAX_ELEMENTS
            and has_enough_bragg_peaks(pattern)
            and len(find_unexplained_peaks(pattern, refinement)) >= MIN_UNEXPLAINED_PEAKS
        )

    def find_mixture(self, best: Candidate) -> MixtureModel | None:
        """Return a mixture that fits the pattern, or None if there is none or the refined `best` needs none."""
        if not self._is_required(best):
            return None
        self._attempted.add(best)
        pattern = self.scorer.pattern
        if self._search is None:
            numbers = {*self.composition.counts, *{atomic_numbers["O"]} & self.generator.metadata.elements}
            library = PhaseLibrary(numbers, pattern, self.generator, self.context.seed)
            library.add_expected([self.composition], [], MAIN_PHASE_LOG_PRIOR)
            self._search = MixtureSearch(library, self.context, MAX_PHASES, self.composition.counts)
        # The library's known types may lack a structure that the other sources of `solve` have found.
        atoms = best.relaxation.atoms
        self._search.library.phases.append(TrialPhase.from_atoms(atoms, MAIN_PHASE_LOG_PRIOR, pattern))
        mixture = self._search.find_mixture(extend_library=False)
        return mixture if mixture.fit >= ACCEPTANCE.solved_fit else None
