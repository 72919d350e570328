"""Rigaku files: .ras, .rasx and .asc."""

import re
from collections.abc import Mapping
from xml.etree import ElementTree

from ase.data import chemical_symbols

from ..pattern import validate_point_count
from .containers import decode_text
from .scan import (
    Scan,
    Source,
    compute_step_positions,
    get_number,
    make_area_map_error,
    parse_number_table,
    parse_numbers,
    validate_scan_axis,
)

RASX_MEMBER_REGEX = re.compile(r"(?P<directory>.*Data\d+/)Profile\d+\.txt$")
MONOCHROMATOR_REGEX = re.compile(r"\b(Ge|Si) ?\(?\d{3}|(?i:johansson|k.?a(lpha)?.?1)")
RAS_OPTICS_KEYS = ("HW_I_MONOCHRO_NAME_INTERNAL", "HW_I_PRIMARY_NAME_INTERNAL", "MEAS_COND_OPT_ATTR")
# The conditions of a .rasx file are those of a .ras file, some of them as XML elements.
RAS_KEYS_BY_RASX_PATH = {
    "XrayGenerator/TargetName": "HW_XG_TARGET_NAME",
    "XrayGenerator/WaveType": "MEAS_COND_XG_WAVE_TYPE",
    "XrayGenerator/WavelengthKalpha1": "HW_XG_WAVE_LENGTH_ALPHA1",
    "XrayGenerator/WavelengthKalpha2": "HW_XG_WAVE_LENGTH_ALPHA2",
    "XrayGenerator/WavelengthKbeta": "HW_XG_WAVE_LENGTH_BETA",
    "Optics/Attribute": "MEAS_COND_OPT_ATTR",
    "ScanInformation/AxisName": "MEAS_SCAN_AXIS_X_INTERNAL",
    "ScanInformation/Step": "MEAS_SCAN_STEP",
    "ScanInformation/Speed": "MEAS_SCAN_SPEED",
    "ScanInformation/SpeedUnit": "MEAS_SCAN_SPEED_UNIT",
    "ScanInformation/IntensityUnit": "MEAS_SCAN_UNIT_Y",
}
SECONDS_PER_MINUTE = 60


def _compute_counting_time(speed: float | None, speed_unit: str, step: float | None, counts_unit: str) -> float | None:
    """Return the seconds per point. `speed` is in degrees per minute or in seconds per step."""
    if "cps" in counts_unit.lower():
        return 1.0
    if "deg" not in speed_unit.lower():
        return speed
    return SECONDS_PER_MINUTE * abs(step) / speed if speed and step else None


def _parse_ras_source(fields: Mapping[str, str]) -> Source | None:
    line = fields.get("MEAS_COND_XG_WAVE_TYPE", "")
    if line == "Kb" and (beta := get_number(fields, "HW_XG_WAVE_LENGTH_BETA")):
        return Source(beta)
    # The selected line is only a label, so it decides only if the file does not describe its optics.
    optics = " ".join(fields.get(key, "") for key in RAS_OPTICS_KEYS).strip() or line
    return Source.from_tube(
        get_number(fields, "HW_XG_WAVE_LENGTH_ALPHA1") or fields.get("HW_XG_TARGET_NAME"),
        get_number(fields, "HW_XG_WAVE_LENGTH_ALPHA2"),
        has_monochromator=bool(MONOCHROMATOR_REGEX.search(optics)),
    )


def _build_ras_scans(ranges: list[tuple[dict[str, str], str]]) -> list[Scan]:
    """Build a scan from the header fields and the table (2θ, counts, attenuation factor) of each range."""
    scans = []
    for fields, body in ranges:
        if len(ranges) > 1 and (step_axis := fields.get("MEAS_3DE_STEP_AXIS_INTERNAL", "").strip()):
            raise make_area_map_error(f"{len(ranges)} scans at different {step_axis}")
        validate_scan_axis(fields.get("MEAS_SCAN_AXIS_X_INTERNAL") or fields.get("MEAS_SCAN_AXIS_X", ""))
        counting_time = _compute_counting_time(
            get_number(fields, "MEAS_SCAN_SPEED"),
            fields.get("MEAS_SCAN_SPEED_UNIT", "deg/min"),
            get_number(fields, "MEAS_SCAN_STEP"),
            fields.get("MEAS_SCAN_UNIT_Y", ""),
        )
        table = parse_number_table(body)
        scans.append(Scan(table[:, 0], table[:, 1:3].prod(axis=1), _parse_ras_source(fields), counting_time))
    return scans


