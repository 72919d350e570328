"""The prediction for a disordered formula: from its ranked average crystals to a `Ranking` of supercells."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
from ase.atoms import Atoms
from scipy.special import logsumexp

from .. import info_keys
from .._utils.threads import limit_to_one_thread
from ..crystal.average import AverageCrystal
from ..disorder.averaging import estimate_log_volume_change
from ..disorder.ordering import build_supercell
from ..disorder.request import DisorderRequest
from ..disorder.site_counts import SiteCounts
from ..disorder.site_preferences import distribute_occupancies
from ..disorder.structure_scoring import (
    ENTHALPY_COEFFICIENTS,
    STRUCTURE_COEFFICIENTS,
    UNKNOWN_SCORE,
)
from ..errors import ConstraintError, Failure, FailureKind, PredictionError
from ..generation.generator import UFlowGenerator
from ..generation.known_types import detect_known_types
from ..potentials.base import Configuration
from ..potentials.fingerprint import compute_fingerprint_info
from ..relaxation.collapse import evaluate_unless_collapsed
from ..relaxation.results import attach_evaluation, get_failure, record_failure
from ..relaxation.volume import estimate_bulk_modulus, relax_volume
from ..search.context import RelaxationContext
from ..search.loop import RANK_BLOCK_SIZE
from .options import Options
from .parent_search import (
    PARENT_SEARCH,
    AverageModel,
    build_average_models,
    compute_energies,
    generate_parent_samples,
    merge_average_models,
    relax_parent_structures,
)
from .pipeline import is_calibrated
from .ranking import Ranking, RejectedStructure
from .results import mark_extrapolation, write_rank_info

MAX_EXTRA_COMPOSITION_ERROR = 0.02  # the increase in `SiteCounts.error` that a common composition may cost


@dataclass(eq=False)
class _Supercell:
    """The supercell `atoms` of `model`."""

    model: AverageModel
    atoms: Atoms

    @property
    def enthalpy(self) -> float:
        return self.atoms.info[info_keys.ENTHALPY_PER_ATOM]


def build_evaluated_supercell(
    average: AverageCrystal,
    site_counts: SiteCounts,
    request: DisorderRequest,
    context: RelaxationContext,
    bulk_modulus: float | None,
) -> Atoms:
    """Return the supercell of `average` with its energy or its failure.

    Its volume is relaxed, starting from `bulk_modulus` in eV/Å³, unless that is None.
    """
    settings, ranker = context.settings, context.ranker
    initial = build_supercell(average, site_counts, request.nominal, np.random.default_rng(context.seed))
    max_steps = 0 if bulk_modulus is None else settings.max_steps
    atoms, evaluation, step_count, is_converged = relax_volume(
        initial, context.relaxer, settings.pressure_gpa, bulk_modulus or 1, max_steps
    )
    atoms.info[info_keys.AVERAGE_STRUCTURE] = average.scale_volume(atoms.cell.volume / initial.cell.volume).to_text()
    atoms.info |= {info_keys.RELAXATION_STEPS: step_count, info_keys.CONVERGED: is_converged or bulk_modulus is None}
    if ranker is not None and not isinstance(evaluation, Failure):
        atoms.info[info_keys.RELAXER] = context.relaxer.name
        evaluation = evaluate_unless_collapsed(ranker, Configuration.from_atoms(atoms), settings.pressure_gpa)
    if isinstance(evaluation, Failure):
        record_failure(atoms, evaluation)
    else:
        attach_evaluation(atoms, evaluation, context.potential.name, settings.pressure_gpa)
    return atoms


def _select_models(
    models: Sequence[AverageModel], request: DisorderRequest, context: RelaxationContext, count: int
) -> tuple[dict[AverageModel, list[SiteCounts]], tuple[str, ...]]:
    """Complete the occupancies of the first `count` of `models` that have a supercell.

    Returns:
        The possible supercells of each, and a footnote if a more probable model has none.
    """
    selected, errors = {}, []
    for model in models:
        try:
            request.find_site_counts(model.average)
            model.average = distribute_occupancies(model.average, partial(compute_energies, context.relaxer))
            selected[model] = request.find_site_counts(model.average)
        except ValueError as error:
            errors.append(error)
        if len(selected) == count:
            break
    if not errors and not selected:
        raise PredictionError("no parent structure has room for the interstitial atoms")
    if not selected:
        raise ConstraintError(str(errors[0]))
    return selected, (f"Left out {len(errors)} likelier structures. For the first, {errors[0]}",) if errors else ()


def _select_common_composition(options: dict[AverageModel, list[SiteCounts]]) -> dict[AverageModel, list[SiteCounts]]:
    """Restrict `options` to the composition that the most models have, so that their enthalpies are comparable."""
    errors = {item.composition_key: item.error for items in options.values() for item in items}
    model_counts = Counter(key for items in options.values() for key in {item.composition_key for item in items})
    first_items = next(iter(options.values()))
    max_error = first_items[0].error + MAX_EXTRA_COMPOSITION_ERROR
    first_keys = [item.composition_key for item in first_items if item.error <= max_error]
    common_key = min(first_keys, key=lambda key: (-model_counts[key], errors[key]))
    restricted = {
        model: [item for item in items if item.composition_key == common_key] for model, items in options.items()
    }
    return {model: items for model, items in restricted.items() if items}


def _build_model_supercell(
    model: AverageModel,
    site_counts: SiteCounts,
    request: DisorderRequest,
    context: RelaxationContext,
    log_volumes: np.ndarray,
) -> _Supercell:
    parent, state, average, bulk_modulus = model.parent.parent, model.candidate.relaxation, model.average, None
    if not context.settings.fixed_cell:
        average = average.scale_volume(math.exp(estimate_log_volume_change(parent, log_volumes)))
        bulk_modulus = estimate_bulk_modulus(state, context.relaxer)
    atoms = build_evaluated_supercell(average, site_counts, request, context, bulk_modulus)
    parent_info = {info_keys.PARENT_FORMULA: parent.format_formula(request.nominal), info_keys.CANDIDATES: model.count}
    atoms.info = model.candidate.initial_atoms.info | parent_info | atoms.info
    return _Supercell(model, atoms)


def find_average_models(
    request: DisorderRequest, options: Options, generator: UFlowGenerator, context: RelaxationContext
) -> list[AverageModel]:
    """Generate and relax the parents' structures, and return the average crystal of each, with duplicates."""
    coefficients = STRUCTURE_COEFFICIENTS if options.order == "probability" else ENTHALPY_COEFFICIENTS
    samples = generate_parent_samples(request, options, generator)
    min_count = options.n if options.relax_all else max(PARENT_SEARCH.min_relaxed_count, options.top)
    groups = relax_parent_structures(samples, context, coefficients, min_count)
    return [
        model
        for sample, candidates in zip(samples, groups, strict=True)
        for model in build_average_models(sample, candidates, request.nominal, generator, context, coefficients)
    ]


