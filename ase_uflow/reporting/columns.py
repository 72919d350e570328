"""Rows of plain values for structures, and their formatting as table columns."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from ..crystal.average import find_average_crystal
from ..crystal.composition import format_cell_formula
from .conventional_cell import compute_lattice_parameters

type Row = dict[str, Any]
type CellFormatter = Callable[[Row], str]

MARGINAL_HULL_MARGIN_EV_PER_ATOM = 0.06  # a smaller `hull_margin` is within a potential's error
MIN_DISPLAYED_MOMENT_BOHR_MAGNETONS = 0.3
MEV_PER_EV = 1000
LATTICE_PARAMETER_KEYS = ("a", "b", "c", "alpha", "beta", "gamma")

PRESSURE_HEADING = "Pressure\nGPa"
FORMULA_HEADING = "Formula"
CELL_FORMULA_HEADING = "Cell\nformula"  # replaces FORMULA_HEADING where the rows also have a `compound`
REMARKS_HEADING = "Remarks"
REMARK_SEPARATOR = ", "


def build_row(
    atoms: Atoms, *, lowest_enthalpy_per_atom: float | None = None, excluded_keys: Collection[str] = ()
) -> Row:
    """Return the plain values that describe `atoms` in a table.

    Args:
        atoms: A structure. Its `info` supplies the keys of `info_keys.get_row_keys()`.
        lowest_enthalpy_per_atom: The reference for `above_lowest`, in eV/atom. None omits that key.
        excluded_keys: Keys of `info` to omit.

    Returns:
        The `info` values, and `cell` (the formula of the cell), `atoms` (its atom count), `volume_per_atom` (Å³),
        `LATTICE_PARAMETER_KEYS` (Å and degrees, of the conventional cell), `above_lowest` (eV/atom) and, if the
        calculator stores magnetic moments, `largest_moment` (Bohr magnetons). A disordered crystal also has
        `partial_sites`, the occupancies of its shared and partly empty sites.
    """
    row: Row = {
        "cell": format_cell_formula(atoms),
        "atoms": len(atoms),
        "volume_per_atom": float(atoms.cell.volume / len(atoms)),
    }
    row |= {key: atoms.info[key] for key in info_keys.get_row_keys() if key in atoms.info and key not in excluded_keys}
    if (average := find_average_crystal(atoms)) is not None:
        row["partial_sites"] = average.format_partial_sites() or "ordered"
    if lowest_enthalpy_per_atom is not None:
        row["above_lowest"] = atoms.info[info_keys.ENTHALPY_PER_ATOM] - lowest_enthalpy_per_atom
    if (magmoms := getattr(atoms.calc, "results", {}).get("magmoms")) is not None:
        row["largest_moment"] = float(np.abs(magmoms).max())
    return row | dict(zip(LATTICE_PARAMETER_KEYS, compute_lattice_parameters(atoms), strict=True))


def get_extrapolation_footnotes(structures: Iterable[Atoms], potential: str) -> list[str]:
    """Return a footnote that names `potential` if any of `structures` is marked as extrapolated; else an empty list."""
    if not any(atoms.info.get(info_keys.EXTRAPOLATED) for atoms in structures):
        return []
    return [f"Extrapolated: bonds are compressed beyond the validated range of {potential}. Check with DFT"]


def _make_formatter(key: str, format_spec: str = "", scale: float = 1) -> CellFormatter:
    """Return a function that formats `scale * row[key]`, and gives an empty string for a row without `key`."""
    return lambda row: format(row[key] * scale, format_spec) if key in row else ""


def _format_pressure_range(row: Row) -> str:
    return f"{row['from_gpa']:.1f} to {row['to_gpa']:.1f}" if "from_gpa" in row else ""


def _format_moment(row: Row) -> str:
    moment = row.get("largest_moment", 0)
    return f"{moment:.1f}" if moment > MIN_DISPLAYED_MOMENT_BOHR_MAGNETONS else ""


def _format_remarks(row: Row) -> str:
    remarks = [row.get("partial_sites", "")]
    if row.get(info_keys.LOWEST_ENTHALPY) and info_keys.PROBABILITY in row:  # in enthalpy order it is the first row
        remarks.append("lowest enthalpy")
    remarks += [key.format_remark(row) for key in info_keys.get_remark_keys()]
    if row.get(info_keys.HULL_MARGIN, np.inf) < MARGINAL_HULL_MARGIN_EV_PER_ATOM:
        remarks.append("marginal")
    if row.get("likelier"):
        remarks.append("likelier polymorph")
    if not row.get(info_keys.CONVERGED, True):
        remarks.append("NOT CONVERGED")
    remarks.append(row.get(info_keys.SOURCE, ""))
    return REMARK_SEPARATOR.join(filter(None, remarks))


def _get_heading(key_name: str) -> str:
    return next(key.column.heading for key in info_keys.get_column_keys() if key.column and key.name == key_name)


# The columns that follow the remarks. A table that is too wide shows them in a second block.
GEOMETRY_COLUMNS: dict[str, CellFormatter] = {
    "a\nÅ": _make_formatter("a", ".3f"),
    "b\nÅ": _make_formatter("b", ".3f"),
    "c\nÅ": _make_formatter("c", ".3f"),
    "\N{GREEK SMALL LETTER ALPHA}\n°": _make_formatter("alpha", ".1f"),
    "\N{GREEK SMALL LETTER BETA}\n°": _make_formatter("beta", ".1f"),
    "\N{GREEK SMALL LETTER GAMMA}\n°": _make_formatter("gamma", ".1f"),
    "Volume\nÅ³/atom": _make_formatter("volume_per_atom", ".2f"),
    _get_heading(info_keys.DIMENSIONALITY): info_keys.INFO_KEYS[info_keys.DIMENSIONALITY].format_cell,
    "Max moment\nμB": _format_moment,
}
# The columns that identify a row, most important first
IDENTIFIER_HEADINGS = (
    _get_heading(info_keys.RANK),
    PRESSURE_HEADING,
    FORMULA_HEADING,
    _get_heading(info_keys.SPACEGROUP_SYMBOL),
)


def _build_columns(*, has_compound: bool) -> dict[str, CellFormatter]:
    """Return the formatter of each column by heading, in display order."""
    derived_columns_before = {
        info_keys.COMPOUND: {PRESSURE_HEADING: _format_pressure_range},
        info_keys.SPACEGROUP_SYMBOL: {
            CELL_FORMULA_HEADING if has_compound else FORMULA_HEADING: lambda row: row.get("cell", "")
        },
        info_keys.FORMATION_ENTHALPY: {"Above lowest\nmeV/atom": _make_formatter("above_lowest", ".1f", MEV_PER_EV)},
    }
    columns: dict[str, CellFormatter] = {}
    for key in info_keys.get_column_keys():
        columns |= derived_columns_before.get(key.name, {})
        heading = _get_heading(key.name)
        if heading not in GEOMETRY_COLUMNS and (has_compound or key.name != info_keys.COMPOUND):
            columns[heading] = key.format_cell
    return columns | {REMARKS_HEADING: _format_remarks} | GEOMETRY_COLUMNS


def format_rows(rows: Sequence[Row]) -> list[dict[str, str]]:
    """Return the text of each row's cells by heading, omitting the columns that are empty in all `rows`."""
    columns = _build_columns(has_compound=any(info_keys.COMPOUND in row for row in rows))
    cells_by_heading = {heading: [format_cell(row) for row in rows] for heading, format_cell in columns.items()}
    cells_by_heading = {heading: cells for heading, cells in cells_by_heading.items() if any(cells)}
    return [{heading: cells[index] for heading, cells in cells_by_heading.items()} for index in range(len(rows))]
