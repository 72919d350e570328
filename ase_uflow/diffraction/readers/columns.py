"""Text with one point per line: .xy, .xye, .csv, RRUFF, and the output of Fit2D and pyFAI."""

import re
import reprlib
import unicodedata
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from ...io.delimited import iterate_rows
from ..pattern import PATTERN_LIMITS
from .header import parse_header
from .headings import ColumnLayout, find_axis_by_label, find_column_layout
from .scan import Axis, Scan, UnknownFormatError

DELIMITERS = ";\t| ,"  # in order of preference, since a comma may be a decimal mark
SAMPLE_LINE_COUNT = 200
MAX_LINE_LENGTH = 100_000
CHIPLOT_HEADER_LINE_COUNT = 4  # the title, the x label, the y label and the number of points
NUMBER_REGEX = re.compile(r"[-+]?(\d+([.,' ]\d+)*\.?|[.,]\d+)([eE][-+]?\d+)?")
QUOTABLE_ROW_REGEX = re.compile(r'[ ,"]*[-+.\d]')
MASKED_VALUE_REGEX = re.compile(r"(?i)|[-+]?nan|-?1\.#(ind|qnan)0*|#?n/?a|null|none|-+|[?.]|masked")


class _Row(NamedTuple):
    line_number: int
    cells: list[str]


def _is_data_row(cells: list[str]) -> bool:
    values = list(filter(None, cells))[:2]
    if len(values) < 2 or not NUMBER_REGEX.fullmatch(values[0]):
        return False
    return bool(NUMBER_REGEX.fullmatch(values[1]) or MASKED_VALUE_REGEX.fullmatch(values[1]))


