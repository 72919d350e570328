import pytest

from ase_uflow.prediction.options import Options
from ase_uflow.screening.compositions import enumerate_compounds, select_compounds

LITHIUM_OXYGEN = [3, 8]


def test_enumerate_compounds_lists_each_reduced_formula_once():
    names = [compound.name for compound in enumerate_compounds([12, 13, 8], 7)]
    assert names[:3] == ["MgAl", "MgO", "AlO"]
    assert len(names) == len(set(names)) == 85


def test_enumerate_compounds_rejects_too_many_formulas():
    with pytest.raises(ValueError, match="max_atoms must give at most 20,000 compositions; got 7"):
        enumerate_compounds(range(3, 14), 7)


@pytest.mark.parametrize(
    ("numbers", "arguments", "count"),
    [
        ([3], {}, 0),
        (LITHIUM_OXYGEN, {}, 14),
        ([3, 8, 9], {}, 30),
        (LITHIUM_OXYGEN, {"limit": 2}, 2),
        (LITHIUM_OXYGEN, {"max_atoms": 4}, 5),
        (LITHIUM_OXYGEN, {"max_atoms": 4, "limit": 3}, 3),
    ],
)
def test_select_compounds_returns_distinct_compounds_up_to_limit(numbers, arguments, count):
    compounds = select_compounds(numbers, Options(), **arguments)
    assert len(compounds) == len(set(compounds)) == count
    assert all(len(compound.counts) > 1 for compound in compounds)


def test_select_compounds_adds_small_formulas_under_pressure():
    compounds = select_compounds([11, 17], Options(pressure_gpa=100, relaxer="chgnet"))
    assert {"NaCl", "Na2Cl", "Na3Cl", "NaCl3"} <= {compound.name for compound in compounds}
