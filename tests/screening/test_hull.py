import pytest

from ase_uflow import UFlowError
from ase_uflow.screening.export import RowError
from ase_uflow.screening.hull import Hull

from .helpers import build_screened_structure

COEFFICIENTS = {"log_prior": 1.0, "enthalpy": -60.0}


def build_lithium_oxygen_hull(*compounds, coefficients=None):
    elements = [build_screened_structure("Li", -1.0), build_screened_structure("O", -3.0)]
    return Hull(["Li", "O"], [*elements, *compounds], coefficients=coefficients)


def test_hull_computes_formation_enthalpies_and_margins():
    """Without LiO, the hull at its composition is at 0.75 * -1.0; without Li2O, it is at 2/3 * -0.78."""
    hull = build_lithium_oxygen_hull(
        build_screened_structure("Li2O", -5 / 3 - 1.0),
        build_screened_structure("LiO", -2 - 0.78),
        build_screened_structure("LiO2", -7 / 3 - 0.42),
    )
    row_by_compound = {row["compound"]: row for row in hull.rows()}
    assert [atoms.info["compound"] for atoms in hull.stable] == ["Li2O", "LiO", "Li", "O"]
    assert row_by_compound["LiO"]["formation_enthalpy"] == pytest.approx(-0.78)
    assert row_by_compound["LiO"]["hull_margin"] == pytest.approx(0.03)
    assert row_by_compound["Li2O"]["hull_margin"] == pytest.approx(0.48)
    assert row_by_compound["LiO2"]["energy_above_hull"] == pytest.approx(0.1)
    assert "hull_margin" not in row_by_compound["LiO2"]
    assert hull.footnotes[0].startswith("Marginal")
    assert row_by_compound["LiO2"]["decomposition"] == "LiO + O"
    assert "decomposition" not in row_by_compound["LiO"]
    assert "LiO + O" in str(hull)


def test_get_decomposition_returns_atomic_fractions():
    hull = build_lithium_oxygen_hull(build_screened_structure("Li2O", -3.0))
    assert hull.get_decomposition("LiO") == pytest.approx({"Li2O": 0.75, "O": 0.25})
    assert hull.get_decomposition("Li4O2") == pytest.approx({"Li2O": 1})
    with pytest.raises(ValueError, match="formula must contain only the elements Li, O; got 'LiF'"):
        hull.get_decomposition("LiF")


@pytest.mark.parametrize(
    ("potential", "correction"),
    [("nequix-oam", -0.229), ("nequix-oam-d3", -0.229), ("chgnet", 0), ("chgnet-r2scan-d3", 0), ("emt", 0)],
)
def test_hull_corrects_only_raw_energies_and_only_once(potential, correction):
    enthalpies = {"Li": 0, "O": 0, "Li2O": -1}
    structures = [build_screened_structure(*item, potential=potential) for item in enthalpies.items()]
    for _ in range(2):
        hull = Hull(["Li", "O"], structures)
        assert hull.stable[0].info["formation_enthalpy"] == pytest.approx(-1 + correction)
        assert hull.stable[0].info["enthalpy_per_atom"] == -1
    assert ("MP2020" in str(hull)) == bool(correction)


@pytest.mark.parametrize(
    ("energy_above_hull", "prior", "coefficients", "is_listed"),
    [
        (0.02, 0.4, COEFFICIENTS, True),
        (0.04, 0.4, COEFFICIENTS, False),
        (0.02, 0.2, COEFFICIENTS, False),
        (0.02, 0.4, {}, False),
    ],
)
def test_rows_lists_likelier_polymorph(energy_above_hull, prior, coefficients, is_listed):
    hull = build_lithium_oxygen_hull(
        build_screened_structure("LiO", -3.0, uflow_prior=0.1),
        build_screened_structure("LiO", -3.0 + energy_above_hull, uflow_prior=prior),
        coefficients=coefficients,
    )
    likelier_energies = [row["energy_above_hull"] for row in hull.rows() if row.get("likelier")]
    assert likelier_energies == pytest.approx([energy_above_hull] if is_listed else [])
    assert ("likelier polymorph" in str(hull)) == is_listed


def test_hull_reports_why_element_is_missing():
    with pytest.raises(UFlowError, match="got none of O: out of memory"):
        Hull(["Li", "O"], [build_screened_structure("Li", -1.0)], [RowError(2, "O", "out of memory")])


def test_hull_displays_as_html():
    assert "<caption>Li-O by test at 0 GPa</caption>" in build_lithium_oxygen_hull()._repr_html_()


def test_plot_labels_stable_compounds_of_ternary_hull():
    enthalpies = {"Li": 0, "Fe": 0, "O": 0, "Li2O": -2, "FeO": -1, "LiFeO2": -2, "LiFe": 0.5}
    hull = Hull(["Li", "Fe", "O"], [build_screened_structure(*item) for item in enthalpies.items()])
    axes = hull.plot().axes[0]
    assert {text.get_text() for text in axes.texts} == set(enthalpies) - {"LiFe"}
    assert [0.5, 0.75**0.5 / 2] in axes.collections[0].get_offsets().tolist()
