"""The formula check, with fixed structures in place of the generator's."""

import math

import pytest
from ase.build import bulk

from ase_uflow import solve
from ase_uflow.crystal.composition import parse_formula
from ase_uflow.diffraction import composition_check
from ase_uflow.diffraction.composition_check import enumerate_neighbours, find_decomposition
from tests.diffraction.helpers import build_cubic_perovskite, simulate_scan, stub_generator
from tests.helpers import build_rutile

pytestmark = pytest.mark.usefixtures("without_slow_sources")


def stub_neighbours(monkeypatch, structures):
    """Make the check receive each of `structures` when it requests that structure's formula."""
    by_formula = {parse_formula(atoms).reduced: atoms for atoms in structures}

    def select_structures(generator, compositions, count, seed):
        return [[by_formula[composition]] for composition in compositions if composition in by_formula]

    monkeypatch.setattr(composition_check, "generate_structures", select_structures)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("SrTiO", "SrTiO3"), ("Ce2O3", "CeO2"), ("Cu2O2", "Cu2O"), ("CaWO", "CaWO4"), ("LiTiO2", "TiO2")],
)
def test_enumerate_neighbours_includes_balanced_formula(formula, expected):
    neighbours = enumerate_neighbours(parse_formula(formula), 52)
    assert parse_formula(expected) in neighbours
    assert parse_formula(formula).reduced not in neighbours


def test_enumerate_neighbours_respects_max_atoms():
    assert max(neighbour.atom_count for neighbour in enumerate_neighbours(parse_formula("SrTiO3"), 5)) == 5


def test_find_decomposition_applies_lever_rule():
    enthalpies = {parse_formula(name): value for name, value in {"Mg": -1.0, "MgF2": -5.0, "Mg2F": -2.0}.items()}
    enthalpy, products = find_decomposition(parse_formula("MgF"), enthalpies)
    assert enthalpy == pytest.approx(0.25 * -1.0 + 0.75 * -5.0)
    assert [product.name for product in products] == ["Mg", "MgF2"]


@pytest.mark.parametrize("enthalpies", [{}, {parse_formula("Mg"): -1.0}])
def test_find_decomposition_returns_infinity_without_mixture(enthalpies):
    assert find_decomposition(parse_formula("MgF"), enthalpies) == (math.inf, [])


@pytest.mark.parametrize(
    ("formula", "candidate", "sample", "expected_name"),
    [
        ("Sr Ti O", build_cubic_perovskite("SrTiO", 3.905)[:3], build_cubic_perovskite("SrTiO", 3.905), "SrTiO3"),
        ("SrFeO2", build_cubic_perovskite("SrFeO", 3.85)[:4], build_cubic_perovskite("SrFeO", 3.85), "SrFeO3"),
        ("CeO", bulk("CeO", "zincblende", a=5.41), bulk("CeO2", "fluorite", a=5.41), "CeO2"),
    ],
    ids=["missing_counts", "balanced_formula", "heavy_cation"],
)
def test_solve_rejects_formula_if_neighbour_fits_better(monkeypatch, formula, candidate, sample, expected_name):
    stub_generator(monkeypatch, [candidate])
    stub_neighbours(monkeypatch, [sample])
    best = solve(formula, simulate_scan(sample), workers=1)
    assert best.solved is False
    assert best[0].info["solved"] is False
    assert f"{expected_name} explains the pattern better" in str(best)


def test_solve_rejects_formula_far_above_hull(monkeypatch):
    candidate, fluoride = bulk("MgF", "rocksalt", a=4.4), build_rutile()
    fluoride.symbols = ["Mg" if symbol == "Ti" else "F" for symbol in fluoride.symbols]
    stub_generator(monkeypatch, [candidate])
    stub_neighbours(monkeypatch, [fluoride, bulk("Mg")])
    monkeypatch.setattr("ase_uflow.diffraction.stopping.find_failed_criteria", lambda *_: [])
    (reason,) = solve("MgF", simulate_scan(candidate), workers=1).unsolved_reasons
    assert reason.startswith("MgF is implausible")
    assert "MgF2 + Mg" in reason


def test_solve_accepts_correct_formula_that_is_not_balanced(monkeypatch):
    sample = bulk("TiO", "rocksalt", a=4.25)
    stub_generator(monkeypatch, [sample])
    stub_neighbours(monkeypatch, [build_rutile(), bulk("TiO2", "fluorite", a=4.8), bulk("Ti")])
    monkeypatch.setattr("ase_uflow.diffraction.stopping.find_failed_criteria", lambda *_: [])
    monkeypatch.setattr(composition_check, "is_charge_balanced", lambda composition: composition.name == "TiO2")
    assert solve("TiO", simulate_scan(sample), workers=1).unsolved_reasons == []
