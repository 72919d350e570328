"""Find the axis, counts and counting-time columns of a table by their headings."""

import re
from typing import NamedTuple

from ...io.delimited import iterate_rows
from .scan import Axis, make_axis_error, make_neutron_error

MAX_HEADING_ROW_COUNT = 4  # units and comments may lie between the headings and the data

# Applied to a heading in lower case, with single spaces in place of brackets and underscores.
_LENGTH_UNIT = r"( ?(/|in |1/|inv|aa?\b|å|ang|nm|\ufffd|\$|\\|\^).*)?$"
TWO_THETA_REGEX = re.compile(
    r"(2|two)\W{0,2}(th|θ|\ufffd|t\b)|^(angle|tth|pos(ition)?\b|deg)|(scattering|diffraction) angle"
)
THETA_REGEX = re.compile(r"(theta|θ|th)( (in )?(deg|°).*)?$")
Q_REGEX = re.compile(rf"(scattering vector |momentum transfer )?\|?q\|?( values?)?{_LENGTH_UNIT}|scattering vector")
D_REGEX = re.compile(rf"d([ -]?(spacings?|space|values?|hkl))?{_LENGTH_UNIT}")
OTHER_AXIS_REGEX = re.compile(
    r"(omega|ω|phi|chi|khi|psi|azimuth\w*|r|pixels?|channels?|energy)( (deg\w*|°|rad|mm?|k?ev))?$"
    r"|omega\W?2|d\*|1/d\b|q[xyz]\b"
)
TIME_OF_FLIGHT_REGEX = re.compile(r"tof\b|time.of.flight")
COUNTS_REGEX = re.compile(r"inten|count(?!ing)|cps|^[iy]( ?(obs|exp|meas))?\b|^(obs|int\b|psd|signal)")
DERIVED_COUNTS_REGEX = re.compile(r"calc|back|bkg|diff\b|err|sig(?!nal)|esd|std|uncert|time|monitor")
COUNTING_TIME_REGEX = re.compile(r"time.?per.?step|(count(ing)?|step).?time")
INDEX_REGEX = re.compile(r"index|point|row|step|no?\.?|nr\.?|number")
RATE_REGEX = re.compile(r"cps|/ ?s\b|per s")
# A heading in a space-separated row: a word, with any bracketed unit or second word that belongs to it.
HEADING_REGEX = re.compile(
    r"(?i)\"[^\"]*\"|(?:(?:2|two) (?=th|θ)|d (?=spac|value))?[^\s(\[]+(?: ?(?:\([^)]*\)|\[[^\]]*\]|/ \S+))*"
)
_AXIS_REGEXES = {Axis.TWO_THETA: TWO_THETA_REGEX.search, Axis.Q: Q_REGEX.match, Axis.D_ANGSTROM: D_REGEX.match}


class ColumnLayout(NamedTuple):
    """The 0-based columns of a table. A column that the headings do not identify is None."""

    axis: Axis = Axis.UNLABELLED
    position_index: int | None = None
    counts_index: int | None = None
    time_index: int | None = None


def _normalize_heading(heading: str) -> str:
    heading = re.sub(r"^\W*chi_(?=q|i|2th|tth)", "", heading.lower())  # the prefix refers to the .chi format
    return " ".join(re.sub(r"[_()\[\]{}<>#\"',]", " ", heading).split())


def _find_axis(names: list[str]) -> tuple[Axis, int] | None:
    """Return the axis and the column of the most direct measure of the scattering angle among `names`."""
    for axis, match_name in (_AXIS_REGEXES | {Axis.THETA: THETA_REGEX.match}).items():
        for index, name in enumerate(names):
            if match_name(name) and not OTHER_AXIS_REGEX.match(name):
                return axis, index
    return None


def _apply_unit(axis: Axis, unit: str) -> Axis:
    """Return `axis` in the unit that the text `unit` names, if any."""
    is_nanometre = re.search(r"nm|nanomet", unit)
    if axis is Axis.TWO_THETA and re.search(r"\brad", unit):
        return Axis.TWO_THETA_RADIANS
    if axis is Axis.D_ANGSTROM and is_nanometre:
        return Axis.D_NANOMETRE
    if axis is Axis.Q and is_nanometre:
        return Axis.Q_PER_NANOMETRE
    if axis is Axis.Q and re.search(r"\ba+\b|å|angs|\ufffd", unit):
        return Axis.Q_PER_ANGSTROM
    return axis


