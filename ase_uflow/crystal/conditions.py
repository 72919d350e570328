"""Limits of the external conditions. The module imports no third-party package, so option parsing can use it."""

from typing import Any

from .._utils.validation import validate_number_in_range

MAX_PRESSURE_GPA = 1000


def validate_pressure(value: Any, name: str = "pressure_gpa") -> float:
    """Return `value` as a pressure from 0 to `MAX_PRESSURE_GPA`, or raise a `ValueError` that names `name`."""
    return validate_number_in_range(name, value, 0, MAX_PRESSURE_GPA, "GPa")
