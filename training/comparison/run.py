"""Train every variant for the same time on one core, and evaluate it. Training and evaluation both resume."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ase.atoms import Atoms

from ase_uflow._utils.parallel import map_unordered
from ase_uflow._utils.threads import limit_to_one_thread
from ase_uflow._utils.validation import make_value_error
from ase_uflow.prediction.options import Options

from ..evaluation.config import EvaluationConfig
from ..evaluation.run import evaluate_targets
from ..evaluation.summary import Rate, compute_match_rate, compute_top_rates
from ..evaluation.targets import TargetFilter
from ..fit import CHECKPOINT_FILE_NAME, fit_model
from ..trainer import log_progress_to_stdout
from .report import ComparisonResults
from .variants import Variant, load_study_recipe

RELAXED_METRICS = ("Relaxed structure", "Relaxed space group", "Relaxed consensus")


@dataclass(frozen=True)
class ComparisonConfig:
    """The parameters that are the same in every comparison."""

    relaxed_sampling_steps: int = 5  # relaxation is costly, so only variants with the paper's step count are relaxed
    max_relaxed_candidates: int = 10
    top: int = 5
    save_interval_seconds: float = 300


COMPARISON = ComparisonConfig()


class ComparisonBudget(NamedTuple):
    """The work that is spent on each variant."""

    training_minutes: float
    target_count: int
    candidate_count: int  # for each target
    relaxed_target_count: int
    max_relaxed_atoms: int  # in a target that is also scored after relaxation


def _train_recipe(name: str, dataset_path: Path, output_directory: Path, minutes: float, device: str | None) -> None:
    with limit_to_one_thread(), log_progress_to_stdout():
        fit_model(
            dataset_path,
            load_study_recipe(name),
            output_directory / name,
            minutes=minutes,
            device=device,
            save_interval_seconds=COMPARISON.save_interval_seconds,
        )


def _evaluate_variant(
    variant: Variant,
    targets: list[Atoms],
    output_directory: Path,
    budget: ComparisonBudget,
    workers: int,
    device: str | None,
) -> dict[str, Rate]:
    options = Options(
        checkpoint=(output_directory / variant.recipe / CHECKPOINT_FILE_NAME).resolve(),
        n=budget.candidate_count,
        steps=variant.steps,
        relaxer="chgnet",
        order="enthalpy",
        top=COMPARISON.top,
    )
    config = EvaluationConfig(protocol="first-match", options=options, instantaneous=variant.instantaneous)
    evaluate = partial(evaluate_targets, workers=workers, device=device)
    log_path = output_directory / f"{variant.log_name}.jsonl"
    rows = evaluate(targets, config, log_path, TargetFilter(limit=budget.target_count))
    rates = {f"Match k={k}": compute_match_rate(rows, k) for k in (1, budget.candidate_count)}
    if variant.steps == COMPARISON.relaxed_sampling_steps and budget.relaxed_target_count:
        options = replace(options, n=min(budget.candidate_count, COMPARISON.max_relaxed_candidates))
        config = replace(config, protocol="cspbench", options=options)
        small_targets = [atoms for atoms in targets if len(atoms) <= budget.max_relaxed_atoms]
        log_path = output_directory / f"{variant.log_name}-relaxed.jsonl"
        rows = evaluate(small_targets, config, log_path, TargetFilter(limit=budget.relaxed_target_count))
        rates |= zip(RELAXED_METRICS, compute_top_rates(rows, COMPARISON.top, keep_duplicates=False), strict=True)
    return rates


def compare_variants(
    variants: list[Variant],
    dataset_path: Path,
    targets: list[Atoms],
    output_directory: Path,
    budget: ComparisonBudget,
    *,
    workers: int,
    device: str | None,
) -> ComparisonResults:
    """Train each distinct recipe of `variants` on `dataset_path`, and return each variant's rates on `targets`."""
    min_atoms = min(map(len, targets), default=0)
    if budget.relaxed_target_count and min_atoms > budget.max_relaxed_atoms:
        constraint = f"be at least {min_atoms}, the atom count of the smallest target"
        raise make_value_error("relaxed_atoms", constraint, budget.max_relaxed_atoms, "Raise --relaxed-atoms")
    train = partial(
        _train_recipe,
        dataset_path=dataset_path.resolve(),
        output_directory=output_directory.resolve(),
        minutes=budget.training_minutes,
        device=device,
    )
    for _ in map_unordered(train, dict.fromkeys(variant.recipe for variant in variants), workers):
        pass
    return {
        variant: _evaluate_variant(variant, targets, output_directory, budget, workers, device) for variant in variants
    }
