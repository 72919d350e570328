"""Predictions of well-known compounds with the shipped weights."""

import numpy as np
import pytest
from ase.filters import FrechetCellFilter

from ase_uflow import predict, scan_pressure
from ase_uflow.calculators import by_name


@pytest.fixture(scope="module")
def titania():
    return predict("TiO2", workers=1)


def get_structure_types(ranking):
    return {atoms.info.get("structure_type") for atoms in ranking}


def test_predict_ranks_molybdenite_first():
    (best,) = predict("MoS2", top=1, workers=1)
    assert best.info["spacegroup_number"] == 194
    assert best.info["dimensionality"] == 2
    assert best.cell.volume / len(best) == pytest.approx(17.7, rel=0.05)
    assert best.info["structure_type"] == "molybdenite"  # other polytypes have the same space group


@pytest.mark.parametrize(
    ("formula", "expected_type"),
    [("Y3Al5O12", "garnet"), ("Nd2Fe14B", "Nd2Fe14B"), ("BaFe12O19", "magnetoplumbite"), ("Be3Al2Si6O18", "beryl")],
)
def test_predict_ranks_large_cells_first(formula, expected_type):
    (best,) = predict(formula, n=4, top=1, workers=1)
    assert best.info["structure_type"] == expected_type
    assert best.info["known_type"] is True


@pytest.mark.parametrize(("symbol", "expected_group"), [("Mg", 194), ("Co", 194), ("Fe", 229), ("Al", 225)])
def test_predict_ranks_the_lattice_of_a_metal_first(symbol, expected_group):
    assert predict(symbol, n=5, top=1, workers=1)[0].info["spacegroup_number"] == expected_group


def test_predict_lists_rutile_and_anatase(titania):
    assert get_structure_types(titania) >= {"rutile", "anatase"}
    assert 0.5 < sum(atoms.info["probability"] for atoms in titania) < 1


def test_predict_includes_the_lowest_enthalpy_in_a_short_ranking(titania):
    short = predict("TiO2", top=2, workers=1)
    (marked,) = [atoms for atoms in short if atoms.info["lowest_enthalpy"]]
    structures = [*short, *(atoms for atoms, _ in short.rejected)]
    assert marked.info["enthalpy_per_atom"] == min(atoms.info.get("enthalpy_per_atom", 0) for atoms in structures)
    assert short[0] == titania[0]


@pytest.mark.parametrize(
    ("formula", "expected_types"),
    [
        ("ZnS", {"zincblende", "wurtzite"}),
        ("ZnO", {"zincblende", "wurtzite"}),
        ("C", {"graphite", "diamond"}),
    ],
)
def test_predict_lists_common_polymorphs_despite_polytypes(formula, expected_types):
    assert get_structure_types(predict(formula, workers=1)) >= expected_types


def test_predict_finds_the_perovskite_of_strontium_titanate():
    ranking = predict("SrTiO3", n=20, top=3, order="enthalpy", workers=1)
    supercell = ranking[0].repeat(2)
    distances = supercell.get_all_distances(mic=True)
    bonds = distances[np.ix_(supercell.symbols == "Ti", supercell.symbols == "O")] < 2.3
    assert (bonds.sum(axis=1) == 6).all()
    assert (bonds.sum(axis=0) == 2).all()
    assert supercell.cell.volume / len(supercell) == pytest.approx(11.9, abs=0.3)
    enthalpies = [atoms.info["enthalpy_per_atom"] for atoms in ranking]
    assert enthalpies == sorted(enthalpies)
    assert sum(atoms.info["candidates"] for atoms in [*ranking, *(atoms for atoms, _ in ranking.rejected)]) == 20
    for atoms in ranking:
        atoms.calc = by_name()
        assert np.linalg.norm(FrechetCellFilter(atoms).get_forces(), axis=1).max() < 0.0201


def test_scan_pressure_finds_the_transition_of_sodium_chloride():
    (transition,) = scan_pressure("NaCl", [0, 10, 20, 40], n=8, workers=1).transitions
    assert transition.before.info["structure_type"] == "rock salt"
    assert transition.after.info["structure_type"] == "CsCl"
