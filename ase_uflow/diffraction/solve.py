"""`solve`: determine a crystal structure from its formula and its powder pattern."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain, islice
from typing import Unpack

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from .._utils.threads import limit_to_one_thread
from .._utils.validation import validate_boolean
from ..crystal.composition import Composition, FormulaLike
from ..disorder.parents import Parent
from ..errors import Failure, FailureKind
from ..generation.generator import UFlowGenerator
from ..generation.request import GenerationRequest
from ..potentials.fingerprint import compute_fingerprint_info
from ..prediction.arguments import resolve_arguments
from ..prediction.formulas import format_sharing_hint, record_input_formula
from ..prediction.options import Options
from ..prediction.pipeline import create_context
from ..prediction.ranking import RejectedStructure
from ..prediction.results import build_result, validate_survivors, write_rank_info
from ..search.candidate import Candidate
from ..search.context import RelaxationContext
from ..search.sources import GeneratorSource
from .acceptance import ACCEPTANCE
from .candidate_sources import FittedPositionSource, IndexedCellSource, RelaxedCellSource, SubgroupSource
from .composition_check import CompositionCheck
from .disordered import solve_disordered
from .impurities import ImpuritySearch
from .lattice_search import LATTICE_SEARCH
from .loop import SolveLoop
from .mixture import Mixture, describe_phase
from .options import DEFAULT_SOLVE_CANDIDATE_COUNT, SolveOptions, reject_element_list
from .peaks import ProcessedPattern
from .phase_matching import compute_residual_pattern
from .readers import PatternLike, read_pattern
from .scattering import Occupancies
from .scoring import PatternScorer, describe_fit
from .solution import Solution
from .stopping import SolveSchedule

FIRST_BATCH_SIZE = 40
LATER_BATCH_SIZE = 120


@dataclass(frozen=True)
class _SolveTask:
    """The validated arguments of `solve`, besides the pattern."""

    request: GenerationRequest
    options: Options
    generator: UFlowGenerator
    context: RelaxationContext
    is_wavelength_assumed: bool
    occupancies: Occupancies | None = None  # if `request` is for a parent of a disordered formula


def _generate_batches(
    composition: Composition, options: Options, generator: UFlowGenerator
) -> Iterator[Sequence[Atoms]]:
    """Yield `options.n` structures in total. The first batch, which usually suffices, has its own narrower search."""

    def generate_structures(count: int) -> Iterator[Atoms]:
        return generator.generate(composition.counts, n=count, rng=options.rng, **options.constraints)

    yield list(generate_structures(min(FIRST_BATCH_SIZE, options.n)))
    if options.n > FIRST_BATCH_SIZE:
        yield from batched(
            islice(generate_structures(options.n), FIRST_BATCH_SIZE, None), LATER_BATCH_SIZE, strict=False
        )


def _create_schedule(
    pattern: ProcessedPattern, task: _SolveTask, first_structures: Sequence[Atoms] = ()
) -> SolveSchedule:
    """Choose the candidate sources. `first_structures` join the generator's first batch."""
    request, options, generator, context = task.request, task.options, task.generator, task.context
    has_input_cell = options.cell is not None
    uncertainty = LATTICE_SEARCH.input_cell_uncertainty if has_input_cell else LATTICE_SEARCH.generated_cell_uncertainty
    scorer, batches = (
        PatternScorer(pattern, uncertainty, context.seed, task.occupancies),
        _generate_batches(request.composition, options, generator),
    )

    def generate_references(count: int) -> Iterator[Atoms]:
        return generator.generate(request.composition.reduced.counts, n=count, rng=context.seed)

    is_constrained = context.keep_cell or context.keep_symmetry or request.composition.formula_units > 1
    rng = np.random.default_rng(context.seed)
    return SolveSchedule(
        SolveLoop(scorer, context),
        GeneratorSource(chain([[*next(batches), *first_structures]], batches), context),
        RelaxedCellSource(scorer, context, generate_references, is_constrained),
        fallback_sources=[
            FittedPositionSource(scorer, context, rng),
            IndexedCellSource(scorer, context, rng, request, generator),
        ],
        distortion_source=None if context.keep_symmetry else SubgroupSource(scorer, context),
    )