def parse_ras(text: str) -> list[Scan]:
    """Parse a .ras file, in which each range has a header of lines `*KEY "value"` and a table."""
    *sections, remainder = text.split("*RAS_INT_END")
    if "*RAS_INT_START" in remainder:
        raise ValueError("a scan must end with *RAS_INT_END; got the end of the file. The file may be truncated")
    ranges, fields = [], {}
    for header, _, body in (section.partition("*RAS_INT_START") for section in sections):
        fields = fields | dict(re.findall(r'(?m)^\*(\w+)[ \t]+"(.*)"', header))
        ranges.append((fields, body))
    return _build_ras_scans(ranges)


def _parse_rasx_conditions(content: bytes) -> dict[str, str]:
    root = ElementTree.fromstring(content)
    pairs = ([element.text or "" for element in pair] for pair in root.iterfind("RASHeader/Pair"))
    fields = {pair[0].lstrip("*"): pair[1] for pair in pairs if len(pair) == 2}
    return fields | {key: text for path, key in RAS_KEYS_BY_RASX_PATH.items() if (text := root.findtext(f".//{path}"))}


def parse_rasx(members: Mapping[str, bytes]) -> list[Scan]:
    """Parse the members of a .rasx archive, which has a directory with a table and its conditions for each range."""
    profiles = list(filter(None, map(RASX_MEMBER_REGEX.match, members)))
    validate_point_count(sum(members[profile.string].count(b"\n") for profile in profiles))
    conditions = {name.rpartition("/")[0] + "/": content for name, content in members.items() if "Conditions" in name}
    ranges = []
    for profile in profiles:
        content = conditions.get(profile["directory"])
        ranges.append((_parse_rasx_conditions(content) if content else {}, decode_text(members[profile.string])))
    return _build_ras_scans(ranges)


def _parse_asc_source(fields: Mapping[str, str]) -> Source | None:
    alpha1, alpha2, atomic_number = (get_number(fields, key) for key in ("WAVE_LENGTH1", "WAVE_LENGTH2", "TARGET"))
    if alpha1 and "BETA" in fields.get("XRAY_CHAR", "").upper():
        return Source(alpha1)
    anode = dict(enumerate(chemical_symbols)).get(int(atomic_number)) if atomic_number else fields.get("TARGET")
    optics = fields.get("I_MONOCHRO") or fields.get("XRAY_CHAR", "")
    return Source.from_tube(alpha1 or anode, alpha2, has_monochromator=bool(MONOCHROMATOR_REGEX.search(optics)))


def parse_asc(text: str) -> list[Scan]:
    """Parse an .asc file: lines `*KEY = value`, and the counts of each range up to `*END`."""
    scans, fields = [], {}
    for section in re.split(r"(?m)^\*END\b", text):
        fields = fields | dict(re.findall(r"(?m)^\*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*$", section))
        if not re.search(r"(?m)^\*START\b", section):
            continue
        validate_scan_axis(fields.get("SCAN_AXIS", ""))
        counts = parse_numbers(re.sub(r"(?m)^[*#].*", "", section))
        start, step, stop, speed = (get_number(fields, key) for key in ("START", "STEP", "STOP", "SPEED"))
        if (point_count := get_number(fields, "COUNT")) not in (None, len(counts)):
            raise ValueError(f"the scan must have {point_count:g} points; got {len(counts)}. The file may be truncated")
        is_complete = start is not None and step and stop and abs(start + step * (len(counts) - 1) - stop) < abs(step)
        angles = compute_step_positions(start, step, stop if is_complete else None, len(counts))
        counting_time = _compute_counting_time(speed, fields.get("SPEED_DIM", ""), step, fields.get("YUNIT", ""))
        scans.append(Scan(angles, counts, _parse_asc_source(fields), counting_time))
    return scans
