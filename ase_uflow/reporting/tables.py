"""Rendering of formatted rows as a table, for a terminal or a notebook."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from .columns import GEOMETRY_COLUMNS, IDENTIFIER_HEADINGS, REMARK_SEPARATOR, REMARKS_HEADING

type FormattedRows = Sequence[Mapping[str, str]]

MAX_TABLE_WIDTH = 100  # characters
COLUMN_GAP = 2  # characters
RENDER_WIDTH = 400  # characters; wide enough that rich never truncates a cell
GEOMETRY_TITLE = "Lattice parameters of the conventional cell"


def _is_numeric_column(rows: FormattedRows, heading: str) -> bool:
    return all(re.fullmatch(r"[-+\d.%e ±/]*", row.get(heading, "")) for row in rows)


def _measure_width(rows: FormattedRows, headings: Sequence[str]) -> int:
    """Return the width in characters of a table of the columns `headings`."""
    columns = ([heading, *(row.get(heading, "") for row in rows)] for heading in headings)
    widths = [max(len(line) for cell in cells for line in cell.split("\n")) for cells in columns]
    return sum(widths) + COLUMN_GAP * (len(widths) - 1)


def _wrap_remarks(text: str, width: int) -> str:
    """Break `text` into lines of at most `width` characters, between remarks only."""
    first_remark, *other_remarks = text.split(REMARK_SEPARATOR)
    lines = [first_remark]
    for remark in other_remarks:
        joined = lines[-1] + REMARK_SEPARATOR + remark
        if len(joined) <= width:
            lines[-1] = joined
        else:
            lines.append(remark)
    return "\n".join(lines)


def _render_lines(rows: FormattedRows, headings: Sequence[str]) -> list[str]:
    """Return the lines of a table of the columns `headings`, with the remarks wrapped to fit `MAX_TABLE_WIDTH`."""
    if REMARKS_HEADING in headings:
        other_headings = [heading for heading in headings if heading != REMARKS_HEADING]
        width = MAX_TABLE_WIDTH - _measure_width(rows, other_headings) - COLUMN_GAP
        rows = [{**row, REMARKS_HEADING: _wrap_remarks(row.get(REMARKS_HEADING, ""), width)} for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, justify="right" if _is_numeric_column(rows, heading) else "left")
    for row in rows:
        table.add_row(*(row.get(heading, "") for heading in headings))
    console = Console(
        markup=False, highlight=False, emoji=False, color_system=None, force_jupyter=False, width=RENDER_WIDTH
    )
    with console.capture() as capture:
        console.print(table)
    return [line.rstrip() for line in capture.get().splitlines()]


def _select_identifier_headings(rows: FormattedRows, other_headings: Sequence[str]) -> list[str]:
    """Return the first identifier column of `rows`, and as many further ones as fit beside `other_headings`."""
    headings = [heading for heading in IDENTIFIER_HEADINGS if heading in rows[0]]
    while len(headings) > 1 and _measure_width(rows, [*headings, *other_headings]) > MAX_TABLE_WIDTH:
        headings.pop()
    return headings


def format_text_table(title: str, rows: FormattedRows, footnotes: Sequence[str] = ()) -> str:
    """Return `title`, a plain-text table with the columns of `rows[0]`, and `footnotes`.

    If the table is wider than `MAX_TABLE_WIDTH`, the geometry columns move to a second table below the footnotes.
    Cells are never truncated, so a long file name can still exceed that width.
    """
    headings = list(rows[0]) if rows else []
    geometry_headings = [heading for heading in headings if heading in GEOMETRY_COLUMNS]
    if not geometry_headings or _measure_width(rows, headings) <= MAX_TABLE_WIDTH:
        return "\n".join([title, *_render_lines(rows, headings), *footnotes])
    result_lines = _render_lines(rows, [heading for heading in headings if heading not in geometry_headings])
    geometry_lines = _render_lines(rows, [*_select_identifier_headings(rows, geometry_headings), *geometry_headings])
    return "\n".join([title, *result_lines, *footnotes, "", GEOMETRY_TITLE, *geometry_lines])


def _format_html_row(tag: str, cells: Iterable[str]) -> str:
    escaped_cells = (html.escape(cell).replace("\n", "<br>") for cell in cells)
    return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in escaped_cells) + "</tr>"


def format_html_table(title: str, rows: FormattedRows, footnotes: Sequence[str] = ()) -> str:
    """Return an HTML table of `rows` with the caption `title`, followed by a paragraph for each of `footnotes`."""
    header = _format_html_row("th", rows[0] if rows else [])
    body = "".join(_format_html_row("td", row.values()) for row in rows)
    paragraphs = "".join(f"<p>{html.escape(footnote)}</p>" for footnote in footnotes)
    return f"<table><caption>{html.escape(title)}</caption>{header}{body}</table>{paragraphs}"
