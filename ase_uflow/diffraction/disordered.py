"""`solve` for a disordered formula: one search for each probable parent, and a comparison of their average crystals."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from ..crystal.average import AverageCrystal
from ..crystal.symmetry.operations import SymmetryOperations
from ..crystal.symmetry.tolerances import EXACT_SYMPREC
from ..disorder.averaging import AverageFingerprint, build_average_crystal
from ..disorder.interstitials import add_parent_interstitials
from ..disorder.parent_scoring import ScoredParent
from ..disorder.parents import Parent
from ..disorder.request import DisorderRequest
from ..disorder.sampling import convert_z
from ..disorder.site_preferences import distribute_occupancies
from ..errors import ConstraintError, GenerationError, PredictionError
from ..generation.element_distances import compute_element_distances
from ..generation.generator import UFlowGenerator
from ..generation.parents import rank_parents
from ..potentials.fingerprint import compute_fingerprint_info
from ..prediction.disordered import build_evaluated_supercell
from ..prediction.parent_search import compute_energies
from ..prediction.results import write_rank_info
from ..relaxation.volume import estimate_bulk_modulus, estimate_volume_strain_energy
from ..search.candidate import Candidate
from .acceptance import ACCEPTANCE, find_failed_energy_criteria, find_failed_pattern_criteria
from .loop import SOLVE_LOOP
from .profile import REFINEMENT, Refinement, find_unexplained_peaks, refine_profile
from .reflections import Reflections
from .scoring import PATTERN_SCORE, describe_fit
from .solution import Solution
from .stopping import SolveSchedule

# Takes a parent and its `z`. Raises `ValueError` if the options exclude the parent.
type ScheduleFactory = Callable[[Parent, list[int] | None], SolveSchedule]


@dataclass(frozen=True)
class DisorderedSolveConfig:
    """The limits of the search, and the terms that the log posterior adds to those of `PatternScorer`.

    Attributes:
        max_parent_count: The number of probable parents that are searched, besides the ordered one.
        min_relative_probability: Of a parent that is searched, to the most probable one.
        max_ordered_atoms: The formula's own ordered structures are searched if it has at most this many atoms.
        max_converged_searches: The number of searches whose best candidates are compared as average crystals.
        orbit_cost: For each distinct occupancy, so that an ordering needs the support of the data.
        unexplained_peak_cost: For each observed peak that a crystal lacks. The fit hardly depends on weak peaks,
            which are the evidence for a superstructure.
        max_unexplained_peaks: Further peaks are attributed to an impurity.
    """

    max_parent_count: int = 6
    min_relative_probability: float = 0.005
    max_ordered_atoms: int = 40
    max_converged_searches: int = 3
    orbit_cost: float = 0.5
    unexplained_peak_cost: float = 2.0
    max_unexplained_peaks: int = 4


DISORDERED_SOLVE = DisorderedSolveConfig()


@dataclass(eq=False)
class _ParentSearch:
    """The `schedule` that searches the structures of one parent."""

    scored: ScoredParent
    schedule: SolveSchedule

    def compute_score(self, candidate: Candidate, refinement: Refinement) -> float:
        """Return the log posterior of `candidate` with this `refinement`, on a scale that all parents share."""
        config, scorer = DISORDERED_SOLVE, self.schedule.loop.scorer
        lowest_enthalpy = min(other.enthalpy for other in self.schedule.loop.pool.evaluated)
        score = scorer.compute_score(candidate, candidate.enthalpy - lowest_enthalpy, refinement)
        peak_count = min(len(find_unexplained_peaks(scorer.pattern, refinement)), config.max_unexplained_peaks)
        return (
            score
            + PATTERN_SCORE.log_prior_weight * self.scored.log_probability
            - config.unexplained_peak_cost * peak_count
        )

    @property
    def best_score(self) -> float:
        best = self.schedule.get_best_candidate()
        return -math.inf if best is None else self.compute_score(best, self.schedule.loop.scorer.refinements[best])

    def is_explained(self, min_fit: float, max_peak_count: float) -> bool:
        """Return whether the best candidate reaches `min_fit` and lacks at most `max_peak_count` observed peaks."""
        scorer = self.schedule.loop.scorer
        if (best := self.schedule.get_best_candidate()) is None:
            return False
        refinement = scorer.refinements[best]
        return refinement.fit >= min_fit and len(find_unexplained_peaks(scorer.pattern, refinement)) <= max_peak_count


@dataclass(eq=False)
class _AverageFit:
    """The `average` crystal from a `candidate` of `search`, with its own `refinement` and its log posterior."""

    search: _ParentSearch
    candidate: Candidate
    average: AverageCrystal
    refinement: Refinement
    score: float


def _select_parents(request: DisorderRequest, generator: UFlowGenerator) -> Iterator[tuple[ScoredParent, bool]]:
    """Yield the parents that are worth a search, most probable first, and whether each is the ordered one."""
    parents = rank_parents(request.nominal, generator.model)
    min_log_probability = parents[0].log_probability + math.log(DISORDERED_SOLVE.min_relative_probability)
    for scored in parents:
        parent = scored.parent
        is_ordered = parent.is_ordered and parent.composition.atom_count <= DISORDERED_SOLVE.max_ordered_atoms
        if (is_ordered or scored.log_probability > min_log_probability) and convert_z(parent, request.z_values) != []:
            yield scored, is_ordered


def _run_searches(
    request: DisorderRequest, generator: UFlowGenerator, create_schedule: ScheduleFactory
) -> list[_ParentSearch]:
    """Try the first batch of each parent until one explains every peak, and complete the best search if necessary."""
    searches, errors = [], []
    for scored, is_ordered in _select_parents(request, generator):
        if len(searches) >= DISORDERED_SOLVE.max_parent_count and not is_ordered:
            continue
        try:
            schedule = create_schedule(scored.parent, convert_z(scored.parent, request.z_values))
        except (ValueError, GenerationError) as error:
            errors.append(error)
            continue
        searches.append(search := _ParentSearch(scored, schedule))
        schedule.run_first_batch()
        if search.is_explained(ACCEPTANCE.excellent_fit, max_peak_count=0):
            break
    if not searches:
        raise errors[0] if errors else ConstraintError(f"z must give a whole number of sites; got {request.z_values}")
    best = max(searches, key=lambda search: search.best_score)
    if not best.is_explained(ACCEPTANCE.excellent_fit, max_peak_count=math.inf):
        best.schedule.run_search()
    return sorted(searches, key=lambda search: -search.best_score)


def _refine_average(search: _ParentSearch, candidate: Candidate, average: AverageCrystal) -> _AverageFit:
    """Refine the profile of `average`, and return it in the refined cell."""
    scorer = search.schedule.loop.scorer
    symmetry = SymmetryOperations.from_cell(average.spglib_cell, EXACT_SYMPREC)
    reflections = Reflections.from_average(
        average, symmetry, scorer.pattern.radiation, REFINEMENT.q_margin_factor * scorer.pattern.max_q
    )
    refinement = refine_profile(scorer.pattern, reflections, scorer.refinements[candidate].zero_shift)
    score = search.compute_score(candidate, refinement) - DISORDERED_SOLVE.orbit_cost * len(set(average.species_ids))
    average = replace(average, cell=average.cell @ refinement.deformation)
    return _AverageFit(search, candidate, average, refinement, score)


def _fit_averages(
    search: _ParentSearch, candidate: Candidate, request: DisorderRequest, distances: np.ndarray
) -> Iterator[_AverageFit]:
    """Yield the readings of `candidate`: as it is, with similar hosts merged, and with site preferences."""
    context, parent, atoms = search.schedule.loop.context, search.scored.parent, candidate.relaxation.atoms
    compute_site_energies = partial(compute_energies, context.relaxer)
    averages = [build_average_crystal(parent, atoms, request.nominal, None)]
    merged = build_average_crystal(parent, atoms, request.nominal, distances)
    if not context.keep_symmetry and len(set(merged.species_ids)) < len(set(averages[0].species_ids)):
        averages.append(merged)
    for average in averages:
        try:
            even = add_parent_interstitials(average, parent, compute_site_energies)
            request.find_site_counts(even)
        except ValueError:
            continue
        uneven = distribute_occupancies(even, compute_site_energies)
        yield _refine_average(search, candidate, even)
        if not np.allclose(uneven.occupancies, even.occupancies):
            # The energies predict the preference, so it is not a parameter that the data must support.
            fit = _refine_average(search, candidate, uneven)
            added_count = len(set(uneven.species_ids)) - len(set(even.species_ids))
            yield replace(fit, score=fit.score + DISORDERED_SOLVE.orbit_cost * (added_count + 1))


def _select_distinct(fits: Sequence[_AverageFit], count: int) -> list[_AverageFit]:
    distinct: dict[AverageFingerprint, _AverageFit] = {}
    min_score = max(fit.score for fit in fits) - SOLVE_LOOP.result_window
    for fit in sorted(fits, key=lambda fit: -fit.score):
        fingerprint = AverageFingerprint(fit.average)
        if fit.score > min_score and not any(map(fingerprint.is_duplicate_of, distinct)):
            distinct[fingerprint] = fit
    return list(distinct.values())[:count]


def _build_structure(fit: _AverageFit, request: DisorderRequest) -> tuple[Atoms, list[str]]:
    """Return the supercell of `fit` in the measured cell, and the reasons why it is not solved.

    The parent has another volume than the crystal, so the strain is that of the supercell.
    """
    schedule, state = fit.search.schedule, fit.candidate.relaxation
    context, pattern = schedule.loop.context, schedule.loop.scorer.pattern
    atoms = build_evaluated_supercell(fit.average, request.find_site_counts(fit.average)[0], request, context, None)
    parent_info = {info_keys.PARENT_FORMULA: fit.search.scored.parent.format_formula(request.nominal)}
    atoms.info = fit.candidate.initial_atoms.info | parent_info | atoms.info
    if info_keys.FAILURE in atoms.info:
        return atoms, [atoms.info[info_keys.FAILURE]]
    symmetry = SymmetryOperations.from_cell(fit.average.spglib_cell, EXACT_SYMPREC)
    parameter_count = len(symmetry.compute_free_strains(fit.average.cell))
    reasons = find_failed_pattern_criteria(pattern, fit.refinement, parameter_count, ACCEPTANCE.solved_fit)
    if not reasons:
        excess = state.enthalpy - state.estimate_strain_energy() - schedule.relaxed_cell_source.lowest_enthalpy
        strain_energy = estimate_volume_strain_energy(
            atoms, context.settings.pressure_gpa, estimate_bulk_modulus(state, context.relaxer)
        )
        reasons = find_failed_energy_criteria(fit.refinement.fit, excess, strain_energy)
    atoms.info |= {info_keys.SOLVED: not reasons} | describe_fit(pattern, fit.refinement)
    return atoms, reasons


def solve_disordered(
    request: DisorderRequest,
    generator: UFlowGenerator,
    create_schedule: ScheduleFactory,
    top: int,
    *,
    is_wavelength_assumed: bool,
) -> Solution:
    """Return supercells of the `top` average crystals that best explain the pattern of `create_schedule`."""
    searches, distances = _run_searches(request, generator, create_schedule), compute_element_distances(generator.model)
    min_score = searches[0].best_score - SOLVE_LOOP.result_window
    fits = [
        fit
        for search in searches[: DISORDERED_SOLVE.max_converged_searches]
        if search.best_score >= min_score
        for candidate in search.schedule.loop.converge_top_candidates(top)
        for fit in _fit_averages(search, candidate, request, distances)
    ]
    results = [(fit, *_build_structure(fit, request)) for fit in _select_distinct(fits, top)] if fits else []
    if not (results := [result for result in results if info_keys.FAILURE not in result[1].info]):
        raise PredictionError(
            f"no candidate of {request.nominal} survived relaxation and has a supercell within the size limit"
        )
    (best, _, reasons), structures = results[0], [atoms for _, atoms, _ in results]
    context, scorer = best.search.schedule.loop.context, best.search.schedule.loop.scorer
    (potential_info,) = compute_fingerprint_info(context.potential, structures[:1])
    for rank, atoms in enumerate(structures, start=1):
        write_rank_info(atoms, rank, scorer.order, potential_info)
    return Solution(
        structures,
        [],
        context.potential.name,
        context.settings.pressure_gpa,
        pattern=scorer.pattern,
        refinement=best.refinement,
        unsolved_reasons=reasons,
        is_wavelength_assumed=is_wavelength_assumed,
    )
