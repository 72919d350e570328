import re
from fractions import Fraction

import pytest

from ase_uflow.crystal.formula_corrections import suggest_capitalisations
from ase_uflow.crystal.formula_parser import parse_amounts

THIRD = Fraction(1, 3)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("La0.7Sr0.3MnO3", {"La": "0.7", "Sr": "0.3", "Mn": 1, "O": 3}),
        ("La₀.₇Sr₀.₃MnO₃", {"La": "0.7", "Sr": "0.3", "Mn": 1, "O": 3}),
        ("Li0.5CoO2", {"Li": "0.5", "Co": 1, "O": 2}),
        ("Li.89Ti2O4", {"Li": "0.89", "Ti": 2, "O": 4}),
        ("Fe0.950O", {"Fe": "0.95", "O": 1}),
        ("LiNi1/3Mn1/3Co1/3O2", {"Li": 1, "Ni": THIRD, "Mn": THIRD, "Co": THIRD, "O": 2}),
        ("LiNi(1/3)Mn⅓Co(1/3)O2", {"Li": 1, "Ni": THIRD, "Mn": THIRD, "Co": THIRD, "O": 2}),
        ("Li[NiMnCo]1/3O2", {"Li": 1, "Ni": THIRD, "Mn": THIRD, "Co": THIRD, "O": 2}),
        ("(Mg0.9Fe0.1)2SiO4", {"Mg": "1.8", "Fe": "0.2", "Si": 1, "O": 4}),
        ("(ZrO2)0.92(Y2O3)0.08", {"Zr": "0.92", "O": "2.08", "Y": "0.16"}),
        ("CaSO4·0.5H2O", {"Ca": 1, "S": 1, "O": "4.5", "H": 1}),
        ("CaSO4·½H2O", {"Ca": 1, "S": 1, "O": "4.5", "H": 1}),
        ("YBa2Cu3O6.9", {"Y": 1, "Ba": 2, "Cu": 3, "O": "6.9"}),
        ("BaTiO2.4H0.6", {"Ba": 1, "Ti": 1, "O": "2.4", "H": "0.6"}),
        ("LaO0.9F0.1FeAs", {"La": 1, "O": "0.9", "F": "0.1", "Fe": 1, "As": 1}),
    ],
)
def test_parse_amounts_returns_exact_fractions(formula, expected):
    assert parse_amounts(formula) == {symbol: Fraction(amount) for symbol, amount in expected.items()}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("YBa2Cu3O7-x", "YBa2Cu3O6.9"),
        ("YBa₂Cu₃O₇₋δ", "YBa2Cu3O6.9"),
        ("La1-xSrxMnO3", "La0.9Sr0.1MnO3"),
        ("LixCoO2", "Li0.1CoO2"),
        ("Nd2-xCexCuO4+d", "Nd1.9Ce0.1CuO4.1"),
        ("Li3xLa0.67-xTiO3", "Li0.3La0.57TiO3"),
        ("Y3Al5O12:Ce", "Y2.97Ce0.03Al5O12"),
        ("Al2O3:Cr3+", "Al1.98Cr0.02O3"),
        ("SnO2:F", "SnO1.98F0.02"),
        ("Ti-6Al-4V", "Ti0.862Al0.102V0.036"),
        ("α-Fe2O3", "Fe2O3"),
        ("beta-Ga2O3", "Ga2O3"),
        ("2H-MoS2", "MoS2"),
        ("MAPbI3", "CH3NH3PbI3"),
        ("FA0.8Cs0.2PbI3", "(CH(NH2)2)0.8Cs0.2PbI3"),
        ("0.7BiFeO3-0.3BaTiO3", "(BiFeO3)0.7(BaTiO3)0.3"),
        ("(Mg,Fe)2SiO4", "(Mg0.5Fe0.5)2SiO4"),
        ("La0,7Sr0,3MnO3", "La0.7Sr0.3MnO3"),
        ("La0.7Sr0.3Mn03", "La0.7Sr0.3MnO3"),
        ("la0.7sr0.3ti", "La0.7Sr0.3Ti"),
        ("CuSO4.5H2O", "CuSO4·5H2O"),
        ("CaSO4.0.5H2O", "CaSO4·0.5H2O"),
        ("CoCl2.6NH3", "CoCl2·6NH3"),
        ("Al2O3.2SiO2", "Al2O3·2SiO2"),
        ("silicon", "Si"),
        ("cocrfeni", "CoCrFeNi"),
    ],
)
def test_parse_amounts_suggests_valid_correction(formula, expected):
    with pytest.raises(ValueError, match=rf" {re.escape(expected)}\??$"):
        parse_amounts(formula)
    assert parse_amounts(expected)


@pytest.mark.parametrize("name", ["calcite", "barite", "quartz", "perovskite"])
def test_parse_amounts_asks_for_formula_instead_of_name(name):
    with pytest.raises(ValueError, match=r"not a name or an abbreviation$"):
        parse_amounts(name)


@pytest.mark.parametrize(
    "formula", ["Fe0.950", "Fe0.0O", "Fe1/0O", "Fe0.95(2)O", "Fe1/2/3O", "Fe0.5.O", "Fe(2)O3", "Fe-Ni"]
)
def test_parse_amounts_rejects_malformed_amounts(formula):
    with pytest.raises(ValueError, match=r"^formula must "):
        parse_amounts(formula)


def test_suggest_capitalisations_prefers_two_letter_symbols():
    assert suggest_capitalisations("co2", 4) == ["Co2", "CO2"]