def _split_rows(text: str, delimiter: str) -> list[_Row]:
    """Return the non-empty rows. Empty cells are kept, except between spaces."""
    if delimiter == " ":
        lines = (line.split() for line in text.replace('"', "").split("\n"))
        return [_Row(line_number, cells) for line_number, cells in enumerate(lines, 1) if cells]
    if '"' in text:  # quotation marks matter only around numbers with a comma, and may be unbalanced in a comment
        text = "\n".join(
            line if delimiter == "," and QUOTABLE_ROW_REGEX.match(line) else line.replace('"', "")
            for line in text.split("\n")
        )
    return [_Row(line_number, cells) for line_number, cells in iterate_rows(text, delimiter) if any(cells)]


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that yields the most data rows near the end of the file."""
    sample = "\n".join([line for line in lines if line.strip(DELIMITERS)][-SAMPLE_LINE_COUNT:])
    return max(DELIMITERS, key=lambda mark: sum(_is_data_row(row.cells) for row in _split_rows(sample, mark)))


def _remove_empty_columns(rows: list[_Row]) -> tuple[list[_Row], list[int]]:
    """Return `rows` without the columns that are empty throughout, and the original indices of the other columns."""
    used_indices = sorted({index for row in rows for index, cell in enumerate(row.cells) if cell})
    if not any("" in row.cells for row in rows):
        return rows, used_indices
    value_counts = {sum(map(bool, row.cells)) for row in rows}
    if len(value_counts) == 1 and (value_count := value_counts.pop()) < len(used_indices):
        # Tabs that align the columns vary in number by row.
        return [_Row(row.line_number, list(filter(None, row.cells))) for row in rows], list(range(value_count))
    rows = [_Row(number, [cells[index] for index in used_indices if index < len(cells)]) for number, cells in rows]
    return rows, used_indices


def _get_cells(rows: list[_Row], index: int) -> list[str]:
    return [row.cells[index] if index < len(row.cells) else "" for row in rows]


def _parse_column(rows: list[_Row], index: int, *, has_decimal_comma: bool) -> np.ndarray:
    """Return the numbers in column `index`, with NaN for masked values."""
    translation = str.maketrans(",", ".", ".' ") if has_decimal_comma else str.maketrans("", "", ",' ")
    values = np.full(len(rows), np.nan)
    for row_index, (row, cell) in enumerate(zip(rows, _get_cells(rows, index), strict=True)):
        if NUMBER_REGEX.fullmatch(cell):
            values[row_index] = float(cell.translate(translation))
        elif not MASKED_VALUE_REGEX.fullmatch(cell):
            raise ValueError(
                f"line {row.line_number} must have numbers for 2θ and counts; got {reprlib.repr(row.cells)}"
            )
    return values


def _has_index_column(rows: list[_Row]) -> bool:
    """Return whether the first column numbers the rows, from 0 or 1."""
    cells = _get_cells(rows[:SAMPLE_LINE_COUNT], 0)
    return len(cells) > 2 and any(cells == list(map(str, range(start, start + len(cells)))) for start in (0, 1))


def _find_position_column(rows: list[_Row], counts_index: int | None) -> int:
    """Return the first column that holds neither row numbers nor the counts."""
    has_index = _has_index_column(rows)
    index = next(index for index in count(int(has_index)) if index != counts_index)
    if has_index and len(rows[0].cells) == 2:
        raise ValueError("the table must have a column of 2θ; got only row numbers and one other column")
    return index


def _find_counts_column(rows: list[_Row], position_index: int, *, has_decimal_comma: bool) -> int:
    """Return the first column after the axis that is not monotonic, as θ, d and a counting time are."""
    indices = range(position_index + 1, len(rows[0].cells))
    for index in indices if len(indices) > 1 else ():
        is_numeric = NUMBER_REGEX.fullmatch(rows[0].cells[index]) or MASKED_VALUE_REGEX.fullmatch(rows[0].cells[index])
        if is_numeric and not _is_monotonic(_parse_column(rows, index, has_decimal_comma=has_decimal_comma)):
            return index
    return position_index + 1


def _is_monotonic(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return not ((steps > 0).any() and (steps < 0).any())


def _is_chiplot(lines: list[str], point_count: int) -> bool:
    """Return whether `lines` start with the header of a Fit2D .chi file, whose last line is the number of points."""
    count_line = "".join(lines[CHIPLOT_HEADER_LINE_COUNT - 1 : CHIPLOT_HEADER_LINE_COUNT])
    match = re.fullmatch(r"\s*(\d+)[\s,;]*(\d?)\s*", count_line)
    return (
        bool(match) and not NUMBER_REGEX.match(lines[2].strip()) and (not match[2] or int(match[1]) == point_count - 1)
    )


def _split_table(text: str) -> tuple[str, list[_Row], ColumnLayout]:
    """Return the header, the data rows, and the columns that the header names."""
    lines = text.split("\n")
    if (line_length := max(map(len, lines))) > MAX_LINE_LENGTH:
        raise UnknownFormatError(f"the file must have one point per line; got a line of {line_length:,} characters")
    delimiter = _detect_delimiter(lines)
    rows = _split_rows(text, delimiter)
    data_indices = [index for index, row in enumerate(rows) if _is_data_row(row.cells)]
    if not data_indices:
        raise UnknownFormatError("the file must contain columns of numbers; got none")
    rows, axis = rows[data_indices[0] : data_indices[-1] + 1], Axis.UNLABELLED
    rows = [row for row in rows if NUMBER_REGEX.fullmatch(next(filter(None, row.cells)))]
    if _is_chiplot(lines, len(rows)):
        rows = [row for row in rows if row.line_number > CHIPLOT_HEADER_LINE_COUNT] or rows
        axis = find_axis_by_label(lines[1])
    header_lines = [line for line in lines[: rows[0].line_number - 1] if line.strip(DELIMITERS + '"')]
    rows, column_indices = _remove_empty_columns(rows)
    if axis is Axis.UNLABELLED:
        layout = find_column_layout(header_lines, delimiter, column_indices, has_index=_has_index_column(rows))
    else:
        layout = ColumnLayout(axis, position_index=0, counts_index=1)
    return "\n".join(header_lines), rows, layout


def _validate_positions(positions: np.ndarray, *, has_heading: bool) -> None:
    """Refuse a column that cannot be a scan axis. Without a heading, the file is then in some other format."""
    minimum = PATTERN_LIMITS.min_point_count
    if not has_heading and not _is_monotonic(positions):
        raise UnknownFormatError("the first column must be monotonic, as in one scan; got values that rise and fall")
    if not has_heading and len(positions) < minimum:
        raise UnknownFormatError(f"the scan must have at least {minimum} points; got {len(positions)}")
    if (positions == np.round(positions)).all() and 1 < len(np.unique(positions)) <= len(positions) / 2:
        raise ValueError(
            "the angles must differ; got repeated integers. Do not use a comma as both decimal mark and separator"
        )


def parse_columns(text: str) -> list[Scan]:
    """Parse a table with any header, delimiter and decimal mark."""
    header, rows, layout = _split_table(unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-"))
    source, position_index, counts_index = parse_header(header), layout.position_index, layout.counts_index
    if position_index is None:
        position_index = _find_position_column(rows, counts_index)
    has_decimal_comma = "," in "".join(_get_cells(rows, position_index))  # an angle has no thousands separator
    if counts_index is None:
        counts_index = _find_counts_column(rows, position_index, has_decimal_comma=has_decimal_comma)

    parse_column = partial(_parse_column, rows, has_decimal_comma=has_decimal_comma)
    positions, counts = parse_column(position_index), parse_column(counts_index)
    _validate_positions(positions, has_heading=layout.position_index is not None)
    times = None if layout.time_index is None else parse_column(layout.time_index)
    return [Scan(positions, counts, source, times, layout.axis)]
