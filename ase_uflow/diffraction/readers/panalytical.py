"""Malvern Panalytical and Philips files: .xrdml and .udf."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from .scan import Scan, Source, compute_step_positions, get_number, make_area_map_error, make_axis_error, parse_numbers

# <counts> (schema 2) must be multiplied by these. <intensities> (schema 1) already includes them.
CORRECTION_TAGS = (
    "beamAttenuationFactors",
    "commonBeamAttenuationFactor",
    "divergenceCorrections",
    "commonDivergenceCorrection",
)
MONOCHROMATOR_PATHS = ("{*}incidentBeamPath/{*}monochromator", "{*}incidentBeamPath/{*}xRayMirror[@hybrid='true']")
GRAPHITE_REGEX = re.compile(r"(?i)(ho)?pg|c|.*graphite.*")
KALPHA1_ANALYSER_CRYSTALS = ("Ge", "Si")


def _get_numbers(parent: Element, *tags: str) -> np.ndarray:
    return parse_numbers(" ".join(parent.findtext(f"{{*}}{tag}", "") for tag in tags))


def _get_point_values(points: Element, tag: str, point_count: int) -> np.ndarray:
    """Return the values of `tag`: none, one for all points, or one per point."""
    values = _get_numbers(points, tag)
    if len(values) not in (0, 1, point_count):
        raise ValueError(f"<{tag}> must have {point_count} values, one per point; got {len(values)}")
    return values


def _has_monochromator(measurement: Element) -> bool:
    """Return whether a crystal removes Kα2. The usual diffracted-beam monochromator, of graphite, does not."""
    incident_optics = [element for path in MONOCHROMATOR_PATHS for element in measurement.iterfind(path)]
    if any(not GRAPHITE_REGEX.fullmatch(element.findtext("{*}crystal", "").strip()) for element in incident_optics):
        return True
    analysers = measurement.iterfind("{*}diffractedBeamPath/*/{*}crystal")
    return any((crystal.text or "").strip() in KALPHA1_ANALYSER_CRYSTALS for crystal in analysers)


def _parse_xrdml_source(measurement: Element) -> Source | None:
    element = measurement.find("{*}usedWavelength")
    if element is None:
        return Source.from_tube(measurement.findtext(".//{*}anodeMaterial"))
    fields = {child.tag.rpartition("}")[2]: child.text or "" for child in element}
    if element.get("intended") == "K-Beta" and (beta := get_number(fields, "kBeta")):
        return Source(beta)
    # Instruments without a monochromator also write intended="K-Alpha 1", so the label does not exclude Kα2.
    values = (get_number(fields, tag) for tag in ("kAlpha1", "kAlpha2", "ratioKAlpha2KAlpha1"))
    return Source.from_tube(*values, has_monochromator=_has_monochromator(measurement))


def _parse_xrdml_scan(points: Element, source: Source | None, scan_axis: str) -> Scan:
    counts = _get_numbers(points, "intensities")
    if not len(counts):
        counts = _get_numbers(points, "counts")
        for tag in CORRECTION_TAGS:
            if len(factors := _get_point_values(points, tag, len(counts))):
                counts = counts * factors
    axis = points.find("{*}positions[@axis='2Theta']")
    if axis is None or axis.find("{*}commonPosition") is not None:
        raise make_axis_error(scan_axis)
    ends = _get_numbers(axis, "startPosition", "endPosition")
    angles = np.linspace(ends[0], ends[1], len(counts)) if len(ends) == 2 else _get_numbers(axis, "listPositions")
    times = (_get_point_values(points, tag, len(counts)) for tag in ("countingTimes", "commonCountingTime"))
    is_rate = points.find("*[@unit='cps']") is not None
    return Scan(angles, counts, source, 1.0 if is_rate else next(filter(len, times), None))


def parse_xrdml(text: str) -> list[Scan]:
    """Parse XRDML of schema version 1 or 2."""
    root, scans = ElementTree.fromstring(text.lstrip()), []
    for measurement in root.findall("{*}xrdMeasurement") or [root]:
        elements = measurement.findall("{*}scan") or [measurement]
        if len(elements) > 1 and (step_axis := measurement.get("measurementStepAxis")):
            raise make_area_map_error(f"{len(elements)} scans at different {step_axis}")
        source = _parse_xrdml_source(measurement)
        for element in elements:
            scan_axis = element.get("scanAxis", "a fixed 2θ")
            scans += [_parse_xrdml_scan(points, source, scan_axis) for points in element.iterfind("{*}dataPoints")]
    return scans


def parse_udf(text: str) -> list[Scan]:
    """Parse a .udf file: lines "Key,value,/", then "RawScan" and the counts, which end with "/"."""
    header, body = re.split(r"(?m)^RawScan\b", text, maxsplit=1)
    fields = dict(re.findall(r"(?m)^(\w+),(.*?)[, ]*/?[ \t]*$", header.replace("Lambda", "Labda")))  # sic
    counts, ends = parse_numbers(body.partition("/")[0]), parse_numbers(fields.get("DataAngleRange", ""))
    if len(ends) != 2:
        raise ValueError(f"DataAngleRange must be two angles; got {fields.get('DataAngleRange')!r}")
    # "MonochromatorUsed" is ignored, as it denotes graphite in the diffracted beam, which transmits Kα2.
    alpha1, alpha2, ratio = (get_number(fields, key) for key in ("LabdaAlpha1", "LabdaAlpha2", "RatioAlpha21"))
    source = Source.from_tube(alpha1 or fields.get("Anode", "").strip(), alpha2, ratio)
    return [
        Scan(compute_step_positions(ends[0], get_number(fields, "ScanStepSize"), ends[1], len(counts)), counts, source)
    ]
