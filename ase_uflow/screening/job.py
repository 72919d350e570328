"""The jobs that a worker runs for one formula or structure. Only the process that runs a job imports torch."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ase.atoms import Atoms

from ..crystal.composition import parse_nominal_formula
from ..errors import ConstraintError, Failure, FailureKind, GenerationError, PredictionError
from ..prediction.options import Options
from .resume import compute_weight_checksums

if TYPE_CHECKING:
    from ..prediction.ranking import Ranking


class JobResult(NamedTuple):
    """The result for one compound.

    Attributes:
        compound: The canonical formula.
        structures: The ranked structures; empty after a failure.
        failure: The error message, or None.
        is_retryable: Whether the machine or the calculator caused the failure. Such a result is not stored.
    """

    compound: str
    structures: list[Atoms]
    failure: str | None = None
    is_retryable: bool = False


def make_worker_loss_result(compound: str, error: Exception) -> JobResult:
    """Return the result for a `compound` whose worker process died."""
    return JobResult(compound, [], "a worker process died, possibly from lack of memory", is_retryable=True)


def _find_calculator_error(compound: str, failures: Iterable[Failure]) -> JobResult | None:
    """Return a retryable result for the first calculator error among `failures`, or None if there is none."""
    for failure in failures:
        if failure.kind is FailureKind.CALCULATOR_ERROR:
            return JobResult(compound, [], f"the calculator raised {failure.detail}", is_retryable=True)
    return None


def _validate_weights(options: Options, device: str | None, weight_checksums: Mapping[str, str]) -> None:
    """Raise `ValueError` unless this process, which resolves a potential's name itself, has the campaign's weights."""
    if (checksums := compute_weight_checksums(options, device)) != weight_checksums:
        raise ValueError(
            f"a worker's weights must have the campaign's SHA-256, {weight_checksums}; got {checksums}. "
            "Give every process the same weights file"
        )


def _collect_result(compound: str, compute_ranking: Callable[[], Ranking]) -> JobResult:
    """Return the structures from `compute_ranking`, or its error as the result's failure."""
    try:
        ranking = compute_ranking()
    except (GenerationError, ConstraintError) as error:
        return JobResult(compound, [], str(error))
    except PredictionError as error:
        return _find_calculator_error(compound, error.failures) or JobResult(compound, [], str(error))
    except Exception as error:  # out-of-memory errors have many types, and must not stop the other formulas
        return JobResult(compound, [], f"{type(error).__name__}: {error}", is_retryable=True)
    failures = [rejected.reason for rejected in ranking.rejected]
    return _find_calculator_error(compound, failures) or JobResult(compound, ranking.structures)


def run_job(compound: str, options: Options, device: str | None, weight_checksums: Mapping[str, str]) -> JobResult:
    """Predict the structures of `compound` in this process."""
    from ..prediction.arguments import get_shared_generator
    from ..prediction.formulas import predict_formula
    from ..prediction.pipeline import create_context

    _validate_weights(options, device, weight_checksums)
    nominal = parse_nominal_formula(compound)
    generator = get_shared_generator(options, device)
    context = create_context(options, workers=1, device=device)
    return _collect_result(compound, partial(predict_formula, nominal, options, generator, context))


def run_structure_job(
    item: tuple[str, Atoms], options: Options, device: str | None, weight_checksums: Mapping[str, str]
) -> JobResult:
    """Relax the structure in `item`, and any distortion that lowers it. Its key becomes the result's `compound`."""
    from ..prediction.pipeline import create_context, rank_sources
    from ..search.sources import StructureSource

    _validate_weights(options, device, weight_checksums)
    key, atoms = item
    context = create_context(options, workers=1, device=device)
    return _collect_result(key, partial(rank_sources, [StructureSource([atoms], context)], options, {}, context))