def _evaluate_criteria(
    selected: Sequence[Candidate], schedule: SolveSchedule, generator: UFlowGenerator
) -> dict[Candidate, list[str]]:
    """Return the reasons why each of `selected` is not solved. The best acceptable one is used to test the formula."""
    scorer, context = schedule.loop.scorer, schedule.loop.context
    reasons = {candidate: schedule.find_failed_criteria(candidate, ACCEPTANCE.solved_fit) for candidate in selected}
    if acceptable := [candidate for candidate in selected if not reasons[candidate]]:
        best, lowest_enthalpy = acceptable[0], schedule.relaxed_cell_source.lowest_enthalpy
        fit = scorer.refinements[best].fit
        check = CompositionCheck(scorer.pattern, best, fit, lowest_enthalpy, generator, context)
        reasons |= dict.fromkeys(acceptable, check.find_failed_criteria())
    return reasons


def _build_structures(
    unsolved_reasons: Mapping[Candidate, list[str]], loop: SolveLoop, formula_atom_count: int
) -> list[Atoms]:
    """Return the structure of each key of `unsolved_reasons`, with its rank and refinement results in `info`."""
    scorer, context, selected = loop.scorer, loop.context, list(unsolved_reasons)
    structures = [build_result(candidate, context, formula_atom_count) for candidate in selected]
    fingerprints = compute_fingerprint_info(context.potential, structures)
    for rank, (candidate, atoms, fingerprint) in enumerate(zip(selected, structures, fingerprints, strict=True), 1):
        fit_info = describe_fit(scorer.pattern, scorer.refinements[candidate])
        fit_info[info_keys.SOLVED] = not unsolved_reasons[candidate]
        write_rank_info(atoms, rank, scorer.order, fit_info | fingerprint)
    return structures


def _get_rejection_reason(candidate: Candidate, scorer: PatternScorer, top: int) -> Failure:
    if candidate.failure is not None:
        return candidate.failure
    if candidate in scorer.refinements:
        return Failure(FailureKind.OUTSIDE_TOP, f"its fit is {scorer.refinements[candidate].fit:.3f}", top)
    cosine = scorer.matches[candidate].cosine
    return Failure(FailureKind.NOT_PURSUED, f"its cosine similarity to the pattern is only {cosine:.2f}")


def _build_solution(schedule: SolveSchedule, task: _SolveTask) -> Solution:
    """Converge and test the best candidates of the finished `schedule`."""
    loop, scorer, top = schedule.loop, schedule.loop.scorer, task.options.top
    selected = loop.converge_top_candidates(top)
    unsolved_reasons = _evaluate_criteria(selected, schedule, task.generator)
    unselected = [candidate for candidate in scorer.rank_matched(loop.pool) if candidate not in selected]
    validate_survivors([*selected, *(candidate for candidate in unselected if candidate.failure is not None)])
    rejected = [
        RejectedStructure(candidate.relaxation.build_supercell(), _get_rejection_reason(candidate, scorer, top))
        for candidate in unselected
    ]
    return Solution(
        _build_structures(unsolved_reasons, loop, task.request.composition.atom_count),
        rejected,
        task.context.potential.name,
        task.options.pressure_gpa,
        pattern=scorer.pattern,
        refinement=scorer.refinements[selected[0]],
        unsolved_reasons=unsolved_reasons[selected[0]],
        is_wavelength_assumed=task.is_wavelength_assumed,
    )


def _solve_main_phase(mixture: Mixture, best: Candidate, task: _SolveTask) -> Solution:
    """Solve the pattern that remains of `mixture` without its impurities. `best` is tried again."""
    model = mixture.model
    pattern = compute_residual_pattern(model.remove_component(model.components[0]))
    schedule = replace(_create_schedule(pattern, task, [best.relaxation.build_supercell()]), fallback_sources=())
    schedule.run_search()
    solution = replace(_build_solution(schedule, task), mixture=mixture)
    solution[0].info[info_keys.WEIGHT_FRACTION] = mixture.phases[0].info[info_keys.WEIGHT_FRACTION]
    return solution


