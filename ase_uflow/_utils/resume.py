"""The check that a stored campaign, training run or evaluation log has the settings of the run that resumes it."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any


def _describe_differences(stored: Mapping[str, Any], requested: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in requested.items():
        if isinstance(value, dict) and isinstance(stored.get(name), dict):
            yield from _describe_differences(stored[name], value, f"{prefix}{name}.")
        elif stored.get(name) != value:
            yield f"{prefix}{name}={value!r} (stored: {stored.get(name)!r})"


def check_resumable(path: Path, stored: Mapping[str, Any], requested: Mapping[str, Any], *, advice: str) -> None:
    """Raise a `ValueError` ending in `advice` unless each `requested` setting, as JSON, equals the `stored` one."""
    if differences := list(_describe_differences(stored, json.loads(json.dumps(requested)))):
        raise ValueError(f"{path}: settings must match the stored run; got {', '.join(differences)}. {advice}")
