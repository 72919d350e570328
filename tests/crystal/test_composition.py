import numpy as np
import pytest
from ase import Atoms
from ase.data import chemical_symbols
from ase.formula import Formula
from pymatgen.core import Composition

from ase_uflow.crystal.composition import (
    format_cell_formula,
    format_compound_name,
    parse_formula,
    parse_nominal_formula,
)

SILICA_FORMULAS = [
    "O2Si",
    " Si O2 ",
    "Si1O2",
    "SiO₂",
    "OSiO",
    Formula("SiO2"),
    {"Si": 1, "O": 2},
    {14: 1, 8: 2.0},
    Atoms("SiO2"),
]


@pytest.mark.parametrize(
    "formula", [*SILICA_FORMULAS, Composition("SiO2"), Composition({"Si4+": 1, "O2-": 2})], ids=repr
)
def test_parse_formula_accepts_equivalent_spellings(formula):
    assert parse_formula(formula).counts == {14: 1, 8: 2}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("Ca(OH)2", "CaO2H2"),
        ("K4[Fe(CN)6]", "K4FeC6N6"),
        ("(SiO2)3", "Si3O6"),
        ("CH3COOH", "C2H4O2"),
        ("LiOH·H2O", "LiO2H3"),
        ("CuSO4·5H2O", "CuSO9H10"),
        ("3CaO*Al2O3", "Ca3O6Al2"),
        ("NaN", "NaN"),
        ("C60", "C60"),
    ],
)
def test_parse_formula_merges_groups_and_repeated_elements(formula, expected):
    assert str(parse_formula(formula)) == expected


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Si02", "Did you mean SiO2"),
        ("Si0O2", "count that is 0"),
        ("", "empty"),
        ("X", "not an element"),
        ("Xx2", "not an element"),
        ("Fe3+", "charge"),
        ("Fe³⁺", "charge"),
        ("CuSO4.5H2O", "CuSO4·5H2O"),
        ("CuSO4 5H2O", "hydrate"),
        ("LiOH.H2O", "LiOH·H2O"),
        ("sio2", "SiO2 or SIO2"),
        ("nacl", "NaCl"),
        ("Li0.5CoO2", "LiCo2O4"),
        ("La0.7Sr0.3MnO3", "Only predict, solve, screen and generate take fractional amounts$"),
        ("Ca(OH2", "bracket"),
        ("Ca)OH(", "bracket"),
        ("Ca[OH)2", "bracket"),
        ("2", "number"),
        ("H" * 1000, "longer than"),
        ({"Si": 0}, "positive"),
        ({"Si": 0.5, "O": 1}, "SiO2"),
        (Atoms("X2"), "not an element"),
        (float("nan"), "be a string"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_parse_formula_reports_cause_of_rejection(formula, message):
    with pytest.raises(ValueError, match=message) as error:
        parse_formula(formula)
    assert str(error.value).startswith("formula must ")
    assert f"; got {repr(formula)[:100]}" in str(error.value)


def test_parse_formula_round_trips_random_formulas():
    rng = np.random.default_rng(0)
    for _ in range(300):
        counts = {int(number): int(rng.integers(1, 30)) for number in rng.choice(range(1, 119), 4, replace=False)}
        first, *rest = (f"{chemical_symbols[number]}{count}" for number, count in counts.items())
        doubled = {number: count * (2 if index else 1) for index, (number, count) in enumerate(counts.items())}
        composition = parse_formula(f"{first} [{''.join(rest)}]2")
        assert composition.counts == doubled
        assert parse_formula(composition.name) == composition


def test_parse_formula_accepts_or_rejects_random_text():
    rng = np.random.default_rng(1)
    accepted_count = 0
    for _ in range(3000):
        try:
            composition = parse_formula("".join(rng.choice(list("SiOCNaH012()[]·. +"), rng.integers(1, 7))))
        except ValueError:
            continue
        accepted_count += 1
        assert min(composition.counts.values()) > 0
    assert accepted_count > 50


@pytest.mark.parametrize("name", ["SiO2", "LiFePO4", "MgAl2O4", "BaLaTiO4", "NH3", "H2O", "XeF2", "Na1N1"])
def test_name_follows_iupac_order(name):
    assert parse_formula(dict(reversed(parse_formula(name).counts.items()))).name == name


def test_composition_reduces_to_one_formula_unit():
    composition = parse_formula("SiO2") * 3
    assert composition.atom_count == 9
    assert composition.formula_units == 3
    assert parse_nominal_formula(composition.reduced).format_amounts() == "1 Si, 2 O"


@pytest.mark.parametrize(
    "formula", ["Mn La0.7 Sr0.3 O3", {"La": 0.7, "Sr": 0.3, "Mn": 1, "O": 3}, Composition("La0.7Sr0.3MnO3")], ids=repr
)
def test_parse_nominal_formula_gives_one_canonical_name(formula):
    nominal = parse_nominal_formula(formula)
    assert nominal.is_fractional
    assert nominal.name == "Sr0.3La0.7MnO3"


def test_nominal_name_round_trips_random_fractions():
    rng = np.random.default_rng(2)
    for _ in range(300):
        numbers = rng.choice([1, 3, 7, 8, 9, 14, 17, 26, 57], 4, replace=False).tolist()
        nominal = parse_nominal_formula(
            {number: rng.integers(1, 60) / rng.choice([1, 3, 10, 100]) for number in numbers}
        )
        assert parse_nominal_formula(nominal.name) == nominal


def test_format_functions_follow_input_formula():
    atoms = Atoms("Pb2I6C2N2H12")
    assert format_compound_name(atoms) == "PbCNH6I3"
    atoms.info["input_formula"] = "CH3NH3PbI3"
    assert format_compound_name(atoms) == "CH3NH3PbI3"
    assert format_cell_formula(atoms) == "C2H12N2Pb2I6"
    atoms.symbols[0:2] = "Sn2"
    assert format_cell_formula(atoms) == parse_formula(atoms).name
