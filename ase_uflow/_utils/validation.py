"""Argument validation. Only the standard library is imported, so that invalid input fails before torch loads."""

import math
import os
from collections.abc import Collection
from numbers import Integral, Real
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


def make_value_error(name: str, constraint: str, value: Any, advice: str = "") -> ValueError:
    """Return the error "<name> must <constraint>; got <value!r>", followed by ". <advice>" if there is advice."""
    message = f"{name} must {constraint}; got {value!r}"
    return ValueError(f"{message}. {advice}" if advice else message)


def is_finite_number(value: Any) -> bool:
    """Return whether `value` is a finite real number. Booleans are not numbers."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def validate_positive_integer(name: str, value: Any, *, maximum: int | None = None) -> int:
    """Return `value` as an `int` from 1 to `maximum`, or raise a `ValueError` that names `name`."""
    if not _is_integer(value) or value < 1:
        raise make_value_error(name, "be a positive integer", value)
    if maximum is not None and value > maximum:
        raise make_value_error(name, f"be at most {maximum:,}", int(value))
    return int(value)


def validate_non_negative_integer(name: str, value: Any) -> int:
    """Return `value` as an `int` of at least 0, or raise a `ValueError` that names `name`."""
    if not _is_integer(value) or value < 0:
        raise make_value_error(name, "be a non-negative integer", value)
    return int(value)


def validate_boolean(name: str, value: Any) -> bool:
    """Return `value` as a `bool`, or raise a `ValueError` that names `name`. 0, 1 and numpy's booleans are valid."""
    if value not in (True, False):
        raise make_value_error(name, "be True or False", value)
    return bool(value)


def validate_positive_number(name: str, value: Any) -> float:
    """Return `value` as a finite positive `float`, or raise a `ValueError` that names `name`."""
    if not is_finite_number(value) or value <= 0:
        raise make_value_error(name, "be a positive number", value)
    return float(value)


def validate_number_in_range(name: str, value: Any, minimum: float, maximum: float, unit: str = "") -> float:
    """Return `value` as a `float` from `minimum` to `maximum` inclusive, or raise a `ValueError` that names `name`."""
    if not is_finite_number(value) or not minimum <= value <= maximum:
        raise make_value_error(name, f"be between {minimum:g} and {maximum:g} {unit}".rstrip(), value)
    return float(value)


def validate_choice[Choice](name: str, value: Any, choices: Collection[Choice]) -> Choice:
    """Return `value` if it is one of `choices`, or raise a `ValueError` that names `name` and lists them."""
    if value not in tuple(choices):  # a set or a dict would raise TypeError for an unhashable value
        raise make_value_error(name, f"be one of {', '.join(map(repr, choices))}", value)
    return value


def validate_existing_path(name: str, value: PathLike) -> Path:
    """Return `value` as an absolute path with "~" expanded, or raise a `ValueError` that names `name`."""
    if not isinstance(value, str | os.PathLike):
        raise make_value_error(name, "be a path", value)
    if value == "" or not (path := Path(value).expanduser()).exists():
        raise make_value_error(name, "be an existing path", str(value))
    return path.resolve()
