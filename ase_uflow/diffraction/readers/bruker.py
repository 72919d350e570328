"""Bruker's text and XML files: .uxd and .brml."""

import re
from collections.abc import Mapping
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from ..pattern import validate_point_count
from .bruker_raw import build_source, mask_blank_counts
from .scan import (
    Scan,
    Source,
    compute_step_positions,
    get_number,
    make_area_map_error,
    make_axis_error,
    parse_number_table,
    parse_numbers,
    validate_scan_axis,
)

BRML_MEMBER_REGEX = re.compile(r"(^|/)RawData\d+\.xml$")
BRML_MONOCHROMATOR_REGEX = re.compile(r"(?i)monochromator|johansson|channel.?cut")
BRML_DOUBLET_OPTICS_REGEX = re.compile(r"(?i)graphite|mirror")
UXD_DATA_MARKER_REGEX = re.compile(r"(?m)^_(2THETA)?(COUNTS|CPS)\b.*")
UXD_FIELD_REGEX = re.compile(r"(?m)^_(\w+)[ \t]*=[ \t]*'?([^'\n]*)")
UXD_TEXT_LINE_REGEX = re.compile(r"(?m)^[ \t]*[_;].*")


def parse_uxd(text: str) -> list[Scan]:
    """Parse a .uxd file. A marker such as `_2THETACOUNTS` names the columns of a range; fields carry over."""
    header, *parts = UXD_DATA_MARKER_REGEX.split(text)
    scans, fields = [], {}
    for has_angles, unit, section in zip(parts[0::3], parts[1::3], parts[2::3], strict=True):
        fields |= dict(UXD_FIELD_REGEX.findall(header))
        header, body = section, UXD_TEXT_LINE_REGEX.sub("", section)  # the next range's fields follow the numbers
        validate_scan_axis(fields.get("DRIVE", ""))
        if has_angles:
            angles, counts = parse_number_table(body).T[:2]
        else:
            counts = parse_numbers(body)
            angles = compute_step_positions(
                get_number(fields, "START"), get_number(fields, "STEPSIZE"), None, len(counts)
            )
        alpha1, alpha2, beta, ratio, used_wavelength, monochromator_code = (
            get_number(fields, key) for key in ("WL1", "WL2", "WL3", "WLRATIO", "RANGE_WL", "MONOCHROMATOR")
        )
        source = build_source(alpha1 or fields.get("ANODE"), alpha2, ratio, beta, used_wavelength, monochromator_code)
        counting_time = 1.0 if unit == "CPS" else get_number(fields, "STEPTIME")
        scans.append(Scan(angles, mask_blank_counts(counts), source, counting_time))
    return scans


def _parse_brml_source(root: Element) -> Source | None:
    if (tube := root.find(".//Tube[WaveLengthAlpha1]")) is None:
        return Source.from_tube(root.findtext(".//TubeMaterial"))
    fields = {element.tag: element.get("Value", "") for element in tube}
    optics = [element.get("ClassPath", "") for element in root.iterfind(".//PrimaryTracks//InfoData/BeringInfo")]
    has_monochromator = any(
        BRML_MONOCHROMATOR_REGEX.search(path) and not BRML_DOUBLET_OPTICS_REGEX.search(path) for path in optics
    )
    values = (get_number(fields, f"WaveLength{name}") for name in ("Alpha1", "Alpha2", "Ratio"))
    return Source.from_tube(*values, has_monochromator=has_monochromator)


def _find_brml_columns(route: Element) -> tuple[dict[str, int], range]:
    """Return the index of each named column of a <Datum>, and the indices of the detector's channels."""
    indices_by_name, channels = {}, range(0)
    for view in route.iterfind("DataViews/RawDataView"):
        start, length = int(view.get("Start", 0)), int(view.get("Length", 1))
        names = [field.get("AxisId", "") for field in view.iterfind("Varying/FieldDefinitions")]
        indices_by_name |= {name: start + offset for offset, name in enumerate(names or [view.get("LogicName", "")])}
        if (
            not channels
            and (recording := view.find("Recording")) is not None
            and recording.get("Category", "Count") == "Count"
        ):
            channels = range(start, start + length)
    return indices_by_name, channels


def _parse_brml_route(route: Element, source: Source | None) -> Scan:
    """Parse one <DataRoute>. Its counts already include the absorber's factor."""
    table = parse_number_table("\n".join(datum.text or "" for datum in route.iterfind("Datum")))
    indices_by_name, channels = _find_brml_columns(route)
    if not len(table):
        return Scan(np.empty(0), np.empty(0), source)
    if not channels or max(channels[-1], *indices_by_name.values()) >= table.shape[1]:
        raise ValueError(f"<DataViews> must locate the counts in a <Datum>; got {table.shape[1]} columns without them")
    if len(channels) > 1 and len(table) > 1:
        raise make_area_map_error(f"{len(table)} detector frames of {len(channels)} channels")
    if len(channels) > 1:  # a stationary line detector, whose channels span the scale axis
        scale = route.find("ScanInformation/ScaleAxes/*[@AxisId='TwoTheta']")
        fields = {} if scale is None else {element.tag: element.text or "" for element in scale}
        angles = compute_step_positions(
            get_number(fields, "Start"), get_number(fields, "Increment"), None, len(channels)
        )
        return Scan(angles + (get_number(fields, "Reference") or 0), mask_blank_counts(table[0, channels]), source)
    if "TwoTheta" not in indices_by_name:
        raise make_axis_error(", ".join(axis.get("AxisId", "") for axis in route.iterfind(".//ScanAxes/ScanAxisInfo")))
    times = table[:, indices_by_name["MeasuredTime"]] if "MeasuredTime" in indices_by_name else None
    angles = mask_blank_counts(table[:, indices_by_name["TwoTheta"]])
    return Scan(angles, mask_blank_counts(table[:, channels[0]]), source, times)


def parse_brml(members: Mapping[str, bytes]) -> list[Scan]:
    """Parse the members of a .brml archive, which has one RawData document for each range."""
    documents = [content for name, content in members.items() if BRML_MEMBER_REGEX.search(name)]
    validate_point_count(sum(document.count(b"<Datum>") for document in documents))
    scans = []
    for root in map(ElementTree.fromstring, documents):
        routes = root.findall("DataRoutes/DataRoute")
        if routes := [route for route in routes if route.get("RouteFlag") == "Final"] or routes:
            scans.append(_parse_brml_route(routes[0], _parse_brml_source(root)))
    return scans
