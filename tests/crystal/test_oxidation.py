import pytest

from ase_uflow.crystal.composition import parse_formula
from ase_uflow.crystal.oxidation import is_charge_balanced


@pytest.mark.parametrize(("formula", "expected"), [("Fe2O3", True), ("LiFePO4", True), ("NaCl2", False)])
def test_is_charge_balanced_uses_common_states(formula, expected):
    assert is_charge_balanced(parse_formula(formula)) is expected
