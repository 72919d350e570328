import ast

import pytest

from ase_uflow import info_keys
from ase_uflow.info_keys import INFO_KEYS, Column, CsvTable, Stage
from tests.helpers import REPOSITORY_ROOT

# Users' files store these names.
RANKING_KEYS = {
    *("rank", "order", "probability", "lowest_enthalpy", "polytypes", "enthalpy_per_atom", "compound"),
    *("formation_enthalpy", "energy_above_hull", "hull_margin", "energy"),
}
RELAXATION_KEYS = {
    *("potential", "potential_probe", "relaxer", "pressure_gpa", "converged", "relaxation_steps", "enthalpy_history"),
    *("failure", "failure_kind", "candidates", "unstable", "distortion_of", "extrapolated"),
    *("spacegroup_number", "spacegroup_symbol", "symprec", "spacegroup", "structure_type", "dimensionality"),
    *("fit", "rwp", "solved", "wavelength", "zero_shift"),
}
PERMANENT_KEYS = {
    *("source", "uflow_checkpoint", "uflow_weights", "uflow_steps", "uflow_seed", "uflow_index", "uflow_draws"),
    *("uflow_prior", "uflow_spacegroup", "uflow_probability", "uflow_template", "uflow_cell_atoms"),
}
STORED_KEYS = RANKING_KEYS | RELAXATION_KEYS | PERMANENT_KEYS


def test_table_contains_stored_keys():
    assert set(INFO_KEYS) >= STORED_KEYS


def test_constants_are_upper_case_keys():
    assert [getattr(info_keys, name.upper()) for name in INFO_KEYS] == list(INFO_KEYS)


@pytest.mark.parametrize(
    ("stage", "expected"), [(Stage.RANKING, RELAXATION_KEYS | PERMANENT_KEYS), (Stage.RELAXATION, PERMANENT_KEYS)]
)
def test_remove_invalidated_keys_retains_valid_and_user_keys(stage, expected):
    info = dict.fromkeys([*STORED_KEYS, "user_key"])
    info_keys.remove_invalidated_keys(info, stage)
    assert set(info) == expected | {"user_key"}


@pytest.mark.parametrize(
    ("table", "specific_keys"),
    [
        (CsvTable.CAMPAIGN, ["probability", "structure_type", "dimensionality"]),
        (CsvTable.HULL, ["formation_enthalpy", "energy_above_hull", "hull_margin"]),
    ],
)
def test_get_csv_keys_preserves_column_order(table, specific_keys):
    common_keys = ["rank", "spacegroup_number", "spacegroup_symbol", "symprec", "enthalpy_per_atom", "potential"]
    common_keys += ["pressure_gpa", "converged", "candidates"]
    assert [name for name in info_keys.get_csv_keys(table) if name in STORED_KEYS] == common_keys + specific_keys


@pytest.mark.parametrize(
    ("name", "row", "expected"),
    [
        ("probability", {"probability": 0.5}, "50.0%"),
        ("energy_above_hull", {"energy_above_hull": 0.0123}, "12.3"),
        ("spacegroup_symbol", {"spacegroup_symbol": "Pnma", "spacegroup_number": 62}, "Pnma (62)"),
        ("dimensionality", {"dimensionality": 0}, "0D"),
        ("fit", {}, ""),
    ],
)
def test_format_cell_applies_template_and_scale(name, row, expected):
    assert INFO_KEYS[name].format_cell(row) == expected


def test_format_remark_requires_truthy_value():
    assert INFO_KEYS["polytypes"].format_remark({"polytypes": 2}) == "2 more stackings"
    assert INFO_KEYS["unstable"].format_remark({"unstable": False}) == ""


def test_define_registers_key_with_every_consumer(monkeypatch):
    monkeypatch.setattr(info_keys, "INFO_KEYS", dict(INFO_KEYS))
    name = info_keys._define("gap", Stage.RELAXATION, "Band gap", column=Column("Gap"), remark="gap", csv=CsvTable.HULL)
    assert name in info_keys.get_invalidated_keys(Stage.RELAXATION)
    assert name in info_keys.get_row_keys()
    assert name in info_keys.get_csv_keys(CsvTable.HULL)
    assert info_keys.get_column_keys()[-1].name == name
    assert info_keys.get_remark_keys()[-1].name == name


def find_literal_info_keys(tree):
    """Yield each string literal that indexes `info` or is the key argument of one of its methods."""
    for node in ast.walk(tree):
        match node:
            case (
                ast.Subscript(value=mapping, slice=ast.Constant(value=key))
                | ast.Call(func=ast.Attribute(value=mapping), args=[ast.Constant(value=key), *_])
            ) if ast.unparse(mapping).rpartition(".")[2] == "info":
                yield key


def test_library_uses_constants_for_info_keys():
    violations = [
        f"{path.name}: {key}"
        for path in (REPOSITORY_ROOT / "ase_uflow").rglob("*.py")
        for key in find_literal_info_keys(ast.parse(path.read_bytes()))
        if key in INFO_KEYS
    ]
    assert violations == []
