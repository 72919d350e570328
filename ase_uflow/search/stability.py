"""The `StabilityTest` protocol, and the source that proposes the distortions of unstable candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ..crystal.symmetry.detection import to_spglib_cell
from ..crystal.symmetry.operations import SymmetryOperations
from ..crystal.symmetry.tolerances import REPORTED_SYMPREC
from ..generation.cell_constraint import CELL_TOLERANCES
from ..relaxation.state import RelaxationState
from .candidate import Candidate
from .pool import CandidatePool
from .sources import CandidateSource


@dataclass(frozen=True)
class DistortionConfig:
    """The thresholds of `DistortionSource`. The best candidate is tested regardless of them.

    Attributes:
        min_probability_per_atom: Times the atom count, the probability from which a candidate is tested.
        max_excess_ev_per_atom: The enthalpy above the lowest up to which a candidate without a probability is tested.
        prior_fraction: The prior of a distortion, as a fraction of its parent's.
    """

    min_probability_per_atom: float = 0.01
    max_excess_ev_per_atom: float = 0.05
    prior_fraction: float = 0.05


DISTORTION = DistortionConfig()


class StabilityResult(NamedTuple):
    """The result of a stability test for one structure.

    Attributes:
        is_unstable: Whether the structure is a saddle point.
        distortions: Evaluated states of lower symmetry that it relaxes to. They need not be converged.
    """

    is_unstable: bool
    distortions: Sequence[RelaxationState] = ()


class StabilityTest(Protocol):
    """Decides whether structures that were relaxed under symmetry are minima without it."""

    def assess_states(self, states: Sequence[RelaxationState]) -> list[StabilityResult]:
        """Return one result for each of the relaxed `states`, which are not changed."""
        ...


def compute_prior_fraction(parent: RelaxationState, distortion: RelaxationState) -> float:
    """Return the prior of `distortion` as a fraction of the prior of `parent`.

    In a fixed cell, each further strain that the lower symmetry allows would have to be zero by coincidence.
    """
    if not distortion.settings.fixed_cell:
        return DISTORTION.prior_fraction
    symmetry = SymmetryOperations.from_cell(to_spglib_cell(distortion.atoms), REPORTED_SYMPREC)
    strain_count = len(symmetry.compute_free_strains(distortion.atoms.cell.array))
    parent_strain_count = len(parent.symmetry.compute_free_strains(parent.atoms.cell.array))
    coincidence_count = max(strain_count - parent_strain_count, 0)
    return DISTORTION.prior_fraction * CELL_TOLERANCES.coincidence_probability**coincidence_count


class DistortionSource(CandidateSource):
    """Runs `test` once on each likely candidate among the best `top_count`, and proposes the distortions.

    It records the result in the tested candidate's `unstable`. Distortions count as stable and are not tested.
    """

    origin = "distortion"

    def __init__(self, test: StabilityTest, top_count: int) -> None:
        self._test = test
        self._top_count = top_count

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        if not (parents := self._select_parents(pool)):
            return None
        results = self._test.assess_states([parent.relaxation for parent in parents])
        distortions = []
        for parent, result in zip(parents, results, strict=True):
            parent.unstable = result.is_unstable
            distortions += [self._create_distortion(parent, state) for state in result.distortions]
        return distortions

    def _select_parents(self, pool: CandidatePool) -> list[Candidate]:
        """Return the untested top candidates that meet the thresholds in `DISTORTION`."""
        top = pool.get_top(self._top_count).candidates
        if not top or not all(candidate.is_finished for candidate in top):  # another source has just added to it
            return []
        probabilities, lowest_enthalpy = pool.compute_probabilities(), pool.lowest.enthalpy

        def is_likely(candidate: Candidate) -> bool:
            if candidate in probabilities:
                return probabilities[candidate] >= DISTORTION.min_probability_per_atom * candidate.atom_count
            return candidate.enthalpy - lowest_enthalpy < DISTORTION.max_excess_ev_per_atom

        return [candidate for candidate in [top[0], *filter(is_likely, top[1:])] if candidate.unstable is None]

    def _create_distortion(self, parent: Candidate, state: RelaxationState) -> Candidate:
        prior = compute_prior_fraction(parent.relaxation, state) * parent.prior
        distortion = parent.derive_candidate(parent.relaxation, self.origin, prior)
        distortion.continue_relaxation(state)
        distortion.unstable = False
        distortion.distortion_of = parent.fingerprint.spacegroup[1]
        return distortion
