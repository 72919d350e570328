import pytest
from ase.calculators.emt import EMT

from ase_uflow.cli.commands.pressure import parse_pressures
from ase_uflow.cli.options import parse_potential, parse_z


@pytest.mark.parametrize(("text", "expected"), [("4", [4]), ("2, 4", [2, 4]), ("1-3,8", [1, 2, 3, 8])])
def test_parse_z_expands_ranges(text, expected):
    assert parse_z(text) == expected


@pytest.mark.parametrize("text", ["", "2,", "3-1", "1.5", "-2"])
def test_parse_z_rejects_invalid_text(text):
    with pytest.raises(ValueError, match=f"z must be positive integers.*got '{text}'"):
        parse_z(text)


@pytest.mark.parametrize(
    ("text", "expected"), [("0,5,20", [0, 5, 20]), ("0:10:4", [0, 4, 10]), ("0:0.4:0.1", [0, 0.1, 0.2, 0.3, 0.4])]
)
def test_parse_pressures_includes_end_of_range(text, expected):
    assert parse_pressures(text) == expected


@pytest.mark.parametrize("text", ["0:inf:1", "0:10:0", "0:100:0.001", "0:10:", "low"])
def test_parse_pressures_rejects_invalid_text(text):
    with pytest.raises(ValueError, match="gpa must"):
        parse_pressures(text)


def test_parse_potential_calls_named_function():
    assert parse_potential("chgnet") == "chgnet"
    assert isinstance(parse_potential("ase.calculators.emt:EMT"), EMT)
    with pytest.raises(ValueError, match=r"ranker must name a function.*AttributeError"):
        parse_potential("ase.calculators.emt:absent", "ranker")
