import re

import pytest

from ase_uflow.io.formula_lists import read_formula_list, validate_capitalization
from ase_uflow.prediction.options import Options
from ase_uflow.screening.validation import validate_formula_rows
from tests.io.helpers import CASES_DIRECTORY

ATOMIC_NUMBERS = range(1, 84)


@pytest.mark.parametrize(
    "text",
    [
        "NaN\nSiO2\n",
        "\ufeff# my list\r\n\r\n NaN  # a nitride\r\nSiO2",
        'Formula\n"NaN"\nSiO2\n',
        "NaN;;\n;;\nSiO2;;\n",
        "\ufeffid;FORMULA;gap\n1;NaN;1,5\n;;\n2;SiO2;9,0\n",
        'Candidates, May\n\nnote,Chemical formula\n"a, b",NaN\n# later\nnote,Chemical formula\nc, SiO2\n',
        "composition\tpretty_formula\nx\tNaN\ny\tSiO2\n",
    ],
)
def test_read_formula_list_accepts_common_layouts(text, tmp_path):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert [formula for _, formula in read_formula_list(tmp_path / "list.csv")] == ["NaN", "SiO2"]


@pytest.mark.parametrize(
    ("file_name", "expected_line_numbers"),
    [
        ("numbered_samples.csv", [2, 3, 4]),
        ("missing_id.csv", [2, 3, 4]),
        ("section_comment.txt", [1, 2, 4]),
        ("ditto_mark.csv", [2, 3, 4]),
    ],
)
def test_read_formula_list_keeps_every_data_row(file_name, expected_line_numbers):
    rows = read_formula_list(CASES_DIRECTORY / "lists" / file_name)
    assert rows == list(zip(expected_line_numbers, ["MgO", "NaCl", "KF"], strict=True))
    line_by_compound = validate_formula_rows(rows, Options()).line_by_compound
    assert list(line_by_compound) == ["MgO", "NaCl", "KF"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,NaCl\n", "headed 'formula'"),
        ("NaCl".encode("utf-16"), "UTF-8"),
        (b"\n", "no formulas"),
        (b"formula,Formula\nMgO,NaCl\n", "line 1: two columns"),
        (b'formula,note\nMgO,"dry\nNaCl,wet\n', "line 2: a quotation mark"),
    ],
)
def test_read_formula_list_rejects_ambiguous_file(content, message, tmp_path):
    path = tmp_path / "list.csv"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"^{re.escape(str(path))}: .*{message}"):
        read_formula_list(path)


@pytest.mark.parametrize(("formula", "suggestion"), [("SIO2", "SiO2"), ("NIO", "NiO"), ("COO", "CoO")])
def test_validate_capitalization_suggests_probable_compound(formula, suggestion):
    with pytest.raises(ValueError, match=f"got '{formula}'. Write {suggestion},"):
        validate_capitalization(formula, ATOMIC_NUMBERS)


@pytest.mark.parametrize("formula", ["BN", "KOH", "S I O2", "SiO2"])
def test_validate_capitalization_accepts_unambiguous_formula(formula):
    validate_capitalization(formula, ATOMIC_NUMBERS)


def test_validate_formula_rows_rejects_ambiguous_uppercase_formulas():
    rows = read_formula_list(CASES_DIRECTORY / "lists/capitals.txt")
    line_by_compound, _, row_errors = validate_formula_rows(rows, Options())
    assert list(line_by_compound) == ["BN", "KHO"]
    assert len(row_errors) == len(rows) - 2
    assert "SiO2" in row_errors[0].reason
