"""The form in which campaigns and evaluation logs store `Options`."""

import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..model.checkpoint.metadata import compute_digest, resolve_checkpoint
from ..potentials.registry import get_potential_name, get_registry_entry
from .option_types import PotentialOption
from .options import Options

# The behaviour of the versions before an option existed, where it differs from the option's default.
LEGACY_DEFAULTS = {"order": "enthalpy"}


def describe_potential(potential: PotentialOption) -> str | None:
    """Return the name of `potential`, followed for a custom calculator by its parameters as JSON."""
    if potential is None:
        return None
    parameters = None if get_registry_entry(potential) else getattr(potential, "parameters", None)
    return get_potential_name(potential) + (json.dumps(parameters, sort_keys=True, default=str) if parameters else "")


def create_record(options: Options) -> dict[str, Any]:
    """Return `options` as JSON values. Files are recorded by digest, because their contents can change."""
    return {option.name: getattr(options, option.name) for option in fields(options)} | {
        "relaxer": describe_potential(options.relaxer),
        "ranker": describe_potential(options.ranker),
        "checkpoint": compute_digest(resolve_checkpoint(options.checkpoint)),
        "templates": options.templates and compute_digest(Path(options.templates)),
    }


def apply_stored_defaults(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored `record` with values for the options that did not exist when it was written."""
    return {option.name: option.default for option in fields(Options)} | LEGACY_DEFAULTS | dict(record)
