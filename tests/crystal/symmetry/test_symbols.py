import pytest

from ase_uflow.crystal.symmetry.symbols import parse_spacegroup


@pytest.mark.parametrize(
    ("spacegroup", "expected"),
    [(62, 62), (" 14 ", 14), ("P2₁/c", 14), ("Pbnm", 62), ("P 2_1/n 2_1/m 2_1/a", 62), ("Fm3m", 225), ("Fd-3m:2", 227)],
)
def test_parse_spacegroup_accepts_numbers_and_symbols(spacegroup, expected):
    assert parse_spacegroup(spacegroup) == expected


@pytest.mark.parametrize("spacegroup", [0, 231, 1.5, "", "cubic"])
def test_parse_spacegroup_rejects_invalid_values(spacegroup):
    with pytest.raises(ValueError, match=f"^spacegroup must .*; got {spacegroup!r}$"):
        parse_spacegroup(spacegroup)
