"""Score candidates by their agreement with a pattern, their prior, their complexity and their enthalpy."""

import math
from dataclasses import dataclass

import numpy as np

from .. import info_keys
from ..search.candidate import Candidate
from ..search.pool import CandidatePool
from ..search.probability import compute_log_prior
from ..search.scoring import Scorer
from .lattice_search import CellUncertainty, LatticeMatch, LatticeSearch
from .peaks import ProcessedPattern
from .profile import REFINEMENT, Refinement, compute_rwp, refine_profile
from .reflections import Reflections
from .scattering import Occupancies


@dataclass(frozen=True)
class PatternScoreConfig:
    """The weights of the log posterior. Each floor is the part of a residual that the pattern's own errors cause."""

    log_residual_weight: float = 12.0
    log_prior_weight: float = 0.45
    enthalpy_weight_atoms_per_ev: float = 30.0
    parameter_weight: float = 0.5  # for each free parameter
    log_atom_count_weight: float = 1.1  # a superstructure needs support from the data
    strain_cost_weight: float = 0.5
    match_residual_floor: float = 0.03
    refinement_residual_floor: float = 0.015


PATTERN_SCORE = PatternScoreConfig()


def compute_log_likelihood(similarity: float, residual_floor: float) -> float:
    """Convert `similarity`, a cosine or a fit from 0 to 1, to its term of the log posterior."""
    return -PATTERN_SCORE.log_residual_weight * math.log(1 - similarity + residual_floor)


def describe_fit(pattern: ProcessedPattern, refinement: Refinement) -> dict[str, float]:
    """Return the `info` entries for the `refinement` of a structure against `pattern`."""
    return {
        info_keys.FIT: refinement.fit,
        info_keys.RWP: compute_rwp(pattern, refinement),
        info_keys.WAVELENGTH: pattern.radiation.wavelengths[0],
        info_keys.ZERO_SHIFT: refinement.zero_shift,
    }


def _compute_structure_score(candidate: Candidate) -> float:
    """Return the terms of the log posterior that depend on neither the pattern nor the potential."""
    config, state = PATTERN_SCORE, candidate.relaxation
    parameter_count = len(state.symmetry.compute_free_strains(state.atoms.cell.array)) + math.log(candidate.step_cost)
    complexity = config.parameter_weight * parameter_count + config.log_atom_count_weight * math.log(len(state.atoms))
    return config.log_prior_weight * compute_log_prior(candidate.prior) - complexity


class PatternScorer(Scorer):
    """Compares candidates with `pattern` in two stages: a fast lattice match, and a profile refinement.

    Attributes:
        occupancies: The contents of the sites that each element stands for, if the candidates are a parent's.
        matches: The lattice match of each candidate.
        match_scores: The log posterior of each candidate at the time of its match, without the enthalpy.
        refinements: The profile refinement of each candidate that has one.
    """

    order = "fit"

    def __init__(
        self, pattern: ProcessedPattern, uncertainty: CellUncertainty, seed: int, occupancies: Occupancies | None = None
    ) -> None:
        self.occupancies = occupancies
        self.pattern, self.lattice_search = pattern, LatticeSearch(pattern, uncertainty, seed)
        self.matches: dict[Candidate, LatticeMatch] = {}
        self.match_scores: dict[Candidate, float] = {}
        self.refinements: dict[Candidate, Refinement] = {}

    def _compute_reflections(self, candidate: Candidate, max_q: float) -> Reflections:
        state = candidate.relaxation
        return Reflections.from_atoms(state.atoms, state.symmetry, self.pattern.radiation, max_q, self.occupancies)

    def match_candidate(self, candidate: Candidate) -> np.ndarray:
        """Record the lattice match of `candidate`, and return the (3, 3) deformation of its cell to the matched one."""
        config, reflections = PATTERN_SCORE, self._compute_reflections(candidate, self.lattice_search.max_q)
        match = self.matches[candidate] = self.lattice_search.match_reflections(reflections)
        score = _compute_structure_score(candidate) + compute_log_likelihood(match.cosine, config.match_residual_floor)
        self.match_scores[candidate] = score - config.strain_cost_weight * match.strain_cost
        return reflections.compute_deformation(match.strains)

    def refine_candidate(self, candidate: Candidate, zero_shift: float) -> None:
        """Record the profile refinement of `candidate`, which starts at `zero_shift` degrees."""
        reflections = self._compute_reflections(candidate, REFINEMENT.q_margin_factor * self.pattern.max_q)
        self.refinements[candidate] = refine_profile(self.pattern, reflections, zero_shift)

    def compute_score(
        self, candidate: Candidate, excess_enthalpy: float, refinement: Refinement | None = None
    ) -> float:
        """Return the log posterior of `candidate` at `excess_enthalpy` eV/atom, with its own or this `refinement`."""
        config, fit = PATTERN_SCORE, (refinement or self.refinements[candidate]).fit
        log_likelihood = compute_log_likelihood(fit, config.refinement_residual_floor)
        enthalpy_cost = config.enthalpy_weight_atoms_per_ev * excess_enthalpy
        return _compute_structure_score(candidate) + log_likelihood - enthalpy_cost

    def rank_matched(self, pool: CandidatePool) -> list[Candidate]:
        """Return the matched candidates of `pool`, including those that failed later, by descending match score."""
        matched = [candidate for candidate in pool.candidates if candidate in self.match_scores]
        return sorted(matched, key=lambda candidate: -self.match_scores[candidate])

    def rank_refined(self, pool: CandidatePool) -> list[Candidate]:
        """Return the refined candidates of `pool` that have not failed, by descending score."""
        return pool.sort_by_score([candidate for candidate in pool.evaluated if candidate in self.refinements])
