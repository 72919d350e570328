from pathlib import Path

import pytest

from ase_uflow._utils.resume import check_resumable


def test_check_resumable_compares_json_values():
    check_resumable(Path("run"), {"z": [1, 2], "unused": 0}, {"z": (1, 2)}, advice="")


def test_check_resumable_lists_nested_differences():
    with pytest.raises(ValueError) as error:
        check_resumable(Path("run"), {"n": 2, "a": {"b": "y"}}, {"n": 3, "a": {"b": "x"}}, advice="Use a new path")
    differences = "n=3 (stored: 2), a.b='x' (stored: 'y')"
    assert str(error.value) == f"run: settings must match the stored run; got {differences}. Use a new path"
