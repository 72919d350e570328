"""Properties of `predict` that hold for any reasonable weights."""

import numpy as np
import pandas
import pytest
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter

from ase_uflow import predict, screen
from ase_uflow.calculators import by_name
from ase_uflow.crystal.symmetry.detection import find_primitive_cell, find_spacegroup, to_spglib_cell

CANDIDATE_COUNT = 16


def get_all_structures(ranking):
    return [*ranking, *(atoms for atoms, _ in ranking.rejected)]


def has_abandoned_candidate(ranking):
    return any(reason.startswith("not pursued") for _, reason in ranking.rejected)


@pytest.fixture(scope="module")
def magnesia():
    return predict("MgO", n=CANDIDATE_COUNT, workers=1)


def test_predict_leaves_probability_for_other_structures(magnesia):
    probabilities = [atoms.info["probability"] for atoms in magnesia]
    assert probabilities == sorted(probabilities, reverse=True)
    assert probabilities[0] > probabilities[-1]
    assert 0 < sum(probabilities) < 1
    assert "in order of probability, by chgnet-r2scan-d3" in str(magnesia)
    assert f"None of these: {1 - sum(probabilities):.0%}" in str(magnesia)


def test_predict_reports_known_type_of_each_result(magnesia):
    assert {type(atoms.info["known_type"]) for atoms in magnesia} == {bool}
    assert magnesia[0].info["known_type"]


def test_predict_accounts_for_every_candidate(magnesia):
    assert sum(atoms.info["candidates"] for atoms in get_all_structures(magnesia)) == CANDIDATE_COUNT


def test_predict_marks_the_lowest_enthalpy(magnesia):
    (marked,) = [atoms for atoms in magnesia if atoms.info["lowest_enthalpy"]]
    enthalpies = [atoms.info.get("enthalpy_per_atom", 0) for atoms in get_all_structures(magnesia)]
    assert marked.info["enthalpy_per_atom"] == min(enthalpies)


def test_predict_returns_converged_primitive_cells_of_exact_symmetry(magnesia):
    for atoms in magnesia:
        assert find_spacegroup(atoms, 1e-5)[0] == atoms.info["spacegroup_number"]
        assert len(find_primitive_cell(to_spglib_cell(atoms), 1e-3)[2]) == len(atoms)
        assert len(atoms.get_magnetic_moments()) == len(atoms)
        copy = atoms.copy()
        copy.calc = by_name()
        assert np.linalg.norm(FrechetCellFilter(copy).get_forces(), axis=1).max() < 0.0201


def test_predict_only_extends_the_ranking_for_a_larger_top(magnesia):
    extended = predict("MgO", n=CANDIDATE_COUNT, top=7, workers=1)
    assert len(extended) == 7
    # The last result is replaced by the lowest enthalpy if that is not listed otherwise.
    shared_count = len(magnesia) - magnesia[-1].info["lowest_enthalpy"]
    assert extended[:shared_count] == magnesia[:shared_count]


def test_predict_is_independent_of_workers_and_relax_all():
    serial, parallel, complete = (
        predict("MgO", n=12, z=2, top=2, order="enthalpy", **options)
        for options in ({"workers": 1}, {"workers": 2}, {"workers": 1, "relax_all": True})
    )
    assert [atoms.get_potential_energy() for atoms in serial] == [atoms.get_potential_energy() for atoms in parallel]
    assert serial[0].info["enthalpy_per_atom"] <= serial[1].info["enthalpy_per_atom"]
    assert serial[0].info["spacegroup_number"] == complete[0].info["spacegroup_number"] == 225
    assert has_abandoned_candidate(serial)
    assert not has_abandoned_candidate(complete)


def test_predict_keeps_the_requested_spacegroup():
    (atoms,) = predict("SiO2", n=3, z=3, spacegroup=154, top=1, workers=1)
    assert find_spacegroup(atoms, 1e-6)[0] in (154, 180)


@pytest.mark.parametrize(
    ("options", "expected_order"),
    [
        ({}, "probability"),
        ({"pressure_gpa": 5}, "enthalpy"),
        ({"relaxer": EMT()}, "enthalpy"),
        ({"ranker": "chgnet"}, "enthalpy"),
        ({"relaxer": EMT(), "order": "probability"}, "probability"),
    ],
)
def test_predict_selects_the_default_order(options, expected_order):
    ranking = predict("Cu", n=3, workers=1, **options)
    assert ranking.order == expected_order
    assert ("probability" in ranking[0].info) == (not options)


@pytest.mark.parametrize(
    "options", [{"relaxer": "chgnet"}, {"checkpoint": "mp20"}, {"pressure_gpa": 2}, {"ranker": EMT()}], ids=str
)
def test_predict_omits_probabilities_that_were_not_fitted(options):
    ranking = predict("AlCu", n=2, z=1, order="probability", workers=1, **options)
    assert not any("probability" in atoms.info for atoms in [*ranking, *(atoms for atoms, _ in ranking.rejected)])
    assert "not calibrated" in str(ranking)
    assert "None of these" not in str(ranking)


def test_predict_gives_an_element_the_result_of_screen(tmp_path):
    options = {"n": 1, "relaxer": EMT(), "workers": 1}
    predicted, screened = predict("Ni", **options), screen(["Ni"], tmp_path / "nickel.db", **options).structures("Ni")
    assert len(predicted) > 1  # one generated candidate, and the reference structures
    assert [atoms.info["spacegroup_number"] for atoms in predicted] == [
        atoms.info["spacegroup_number"] for atoms in screened
    ]
    assert predicted[0].info["enthalpy_per_atom"] == pytest.approx(screened[0].info["enthalpy_per_atom"])


@pytest.mark.parametrize(("pressure_gpa", "is_extrapolated"), [(10, False), (300, True)])
def test_predict_reports_extrapolation(pressure_gpa, is_extrapolated):
    ranking = predict("MgO", n=2, z=1, top=1, pressure_gpa=pressure_gpa, workers=1)
    assert ("Extrapolated" in str(ranking)) == is_extrapolated


def test_ranking_rows_hold_ranks_and_lattice_parameters(magnesia):
    table = pandas.DataFrame(magnesia.rows())
    assert list(table["rank"]) == [1, 2, 3, 4, 5]
    assert table["above_lowest"].min() == 0
    assert (table[["a", "b", "c", "alpha", "beta", "gamma"]] > 0).all(axis=None)
    assert f"{table['a'][0]:.2f}"[:3] in str(magnesia)


def test_ranking_displays_in_a_notebook(magnesia, tmp_path):
    assert magnesia._repr_html_().count("<tr>") == 6
    assert magnesia.plot(tmp_path / "ranking.png")._repr_png_().startswith(b"\x89PNG")
