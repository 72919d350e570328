"""Delimited text tables, as spreadsheets export them or people type them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

DELIMITERS = ",;\t|"
SPREADSHEET_ERROR_PATTERN = r"#(N/A|REF!|NAME\?|VALUE!|DIV/0!|NUM!|NULL!)"  # starts with "#" but is not a comment
MAX_HEADER_ROW = 30  # titles and comments may precede the header
MAX_CELL_LENGTH = 2**24  # a cell may hold a complete CIF


class TableHeader(NamedTuple):
    """The header row of a table. `selected_column` is the normalized name of the column that was searched for."""

    delimiter: str
    line_number: int
    cells: list[str]
    selected_column: str

    @property
    def column_names(self) -> list[str]:
        """The header cells in lower case, with underscores between words."""
        return [_normalize_column_name(cell) for cell in self.cells]


class TableRow(NamedTuple):
    """A data row: its 1-based first line, its `value` in the selected column, and all its `cells` by column name."""

    line_number: int
    value: str
    cells: dict[str, str]


def read_text(path: Path) -> str:
    """Read `path` as UTF-8, dropping a byte-order mark and replacing invalid bytes."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError(f"{path}: the file must be UTF-8 text; got null bytes. Save it as UTF-8 CSV")
    return text


def iterate_rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yield the 1-based first line number and the stripped cells of each row. `strict` rejects malformed quoting."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line_number = 1
    try:
        for cells in reader:
            yield line_number, [cell.strip() for cell in cells]
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line_number}: a quotation mark is not closed. Remove or double it") from error


def _normalize_column_name(cell: str) -> str:
    return "_".join(cell.lstrip("#").lower().replace("-", " ").split())


def find_header(text: str, column_names: Sequence[str]) -> TableHeader | None:
    """Return the first row that contains one of `column_names`, which are in order of preference, or None."""
    for delimiter in sorted(DELIMITERS, key=text.count, reverse=True):
        for line_number, cells in islice(iterate_rows(text, delimiter), MAX_HEADER_ROW):
            row_names = [_normalize_column_name(cell) for cell in cells]
            if selected_column := next((name for name in column_names if name in row_names), None):
                if row_names.count(selected_column) > 1:
                    raise ValueError(f"line {line_number}: two columns are named {selected_column!r}. Rename one")
                return TableHeader(delimiter, line_number, cells, selected_column)
    return None


def _is_comment(first_cell: str, selected_value: str) -> bool:
    """Return whether a row is a comment.

    A row that starts with "#" is data if it has a separate selected value (as "#1,MgO"), if the cell is a spreadsheet
    error, or if the value has several lines (a CIF may start with a comment).
    """
    if not first_cell.startswith("#") or re.match(SPREADSHEET_ERROR_PATTERN, first_cell):
        return False
    return selected_value in ("", first_cell) and "\n" not in selected_value


def parse_data_rows(text: str, header: TableHeader) -> list[TableRow]:
    """Return the rows of `text` below `header`, except blank rows, comments and repeated headers."""
    body = "".join(io.StringIO(text).readlines()[header.line_number :])
    body = re.sub(r'(?m)" +(?=[,;|\t]|$)', '"', body)  # strict parsing rejects spaces after a closing quote
    column_names, rows = header.column_names, []
    for line_number, cells in iterate_rows("\n" * header.line_number + body, header.delimiter, strict=True):
        cells_by_name = dict(zip(column_names, cells, strict=False))
        value = cells_by_name.get(header.selected_column, "")
        if any(cells) and cells != header.cells and not _is_comment(cells[0], value):
            rows.append(TableRow(line_number, value, cells_by_name))
    return rows


def parse_table(text: str, column_names: Sequence[str]) -> list[TableRow] | None:
    """Return the data rows below a header that contains one of `column_names`; None if there is no such header."""
    header = find_header(text, column_names)
    return None if header is None else parse_data_rows(text, header)
