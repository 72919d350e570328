import math
from functools import partial

import numpy as np
import pytest

from ase_uflow._utils import validation

validate_up_to_1000 = partial(validation.validate_positive_integer, maximum=1000)
validate_angle = partial(validation.validate_number_in_range, minimum=0, maximum=180, unit="degrees")
validate_letter = partial(validation.validate_choice, choices={"a": 1, "b": 2})


@pytest.mark.parametrize(
    ("validate", "value", "constraint"),
    [
        *((validation.validate_positive_integer, value, "be a positive integer") for value in (0, 1.0, True, "1")),
        (validate_up_to_1000, 1001, "be at most 1,000"),
        *((validation.validate_non_negative_integer, value, "be a non-negative integer") for value in (-1, False)),
        *((validation.validate_boolean, value, "be True or False") for value in (2, "no", None)),
        *((validation.validate_positive_number, value, "be a positive number") for value in (0, math.inf, True, "1")),
        *((validate_angle, value, "be between 0 and 180 degrees") for value in (-1, 181, math.nan)),
        *((validate_letter, value, "be one of 'a', 'b'") for value in ("c", ["a"])),
        (validation.validate_existing_path, 3, "be a path"),
        *((validation.validate_existing_path, value, "be an existing path") for value in ("", "missing.cif")),
    ],
)
def test_validators_name_parameter_constraint_and_value(validate, value, constraint):
    with pytest.raises(ValueError) as error:
        validate("parameter", value)
    assert str(error.value) == f"parameter must {constraint}; got {value!r}"


@pytest.mark.parametrize(
    ("validate", "value", "expected"),
    [
        (validate_up_to_1000, np.int64(1000), 1000),
        (validation.validate_non_negative_integer, np.uint8(0), 0),
        (validation.validate_boolean, np.True_, True),
        (validation.validate_positive_number, 2, 2.0),
        (validate_angle, 180, 180.0),
        (validate_letter, "b", "b"),
    ],
)
def test_validators_return_builtin_types(validate, value, expected):
    result = validate("parameter", value)
    assert result == expected
    assert type(result) is type(expected)


def test_validate_existing_path_returns_absolute_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert validation.validate_existing_path("path", ".") == tmp_path.resolve()


def test_make_value_error_appends_advice():
    assert str(validation.make_value_error("n", "be even", 3, "Pass 2")) == "n must be even; got 3. Pass 2"
