"""Assembles the sources, the scorer and the search loop of a prediction, and builds its `Ranking`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from ase.atoms import Atoms

from .. import info_keys
from .._utils.threads import limit_to_one_thread
from ..calculators import resolve_potential
from ..crystal.composition import Composition
from ..errors import Failure, FailureKind
from ..generation.element_references import build_reference_structures
from ..generation.generator import UFlowGenerator
from ..generation.known_types import detect_known_types
from ..generation.orderings import generate_orderings
from ..generation.request import resolve_seed
from ..generation.type_enumeration import generate_structure_types
from ..model.checkpoint.metadata import CheckpointMetadata
from ..potentials.fingerprint import compute_fingerprint_info
from ..search.candidate import Candidate
from ..search.context import RelaxationContext
from ..search.dense_types import DenseTypeSource
from ..search.loop import RANK_BLOCK_SIZE, SearchLoop
from ..search.pool import CandidatePool, TopCandidates
from ..search.probability import ProbabilityScorer
from ..search.rattle import RattleTest
from ..search.scoring import EnthalpyScorer
from ..search.sources import CandidateSource, GeneratorSource, StructureSource
from ..search.stability import DistortionSource
from .option_records import describe_potential
from .options import Options
from .oversampling import OVERSAMPLING, select_dense_structures
from .ranking import Ranking, RejectedStructure
from .results import build_result, mark_extrapolation, validate_survivors, write_rank_info

MAX_POLYTYPES = 3
CANDIDATES_PER_ORDERING = 4  # one ordering is added for each this many of `n`
# For each value of `Options.order`, creates the scorer from the checkpoint's ranking coefficients.
SCORER_FACTORIES = {
    ProbabilityScorer.order: ProbabilityScorer,
    EnthalpyScorer.order: lambda coefficients: EnthalpyScorer(),
}


def create_context(
    options: Options, *, workers: int | None = 1, device: str | None = None, progress: bool = False
) -> RelaxationContext:
    """Load the potentials of `options` on `device`. A ranker that is equivalent to the relaxer is dropped."""
    relaxer, *rankers = (resolve_potential(potential, device) for potential in options.potentials)
    return RelaxationContext(
        relaxer,
        options.relaxation_settings,
        ranker=next((ranker for ranker in rankers if not relaxer.is_equivalent(ranker)), None),
        keep_cell=options.keep_cell,
        keep_symmetry=options.spacegroup is not None,
        seed=resolve_seed(options.rng),
        workers=workers,
        progress=progress,
    )


def generate_structures(composition: Composition, options: Options, generator: UFlowGenerator) -> list[Atoms]:
    """Return up to `options.n` generated structures of `composition`."""
    is_oversampled = options.pressure_gpa >= OVERSAMPLING.min_pressure_gpa and options.cell is None
    count = options.n
    if is_oversampled:
        count = max(count, min(OVERSAMPLING.factor * count, OVERSAMPLING.max_count))
    with limit_to_one_thread():  # so that the rounding equals that in a worker process
        structures = list(generator.generate(composition.counts, n=count, rng=options.rng, **options.constraints))
    if not is_oversampled:
        return structures
    return select_dense_structures(structures, options.n, options.pressure_gpa, limit_cost=not options.keep_cell)


def create_sources(
    composition: Composition, options: Options, generator: UFlowGenerator, context: RelaxationContext
) -> list[CandidateSource]:
    """Return the sources: the generator, orderings, an element's reference states, and dense types under pressure."""
    request = options.create_request(composition, generator.metadata)
    sources: list[CandidateSource] = [GeneratorSource([generate_structures(composition, options, generator)], context)]
    with limit_to_one_thread():
        orderings = generate_orderings(request, generator)
    sources.append(StructureSource(orderings[: options.n // CANDIDATES_PER_ORDERING], context, origin="ordering"))
    if len(composition.counts) == 1 and not (options.keep_cell or options.spacegroup):
        (atomic_number,) = composition.counts
        sources.append(StructureSource(build_reference_structures(atomic_number), context, origin="reference"))
    return [*sources, DenseTypeSource(partial(generate_structure_types, generator, request), options.n, context)]


def is_calibrated(metadata: CheckpointMetadata, options: Options) -> bool:
    """Return whether the checkpoint's probabilities were fitted for the potentials and the pressure of `options`."""
    potentials = {describe_potential(potential) for potential in options.potentials}
    return potentials == {metadata.ranking_potential} and not options.pressure_gpa


def create_search(
    sources: Sequence[CandidateSource],
    options: Options,
    coefficients: Mapping[str, float],
    context: RelaxationContext,
    tested_count: int = RANK_BLOCK_SIZE,
) -> SearchLoop:
    """Return a search loop whose pool holds the first batch of each of `sources`.

    `coefficients` are the checkpoint's ranking coefficients. Unless a space group was requested, the distortions of
    the best `tested_count` candidates are a further source.
    """
    if not context.keep_symmetry:
        sources = [*sources, DistortionSource(RattleTest(context), tested_count)]
    pool = CandidatePool(SCORER_FACTORIES[str(options.order)](coefficients), max_polytypes=MAX_POLYTYPES)
    search = SearchLoop(pool, sources, context, relax_all=options.relax_all)
    search.poll_sources()
    return search


def run_search(
    sources: Sequence[CandidateSource], options: Options, coefficients: Mapping[str, float], context: RelaxationContext
) -> SearchLoop:
    """Return the loop of `create_search` after it has run, and before any rank is final."""
    search = create_search(sources, options, coefficients, context)
    search.run_search()
    return search


def _explain_rejection(
    candidate: Candidate, pool: CandidatePool, top: TopCandidates, lowest_enthalpy: float, top_count: int
) -> Failure:
    """Return the reason why `candidate` is not among the `top_count` results in `top`."""
    if candidate.failure is not None:
        return candidate.failure
    excess = f"{candidate.enthalpy - lowest_enthalpy:.3f} eV/atom above the lowest"
    if variant := top.excluded_variants.get(candidate):
        listed = f"the {variant.fingerprint.spacegroup[1]} structure, {excess}"
        if candidate.is_tied_ordering_with(variant):
            return Failure(FailureKind.OUTSIDE_TOP, f"an ordering that ties with {listed}", top_count)
        return Failure(FailureKind.POLYTYPE, f"polytype of {listed}", top_count)
    if candidate.is_finished:
        return Failure(FailureKind.OUTSIDE_TOP, excess, top_count)
    step_count = candidate.relaxation.step_count if candidate.is_started else 0
    detail = f"{pool.scorer.low_score_reason} for the top {top_count} after {step_count} steps"
    return Failure(FailureKind.NOT_PURSUED, detail)


def rank_sources(
    sources: Sequence[CandidateSource],
    options: Options,
    coefficients: Mapping[str, float],
    context: RelaxationContext,
    formula_atom_count: int = 1,
) -> Ranking:
    """Relax and rank the candidates of `sources`. `formula_atom_count` is as for `build_atoms`."""
    search = create_search(sources, options, coefficients, context)
    (potential_info,) = compute_fingerprint_info(context.potential, [search.pool.candidates[0].initial_atoms])
    top = search.rank_candidates(options.top)
    return build_ranking(search.pool, top, options, context, formula_atom_count, potential_info)


def build_ranking(
    pool: CandidatePool,
    top: TopCandidates,
    options: Options,
    context: RelaxationContext,
    formula_atom_count: int,
    potential_info: Mapping[str, float],
) -> Ranking:
    """Return the ranking of the `top` of `pool`, with `potential_info` from `compute_fingerprint_info`."""
    validate_survivors(pool.candidates)
    order = pool.scorer.order
    lowest, variants = pool.lowest, top.excluded_variants.items()
    polytype_counts = Counter(listed for excluded, listed in variants if not excluded.is_tied_ordering_with(listed))
    structures = []
    for rank, candidate in enumerate(top.candidates, start=1):
        atoms = build_result(candidate, context, formula_atom_count)
        write_rank_info(atoms, rank, order, {info_keys.LOWEST_ENTHALPY: candidate is lowest, **potential_info})
        if candidate in polytype_counts:
            atoms.info[info_keys.POLYTYPES] = polytype_counts[candidate]
        structures.append(atoms)
    mark_extrapolation(structures, context.potential)

    rejected = [
        RejectedStructure(
            build_result(candidate, context, formula_atom_count),
            _explain_rejection(candidate, pool, top, lowest.enthalpy, options.top),
        )
        for candidate in sorted(pool.candidates, key=lambda candidate: candidate.enthalpy)
        if candidate not in top.candidates
    ]
    return Ranking(structures, rejected, context.potential.name, options.pressure_gpa, order)


def mark_known_types(ranking: Ranking, generator: UFlowGenerator) -> None:
    """Set `info["known_type"]` on the structures of `ranking`, unless the checkpoint of `generator` has no types."""
    for atoms, is_known in zip(ranking, detect_known_types(list(ranking), generator) or [], strict=False):
        atoms.info[info_keys.KNOWN_TYPE] = is_known


def run_prediction(
    composition: Composition, options: Options, generator: UFlowGenerator, context: RelaxationContext
) -> Ranking:
    """Generate and rank structures of `composition`. Uncalibrated probabilities set the order but are not reported."""
    sources = create_sources(composition, options, generator, context)
    ranking = rank_sources(sources, options, generator.metadata.ranking, context, composition.atom_count)
    mark_known_types(ranking, generator)
    if not is_calibrated(generator.metadata, options):
        for atoms in [*ranking, *(rejected.atoms for rejected in ranking.rejected)]:
            atoms.info.pop(info_keys.PROBABILITY, None)
    return ranking
