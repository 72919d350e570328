import pytest

from ase_uflow.crystal.chemical_system import parse_system


@pytest.mark.parametrize("system", ["Li-Fe-O", " Li, Fe O ", ("Li", "Fe", "O")])
def test_parse_system_accepts_common_separators(system):
    assert parse_system(system) == ["Li", "Fe", "O"]


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ("Li", "system must contain two or more different elements.*got 'Li'"),
        ("Li-Li", "system must contain two or more different elements"),
        ("Li-Xx", "system must contain only element symbols.*got 'Xx'"),
    ],
)
def test_parse_system_rejects_invalid_system(system, message):
    with pytest.raises(ValueError, match=message):
        parse_system(system)
