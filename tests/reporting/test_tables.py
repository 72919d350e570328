import pytest

from ase_uflow.reporting.columns import format_rows
from ase_uflow.reporting.tables import GEOMETRY_TITLE, MAX_TABLE_WIDTH, format_html_table, format_text_table

COMMON_VALUES = {
    "cell": "Li4Fe4P4O16",
    "spacegroup_symbol": "P4_2/mnm",
    "spacegroup_number": 136,
    "structure_type": "olivine",
    "dimensionality": 3,
    "volume_per_atom": 10.36,
    "largest_moment": 3.8,
    "a": 10.332,
    "b": 6.011,
    "c": 14.692,
    "alpha": 90.0,
    "beta": 107.25,
    "gamma": 120.0,
    "extrapolated": True,
    "converged": False,
}
RANKED_VALUES = {"rank": 10, "enthalpy_per_atom": -11.6811, "above_lowest": 0.1044, "lowest_enthalpy": True}
TASK_VALUES = {
    "predict": RANKED_VALUES | {"probability": 0.335},
    "solve": RANKED_VALUES | {"fit": 0.987, "rwp": 0.123},
    "scan": {"from_gpa": 120.5, "to_gpa": 300.0},
    "hull": {"compound": "LiFePO4", "enthalpy_per_atom": -11.6811, "formation_enthalpy": -2.5, "energy_above_hull": 0},
}


@pytest.mark.parametrize("task", TASK_VALUES)
def test_format_text_table_fits_terminal_without_dropping_cells(task):
    (cells,) = format_rows([COMMON_VALUES | TASK_VALUES[task]])
    text = format_text_table("Title", [cells])
    assert max(map(len, text.splitlines())) <= MAX_TABLE_WIDTH
    for cell in cells.values():
        for fragment in cell.split(", "):
            assert fragment in text


def test_format_text_table_puts_identified_geometry_block_after_footnotes():
    text = format_text_table("Title", format_rows([COMMON_VALUES | TASK_VALUES["predict"]]), ["Footnote"])
    result_block, geometry_block = text.split(f"\n\n{GEOMETRY_TITLE}\n")
    assert result_block.endswith("\nFootnote")
    assert geometry_block.splitlines()[-1].split()[:3] == ["10", "Li4Fe4P4O16", "10.332"]


def test_format_text_table_keeps_narrow_table_in_one_block():
    text = format_text_table("Title", format_rows([{"cell": "Cu", "a": 3.6}]))
    assert GEOMETRY_TITLE not in text
    assert text.splitlines()[-1].split() == ["Cu", "3.600"]


def test_format_text_table_keeps_long_file_name_intact():
    source = "directory/" * 12 + "[bold]vasprun.xml"
    assert source in format_text_table("Title", format_rows([COMMON_VALUES | {"source": source}]))


def test_format_text_table_accepts_no_rows():
    assert format_text_table("Title", [], ["Footnote"]).split() == ["Title", "Footnote"]


def test_format_html_table_escapes_text():
    assert format_html_table("a < b", [{"x\ny": "<i>"}], ["&"]) == (
        "<table><caption>a &lt; b</caption><tr><th>x<br>y</th></tr><tr><td>&lt;i&gt;</td></tr></table><p>&amp;</p>"
    )
