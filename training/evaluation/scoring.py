"""Score one target under each protocol. A target that cannot be predicted is a miss, and its row has the reason."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path

from ase.atoms import Atoms

from ase_uflow import info_keys
from ase_uflow._utils.threads import limit_to_one_thread
from ase_uflow.crystal.composition import Composition, parse_formula
from ase_uflow.crystal.dimensionality import compute_dimensionality
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.errors import GenerationError, PredictionError
from ase_uflow.generation.generator import UFlowGenerator
from ase_uflow.generation.templates import DatasetTemplateIndex, TemplateIndex
from ase_uflow.model.dataset import Dataset
from ase_uflow.prediction.arguments import get_shared_generator
from ase_uflow.prediction.options import Options
from ase_uflow.prediction.pipeline import (
    create_context,
    create_sources,
    generate_structures,
    run_prediction,
    run_search,
)
from ase_uflow.search.probability import compute_feature_matrix

from ..gnn import BACKBONES
from .config import EvaluationConfig, Row
from .matching import MP20_TOLERANCES, NEGLIGIBLE_RMS, compute_cspbench_matches, compute_rms_distances


class _AnyBackboneGenerator(UFlowGenerator):
    """A generator that also loads checkpoints with the GNN backbone."""

    _backbones = BACKBONES


def get_generator(config: EvaluationConfig, device: str | None) -> UFlowGenerator:
    """Return the generator for `config`, which is loaded once per process."""
    return get_shared_generator(
        config.options, device, _AnyBackboneGenerator, symmetry=config.symmetry, instantaneous=config.instantaneous
    )


@dataclass(frozen=True)
class _EvaluationCase:
    """A target, and the arguments with which it is predicted."""

    target: Atoms
    composition: Composition
    options: Options
    generator: UFlowGenerator
    device: str | None


def _score_unrelaxed(case: _EvaluationCase, stop_below_rms: float) -> Row:
    """Return each candidate's "rms", and under "draws" the cumulative sample counts at the first and last candidate."""
    failure = None
    try:
        candidates = generate_structures(case.composition, case.options, case.generator)
        sample_counts = [atoms.info[info_keys.UFLOW_DRAWS] for atoms in candidates]
    except GenerationError as error:
        candidates, failure = error.structures, str(error)
        sample_counts = [*(atoms.info[info_keys.UFLOW_DRAWS] for atoms in candidates), error.draws]
    return {
        "rms": compute_rms_distances(case.target, candidates, stop_below_rms),
        "draws": [sample_counts[0], sample_counts[-1]],
        "failure": failure,
    }


def _score_ranking(case: _EvaluationCase) -> Row:
    """Return the matches, duplicate counts, probabilities and relative volume errors of `predict`'s results."""
    context = create_context(case.options, device=case.device)
    ranking = run_prediction(case.composition, case.options, case.generator, context)
    volume_per_atom = case.target.cell.volume / len(case.target)
    return {
        "matches": compute_cspbench_matches(case.target, ranking),
        "copies": [max(atoms.info[info_keys.CANDIDATES], 1) for atoms in ranking],
        "probabilities": [
            atoms.info[info_keys.PROBABILITY] for atoms in ranking if info_keys.PROBABILITY in atoms.info
        ],
        "volume_errors": [atoms.cell.volume / len(atoms) / volume_per_atom - 1 for atoms in ranking],
        "layered": compute_dimensionality(case.target) == 2,
    }


def _collect_calibration_features(case: _EvaluationCase) -> Row:
    """Return the ranking features and the matches of every candidate that the search evaluates."""
    context = create_context(case.options, device=case.device)
    sources = create_sources(case.composition, case.options, case.generator, context)
    candidates = run_search(sources, case.options, case.generator.metadata.ranking, context).pool.evaluated
    return {
        "features": compute_feature_matrix(candidates).tolist() if candidates else [],
        "matches": compute_cspbench_matches(case.target, [candidate.relaxation.atoms for candidate in candidates]),
    }


PROTOCOLS: dict[str, Callable[[_EvaluationCase], Row]] = {
    "mp20": partial(_score_unrelaxed, stop_below_rms=NEGLIGIBLE_RMS),
    "first-match": partial(_score_unrelaxed, stop_below_rms=MP20_TOLERANCES.site_tolerance),  # match rate, no RMSE
    "cspbench": _score_ranking,
    "calibration": _collect_calibration_features,
}


@cache
def _load_control_index(path: Path) -> TemplateIndex:
    dataset = Dataset.load(path)
    return DatasetTemplateIndex(dataset.train, dataset.tables)


def _find_control_match(target: Atoms, control: TemplateIndex, config: EvaluationConfig) -> int | None:
    """Return the index of the first substituted template that matches `target`, or None.

    The control has as many attempts as the model has results, and knows the cell size only if the model does.
    """
    composition = parse_formula(target)
    formula_atoms = composition.reduced.atom_count
    any_size = range(formula_atoms, control.max_atoms + 1, formula_atoms)
    templates = control.iter_substituted(
        composition.counts, any_size if config.model_input == "formula" else [len(target)]
    )
    max_count = config.options.top if config.protocol == "cspbench" else config.options.n
    for index, template in enumerate(islice(templates, max_count)):
        if compute_rms_distances(target, [control.build_atoms(template)])[0] is not None:
            return index
    return None


def score_target(indexed_target: tuple[int, Atoms], config: EvaluationConfig, device: str | None) -> Row:
    """Return the log row of one target."""
    index, target = indexed_target
    generator = get_generator(config, device)
    composition, options = config.create_query(target)
    row: Row = {
        "index": index,
        "formula": parse_formula(target).name,
        "atoms": len(target),
        "spacegroup": find_spacegroup(target)[0],
    }
    if config.control_dataset:
        row["control"] = _find_control_match(target, _load_control_index(config.control_dataset), config)
    try:
        options.create_request(composition, generator.metadata)
    except ValueError as error:  # too many atoms, or an unsupported element
        return row | {"failure": str(error)}
    try:
        with limit_to_one_thread():
            return row | PROTOCOLS[config.protocol](_EvaluationCase(target, composition, options, generator, device))
    except (GenerationError, PredictionError) as error:
        return row | {"failure": str(error)}
