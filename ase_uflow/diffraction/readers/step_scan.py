"""Text with a line "start step end" above a list of counts, as FullProf, DBWS and Rietica read it."""

import re

from ..pattern import PATTERN_LIMITS
from .header import parse_header
from .scan import Scan, compute_step_positions, parse_numbers

MAX_HEADER_LINE_COUNT = 20
SAMPLE_LINE_COUNT = 30
MIN_TABLE_ROW_COUNT = 10
MAX_STEP_DEGREES = 1.0
_NUMBER = r"([-+]?(?:\d++\.?\d*+|\.\d++))"
RANGE_LINE_REGEX = re.compile(rf"\s*{_NUMBER}[\s,]+{_NUMBER}[\s,]+{_NUMBER}(?![\d.eE])")
NUMBER_PAIR_REGEX = re.compile(rf"\s*{_NUMBER}(?:[eE][-+]?\d+)?[\s,]+[-+.]?\d")


def _is_table(lines: list[str]) -> bool:
    """Return whether `lines` start a table of at least two columns, of which the first is monotonic."""
    matches = filter(None, map(NUMBER_PAIR_REGEX.match, lines[:SAMPLE_LINE_COUNT]))
    first_column = [float(re.split(r"[\s,]", match[0].strip())[0]) for match in matches]
    is_monotonic = first_column in (sorted(first_column), sorted(first_column, reverse=True))
    return len(set(first_column)) >= MIN_TABLE_ROW_COUNT and is_monotonic


def parse_step_scan(text: str) -> list[Scan]:
    """Return the scan in `text`, or an empty list if `text` is in another format."""
    lines = text.split("\n", MAX_HEADER_LINE_COUNT + SAMPLE_LINE_COUNT)
    line_index = next((index for index, line in enumerate(lines) if NUMBER_PAIR_REGEX.match(line)), len(lines))
    if line_index >= min(len(lines), MAX_HEADER_LINE_COUNT) or not (match := RANGE_LINE_REGEX.match(lines[line_index])):
        return []
    start, step, stop = map(float, match.groups())
    is_range = 0 < step < MAX_STEP_DEGREES and start + PATTERN_LIMITS.min_span_degrees <= stop
    if not is_range or stop > PATTERN_LIMITS.max_two_theta_degrees or _is_table(lines[line_index + 1 :]):
        return []

    source = parse_header("\n".join([*lines[:line_index], lines[line_index][match.end() :]]))
    body = "\n".join(lines[line_index + 1 :])
    counts = parse_numbers(re.sub(r"(?m)^[ \t]*[!#].*", "", body))
    expected_count = round((stop - start) / step) + 1
    if not counts[expected_count:].any():  # zeros fill the last line
        counts = counts[:expected_count]
    return [Scan(compute_step_positions(start, step, stop, len(counts)), counts, source)]
