"""Validates the arguments that `predict`, `scan_pressure` and `solve` share, and loads their generator."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from .._utils.parallel import resolve_worker_count
from .._utils.validation import make_value_error
from ..crystal.composition import FormulaLike, parse_nominal_formula
from ..generation.generator import UFlowGenerator
from ..model.checkpoint.metadata import compute_digest, resolve_checkpoint
from .options import GENERATOR_OPTION_NAMES, Options, create_options

CACHED_GENERATOR_COUNT = 2


@lru_cache(maxsize=CACHED_GENERATOR_COUNT)
def _load_generator(generator_type: type[UFlowGenerator], digests: tuple[str, str], **arguments: Any) -> UFlowGenerator:
    """Return a new generator. `digests` serves only as part of the cache key."""
    return generator_type(**arguments)


def get_shared_generator(
    options: Options, device: str | None, generator_type: type[UFlowGenerator] = UFlowGenerator, **extra_arguments: Any
) -> UFlowGenerator:
    """Return the generator for `options`. It is loaded once per process, and again if one of its files changes.

    `extra_arguments` are further hashable keyword arguments of `generator_type`.
    """
    checkpoint_digest = compute_digest(resolve_checkpoint(options.checkpoint))
    template_digest = compute_digest(Path(options.templates)) if options.templates else ""
    arguments = {name: getattr(options, name) for name in GENERATOR_OPTION_NAMES}
    return _load_generator(
        generator_type, (checkpoint_digest, template_digest), device=device, **arguments, **extra_arguments
    )


def resolve_arguments(
    formula: FormulaLike,
    values: Mapping[str, Any],
    option_type: Any,
    generator: UFlowGenerator | None,
    workers: int | None,
    device: str | None,
    **fixed: Any,
) -> tuple[Options, UFlowGenerator]:
    """Validate the arguments of a public function, and return its options and generator.

    `values`, `option_type` and `fixed` are as for `create_options`, and the others as for `predict`.
    """
    options = create_options(values, option_type, atomic_numbers=parse_nominal_formula(formula).amounts, **fixed)
    resolve_worker_count(workers)
    if generator is None:
        return options, get_shared_generator(options, device)
    if not isinstance(generator, UFlowGenerator):
        raise make_value_error("generator", "be a UFlowGenerator", generator)
    for name in GENERATOR_OPTION_NAMES:
        if name in values:
            advice = f"Use UFlowGenerator({name}={values[name]!r})"
            raise make_value_error(name, "be omitted when generator is passed", values[name], advice)
    return options, generator