def _find_counts(names: list[str]) -> int | None:
    matches = (COUNTS_REGEX.search(name) and not DERIVED_COUNTS_REGEX.search(name) for name in names)
    return next((index for index, is_match in enumerate(matches) if is_match), None)


def _split_headings(line: str, delimiter: str, column_indices: list[int], *, has_index: bool) -> list[str]:
    """Return the normalized headings in `line`, preferring a split that gives one for each data column."""
    line, column_count = re.sub(r"^ *[#!%/*]+\s*", "", line), len(column_indices)
    cells = [] if delimiter == " " else next((row for _, row in iterate_rows(line, delimiter)), [])
    if len(cells) > column_indices[-1] and (cells[column_indices[0]] or has_index):
        return [_normalize_heading(cells[index]) for index in column_indices]

    line = line.strip(" \t;'")
    splits = [cells] if len(cells) > 1 else []
    splits += [HEADING_REGEX.findall(line), re.split(r"\s{2,}|\t", line), re.split(r"[,;|]", line)]
    splits = [list(filter(None, map(_normalize_heading, split))) for split in splits]
    for names in splits:
        if len(names) == column_count:
            return names
    for names in splits:
        if has_index and len(names) == column_count - 1 > 1 and not INDEX_REGEX.fullmatch(names[0]):
            return ["", *names]
    return splits[0]


def _reject_other_axis(names: list[str]) -> None:
    for name in names:
        if TIME_OF_FLIGHT_REGEX.match(name):
            raise make_neutron_error(name)
        if OTHER_AXIS_REGEX.match(name):
            raise make_axis_error(name)


def _evaluate_heading_row(rows: list[list[str]], column_count: int) -> tuple[int, ColumnLayout]:
    """Return a score from 0 (not a heading row) to 4 for `rows[0]`, and the layout that it names.

    The other `rows` lie between it and the data, and may hold units.
    """
    names = rows[0]
    counts_index, found_axis, is_aligned = _find_counts(names), _find_axis(names), len(names) == column_count
    # A title can contain a word such as "D" or "angle", so an axis counts only in the first column or beside counts.
    if found_axis is None or (counts_index is None and found_axis[1] > 0 and found_axis[0] is not Axis.TWO_THETA):
        if is_aligned and (counts_index is not None or len(rows) == 1):
            _reject_other_axis(names[: counts_index or 1])
        return int(is_aligned and counts_index is not None), ColumnLayout(counts_index=counts_index)

    axis, position_index = found_axis
    units = " ".join(row[position_index] for row in rows if len(row) == len(names))
    if not is_aligned:  # only the first two columns can be identified
        is_heading = position_index == 0 and (counts_index is not None or axis is Axis.TWO_THETA)
        return 2 * is_heading, ColumnLayout(_apply_unit(axis, units), 0, 1 if counts_index == 1 else None)
    if counts_index is None:
        is_heading = position_index < column_count - 1  # the counts follow the axis
        return 3 * is_heading, ColumnLayout(_apply_unit(axis, units), position_index)
    time_index = next((index for index, name in enumerate(names) if COUNTING_TIME_REGEX.search(name)), None)
    is_rate = RATE_REGEX.search(names[counts_index])
    return 4, ColumnLayout(_apply_unit(axis, units), position_index, counts_index, None if is_rate else time_index)


def find_column_layout(
    header_lines: list[str], delimiter: str, column_indices: list[int], *, has_index: bool
) -> ColumnLayout:
    """Return the columns that the last few of `header_lines` name.

    Args:
        header_lines: The non-empty lines above the data.
        delimiter: The separator of the data's cells.
        column_indices: The cells of a line that hold data. The result's indices refer to this list.
        has_index: Whether the first column is a row number, which spreadsheets and pandas leave without a heading.
    """
    lines = header_lines[-MAX_HEADING_ROW_COUNT:]
    rows = [_split_headings(line, delimiter, column_indices, has_index=has_index) for line in lines]
    candidates = [_evaluate_heading_row(rows[index:], len(column_indices)) for index in reversed(range(len(rows)))]
    return max([(0, ColumnLayout()), *candidates], key=lambda candidate: candidate[0])[1]


def find_axis_by_label(label: str) -> Axis:
    """Return the axis that a complete line such as "Q (Inverse Nanometres)" names."""
    name = _normalize_heading(label)
    if found_axis := _find_axis([name]):
        return _apply_unit(found_axis[0], name)
    _reject_other_axis([name.partition(" ")[0].replace("radial", "r")])
    return Axis.UNLABELLED
