import pytest
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator

from ase_uflow import info_keys
from ase_uflow.reporting.columns import LATTICE_PARAMETER_KEYS, build_row, format_rows, get_extrapolation_footnotes


def test_build_row_reports_conventional_lattice_of_primitive_cell():
    row = build_row(bulk("NaCl", "rocksalt", a=5.64))
    assert [row[key] for key in LATTICE_PARAMETER_KEYS] == pytest.approx([5.64, 5.64, 5.64, 90, 90, 90])
    assert row["cell"] == "NaCl"
    assert row["atoms"] == 2
    assert row["volume_per_atom"] == pytest.approx(5.64**3 / 8)


@pytest.mark.parametrize(("symprec", "expected_c"), [(0.1, 3.0066), (0.001, 3.02)])
def test_build_row_uses_symprec_of_structure(symprec, expected_c):
    atoms = bulk("Po", "sc", a=3)
    atoms.set_cell([3, 3, 3.02])
    atoms.info["symprec"] = symprec
    assert build_row(atoms)["c"] == pytest.approx(expected_c, abs=1e-3)


def test_build_row_selects_info_and_derives_values():
    atoms = bulk("Fe")
    atoms.info = {"rank": 2, "enthalpy_per_atom": -8.0, "uflow_seed": 0}
    atoms.calc = SinglePointCalculator(atoms, magmoms=[-2.2])
    row = build_row(atoms, lowest_enthalpy_per_atom=-8.25, excluded_keys=["rank"])
    assert row["enthalpy_per_atom"] == -8
    assert row["above_lowest"] == 0.25
    assert row["largest_moment"] == 2.2
    assert "rank" not in row
    assert "uflow_seed" not in row


def test_format_rows_orders_columns_and_omits_empty_ones():
    row = {"above_lowest": 0.0044, "cell": "Ti2O4", "a": 4.6, "probability": 0.335, "rank": 1, "largest_moment": 0.01}
    (cells,) = format_rows([row])
    assert list(cells.items()) == [
        ("#", "1"),
        ("Probability", "33.5%"),
        ("Formula", "Ti2O4"),
        ("Above lowest\nmeV/atom", "4.4"),
        ("a\nÅ", "4.600"),
    ]


def test_format_rows_distinguishes_compound_from_cell_formula():
    assert format_rows([{"compound": "TiO2", "cell": "Ti2O4"}]) == [{"Formula": "TiO2", "Cell\nformula": "Ti2O4"}]


def test_format_rows_shows_new_info_key(monkeypatch):
    column = info_keys.Column("Band gap\neV", "{:.1f}")
    key = info_keys.InfoKey("band_gap", "Band gap", "eV", None, column, None, True, info_keys.CsvTable.NONE)
    monkeypatch.setitem(info_keys.INFO_KEYS, key.name, key)
    atoms = bulk("Si")
    atoms.info["band_gap"] = 1.12
    assert format_rows([build_row(atoms)])[0]["Band gap\neV"] == "1.1"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"lowest_enthalpy": True, "probability": 0.1}, "lowest enthalpy"),
        ({"lowest_enthalpy": True}, None),
        ({"unstable": True, "polytypes": 3}, "unstable, 3 more stackings"),
        ({"hull_margin": 0.05}, "marginal"),
        ({"hull_margin": 0.07}, None),
        ({"likelier": True}, "likelier polymorph"),
        ({"converged": False, "source": "a.cif"}, "NOT CONVERGED, a.cif"),
    ],
)
def test_format_rows_builds_remarks(row, expected):
    assert format_rows([row])[0].get("Remarks") == expected


def test_get_extrapolation_footnotes_names_potential_only_if_extrapolated():
    atoms = bulk("Cu")
    assert get_extrapolation_footnotes([atoms], "chgnet") == []
    atoms.info["extrapolated"] = True
    (footnote,) = get_extrapolation_footnotes([atoms], "chgnet")
    assert "chgnet" in footnote
