"""GSAS powder data (.gsas, .gsa, .fxye, .xra, .raw), as described in the GSAS manual (LAUR 86-748)."""

import re

import numpy as np

from ..pattern import validate_point_count
from .header import parse_header
from .scan import (
    Scan,
    compute_step_positions,
    make_area_map_error,
    make_neutron_error,
    parse_number_table,
    parse_numbers,
)

CENTIDEGREES_PER_DEGREE = 100
FIELD_WIDTH = 8
RECORD_WIDTH = 80
COUNTER_COUNT_WIDTH = 2  # an STD field starts with the number of counters, whose mean count follows
MAX_POINT_COUNT_ERROR = 1  # some beamlines declare the number of steps
ANGLE_BIN_TYPES = ("CONS", "CONST")
TIME_OF_FLIGHT_BIN_TYPES = ("TIME_MAP", "RALF", "SLOG", "LOG6")
COLUMN_RECORD_TYPES = ("FXY", "FXYE")
BANK_REGEX = re.compile(r"(?m)^BANK[ \t]+\d+[ \t]+(?P<point_count>\d+)[ \t]+\d+[ \t]+(?P<bin_type>\S+)(?P<rest>.*)")


def _parse_fixed_width_counts(body: str, record_type: str) -> np.ndarray:
    """Return the counts of STD records, or of ESD records, in which each count is followed by its uncertainty."""
    first_column, stride = (COUNTER_COUNT_WIDTH, FIELD_WIDTH) if record_type == "STD" else (0, 2 * FIELD_WIDTH)
    records = [line[:RECORD_WIDTH].rstrip() for line in body.split("\n")]
    if any(len(record) % FIELD_WIDTH for record in records):  # some converters do not keep the field width
        return parse_numbers(body)[:: stride // FIELD_WIDTH]
    fields = (
        record[start + first_column : start + FIELD_WIDTH].strip() or "0"
        for record in records
        for start in range(0, len(record), stride)
    )
    return parse_numbers(" ".join(fields))


def parse_gsas(text: str) -> list[Scan]:
    """Parse a file with one bank of constant-wavelength data."""
    banks = list(BANK_REGEX.finditer(text))
    if not banks:
        raise ValueError("a GSAS BANK line must give the numbers of points and records, and the bin type; got fewer")
    bank, words = banks[0], banks[0]["rest"].split()
    if bank["bin_type"] in TIME_OF_FLIGHT_BIN_TYPES:
        raise make_neutron_error(f"time-of-flight bins ({bank['bin_type']})")
    source = parse_header(text[: bank.start()])
    if len(banks) > 1:
        raise make_area_map_error(f"{len(banks)} GSAS banks")
    record_type = words.pop() if words and words[-1][-1].isalpha() else "STD"
    if (
        bank["bin_type"] not in ANGLE_BIN_TYPES
        or record_type not in ("STD", "ESD", *COLUMN_RECORD_TYPES)
        or len(words) < 2
    ):
        raise ValueError(
            "a GSAS bank must have CONST bins in 2θ with a start and a step, and STD, ESD, FXY or FXYE records; "
            f"got {' '.join(bank[0].split())!r}"
        )

    validate_point_count(point_count := int(bank["point_count"]))
    body = re.sub(r"(?m)^#.*|\x1a", "", text[bank.end() :])
    if record_type in COLUMN_RECORD_TYPES:
        centidegrees, counts = parse_number_table(body).T[:2]
    else:
        start, step = parse_numbers(" ".join(words[:2]))
        counts = _parse_fixed_width_counts(body, record_type)
        if not counts[point_count + RECORD_WIDTH // FIELD_WIDTH :].any():
            counts = counts[:point_count]  # the last record is padded
        centidegrees = compute_step_positions(start, step, None, len(counts))
    if abs(len(counts) - point_count) > MAX_POINT_COUNT_ERROR:
        raise ValueError(
            f"the GSAS bank must have {point_count} points; got {len(counts)}. "
            f"The file may be truncated, or its records are not {record_type}"
        )
    return [Scan(centidegrees / CENTIDEGREES_PER_DEGREE, counts, source)]