def _solve_with_impurities(schedule: SolveSchedule, task: _SolveTask) -> Solution:
    """Run `schedule`. If peaks are left over, prefer a solution as the main phase of a mixture."""
    composition, solutions, hints = task.request.composition.reduced, list[Solution](), list[str]()
    search = ImpuritySearch(composition, schedule.loop.scorer, task.generator, task.context)

    def explain_as_mixture(best: Candidate) -> bool:
        if (model := search.find_mixture(best)) is not None:
            mixture = Mixture.from_model(model, is_wavelength_assumed=task.is_wavelength_assumed)
            if model.components[0].phase.composition != composition:
                names = "; ".join(map(describe_phase, mixture.phases))
                hints[:] = [f"Other phases explain the pattern: {names}"] * mixture.complete
            elif len(mixture.phases) > 1 and (solution := _solve_main_phase(mixture, best, task)).solved:
                solutions.append(solution)
        return bool(solutions)

    schedule.run_search(explain_as_mixture)
    if solutions:
        return solutions[0]
    solution = _build_solution(schedule, task)
    return solution if solution.solved else replace(solution, unsolved_reasons=solution.unsolved_reasons + hints)


def solve(
    formula: FormulaLike,
    pattern: PatternLike,
    *,
    wavelength: float | str | None = None,
    n: int = DEFAULT_SOLVE_CANDIDATE_COUNT,
    impurities: bool = True,
    generator: UFlowGenerator | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = False,
    **options: Unpack[SolveOptions],
) -> Solution:
    """Find the structure that explains an X-ray powder pattern. The unit cell need not be known.

    Args:
        formula: As for `predict`. The intensities of a disordered formula are computed with its occupancies.
        pattern: The path of a text file, a Bruker, PANalytical, Rigaku or GSAS file or a powder CIF; or the
            arrays `(two_theta, counts)`, with 2θ in degrees.
        wavelength: In Å, or an anode such as "CuKa" or "Mo Ka1". By default the file's, or else Cu Kα.
        n: The maximum number of candidates generated from the formula. The search stops when one fits well. If none
            does, the pattern is indexed and subgroups of the best candidate are tried.
        impurities: Whether to search for impurities of the formula's elements and oxygen, if peaks are left over.
            The search is skipped for a disordered formula.
        generator, workers, device, progress: As for `predict`.
        **options: As for `predict`, except `order`, `ranker` and `relax_all`.

    Returns:
        A `Ranking` with the additional attributes `solved`, `unsolved_reasons`, `impurities` and `unexplained`. Each
        structure has its cell refined against the pattern and its atoms relaxed in that cell, with `info["fit"]` from
        0 to 1, `info["rwp"]` and `info["solved"]`.

    Example:
        >>> best = solve("TiO2", "scan.xy", wavelength="CuKa")
        >>> best.solved, best[0].info["spacegroup_symbol"]
        (True, 'P4_2/mnm')
    """
    reject_element_list(formula)
    validate_boolean("impurities", impurities)
    measured = read_pattern(pattern, wavelength)
    processed = ProcessedPattern.from_pattern(measured)
    settings, generator = resolve_arguments(formula, options, SolveOptions, generator, workers, device, n=n)
    nominal = settings.validate_formula(formula, generator.metadata)
    settings.validate_max_atoms_usage(nominal)
    context = create_context(settings, workers=workers, device=device, progress=progress)
    is_assumed = measured.is_wavelength_assumed

    def create_parent_schedule(parent: Parent, z: list[int] | None) -> SolveSchedule:
        parent_options = replace(settings, z=z)
        request = parent_options.create_request(parent.composition, generator.metadata)
        task = _SolveTask(request, parent_options, generator, context, is_assumed, parent.occupancies)
        return _create_schedule(processed, task)

    with limit_to_one_thread():
        if request := settings.create_disorder_request(nominal):
            return solve_disordered(
                request, generator, create_parent_schedule, settings.top, is_wavelength_assumed=is_assumed
            )
        task = _SolveTask(
            settings.create_request(formula, generator.metadata), settings, generator, context, is_assumed
        )
        schedule = _create_schedule(processed, task)
        if impurities:
            solution = _solve_with_impurities(schedule, task)
        else:
            schedule.run_search()
            solution = _build_solution(schedule, task)
    record_input_formula(solution, nominal)
    return replace(solution, hints=format_sharing_hint(nominal, generator))