def run_disordered_prediction(
    request: DisorderRequest, options: Options, generator: UFlowGenerator, context: RelaxationContext
) -> Ranking:
    """Rank the average crystals of `request`, and return a supercell with a relaxed volume for each of the best."""
    with limit_to_one_thread() if context.potential.is_builtin else nullcontext():
        models = merge_average_models(find_average_models(request, options, generator, context))
        count = max(options.top, RANK_BLOCK_SIZE) if options.order == "enthalpy" else options.top
        selected, hints = _select_models(models, request, context, count)
        if options.order == "enthalpy":
            selected = _select_common_composition(selected)
        supercells = [
            _build_model_supercell(model, site_counts[0], request, context, generator.metadata.log_volume)
            for model, site_counts in selected.items()
        ]
    rejected = [RejectedStructure(item.atoms, failure) for item in supercells if (failure := get_failure(item.atoms))]
    if not (supercells := [item for item in supercells if info_keys.FAILURE not in item.atoms.info]):
        failures = [failure for _, failure in rejected]
        raise PredictionError(f"no supercell survived relaxation; the first {failures[0]}", failures)
    if options.order == "enthalpy":
        supercells.sort(key=lambda item: item.enthalpy)
    for item in supercells[options.top :]:
        detail = f"{item.enthalpy - supercells[0].enthalpy:.3f} eV/atom above the lowest"
        rejected.append(RejectedStructure(item.atoms, Failure(FailureKind.OUTSIDE_TOP, detail, options.top)))

    supercells, log_total = supercells[: options.top], logsumexp([UNKNOWN_SCORE, *(model.score for model in models)])
    structures = [item.atoms for item in supercells]
    parents = [item.model.candidate.relaxation.atoms for item in supercells]
    (potential_info,) = compute_fingerprint_info(context.potential, structures[:1])
    for rank, item in enumerate(supercells, start=1):
        write_rank_info(item.atoms, rank, str(options.order), potential_info)
        if options.order == "probability" and is_calibrated(generator.metadata, options):
            item.atoms.info[info_keys.PROBABILITY] = math.exp(item.model.score - log_total)
    for atoms, is_known in zip(structures, detect_known_types(parents, generator) or [], strict=False):
        atoms.info[info_keys.KNOWN_TYPE] = is_known
    mark_extrapolation(structures, context.potential)
    return Ranking(structures, rejected, context.potential.name, options.pressure_gpa, str(options.order), hints=hints)
