"""Bruker and Siemens binary .raw files, versions 1 to 4.

Each header is a little-endian structured dtype that lists only the fields in use, by their byte offsets.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..pattern import PATTERN_LIMITS, validate_point_count
from .scan import Scan, Source, compute_step_positions, make_axis_error, validate_scan_axis

BLANK_VALUE = -9999  # marks a point that was not measured
COUNT_SIZE_BYTES = 4
MAX_RANGE_COUNT = 10_000
# The germanium and silicon crystals. The other codes are none (0), graphite (6), mirrors (7, 8) and unknown (13).
MONOCHROMATOR_CODES = frozenset({1, 2, 3, 4, 5, 9, 10, 11, 12})
# Locked coupled, unlocked coupled, detector, high-resolution coupled, and the two line-detector scans.
V3_TWO_THETA_SCAN_CODES = frozenset({0, 1, 2, 20, 129, 130})
V3_AXIS_NAMES_BY_SCAN_CODE = {3: "theta", 4: "chi", 5: "phi", 6: "x", 7: "y", 8: "z", 12: "psi", 14: "an area map"}
V4_FIRST_SEGMENT_OFFSET = 61
V4_RANGE_SEGMENT_TYPES = (0, 160)
V4_HARDWARE_SEGMENT_TYPE = 30


def _define_header(size: int, /, **fields: tuple[str, int]) -> np.dtype:
    """Return the dtype of a header of `size` bytes, from the (type, offset) of each field."""
    return np.dtype(
        {
            "names": list(fields),
            "formats": [f"<{kind}" for kind, _ in fields.values()],
            "offsets": [offset for _, offset in fields.values()],
            "itemsize": size,
        }
    )


V1_RANGE = _define_header(
    152,
    point_count=("u4", 0),
    time=("f4", 4),
    step=("f4", 8),
    start=("f4", 20),
    alpha1=("f4", 68),
    alpha2=("f4", 72),
    has_next_range=("u4", 148),
)
V2_FILE = _define_header(256, range_count=("u2", 4), alpha1=("f4", 190), alpha2=("f4", 194), ratio=("f4", 198))
V2_RANGE = _define_header(48, size=("u2", 0), point_count=("u2", 2), time=("f4", 8), step=("f4", 12), start=("f4", 16))
V3_FILE = _define_header(
    712,
    range_count=("u4", 12),
    monochromator=("i4", 580),
    alpha1=("f8", 624),
    alpha2=("f8", 632),
    beta=("f8", 640),
    ratio=("f8", 648),
)
V3_RANGE = _define_header(
    304,
    size=("u4", 0),
    point_count=("u4", 4),
    start=("f8", 16),
    step=("f8", 176),
    time=("f4", 192),
    scan_code=("i4", 196),
    used_wavelength=("f8", 240),
    varying_flags=("u4", 248),
    record_size=("u4", 252),
    extra_size=("u4", 256),
)
V4_SEGMENT = _define_header(8, type=("u4", 0), size=("u4", 4))
V4_HARDWARE = _define_header(
    120, monochromator=("i4", 48), alpha1=("f8", 80), alpha2=("f8", 88), beta=("f8", 96), ratio=("f8", 104)
)
V4_RANGE = _define_header(
    160,
    scan_type=("S24", 32),
    start=("f8", 72),
    step=("f8", 80),
    point_count=("u4", 88),
    time=("f4", 92),
    used_wavelength=("f8", 112),
    extra_flags=("u4", 132),
    record_size=("u4", 136),
    extra_size=("u4", 140),
)


def mask_blank_counts(values: np.ndarray) -> np.ndarray:
    """Replace the value that marks unmeasured points with NaN."""
    return np.where(values == BLANK_VALUE, np.nan, values)


def build_source(
    alpha1: float | str | None,
    alpha2: float | None,
    ratio: float | None,
    beta: float | None,
    used_wavelength: float | None,
    monochromator_code: float | None,
) -> Source | None:
    """Describe the tube from the fields that .raw and .uxd files share. Wavelengths are in Å."""
    if beta and used_wavelength and abs(used_wavelength - beta) < PATTERN_LIMITS.anode_tolerance_angstrom:
        return Source(beta)
    return Source.from_tube(alpha1, alpha2, ratio, has_monochromator=monochromator_code in MONOCHROMATOR_CODES)


def _validate_length(content: bytes, expected_length: int) -> None:
    if len(content) < expected_length:
        raise ValueError(
            f"the Bruker .raw file must have at least {expected_length:,} bytes; got {len(content):,}. "
            "The file may be truncated"
        )


def _read_header(content: bytes, offset: int, dtype: np.dtype) -> dict[str, Any]:
    _validate_length(content, offset + dtype.itemsize)
    return dict(zip(dtype.names or (), np.frombuffer(content, dtype, 1, offset)[0].item(), strict=True))


def _read_range(content: bytes, offset: int, header: dict[str, Any]) -> tuple[Scan, int]:
    """Return the scan whose records start at `offset`, and the offset of their end.

    `header` has the fields of the file's header and of the range's.
    """
    point_count, record_size = header["point_count"], header.get("record_size", COUNT_SIZE_BYTES)
    validate_point_count(point_count)
    has_angles = header.get("varying_flags", 0) & 1  # the measured 2θ then follows each count, as a float64
    fields = {"counts": ("f4", 0)} | ({"angle": ("f8", COUNT_SIZE_BYTES)} if has_angles else {})
    if not COUNT_SIZE_BYTES + 8 * has_angles <= record_size <= len(content):
        raise ValueError(f"a record of the Bruker .raw file must hold a count; got a size of {record_size} bytes")
    _validate_length(content, end := offset + point_count * record_size)
    records = np.frombuffer(content, _define_header(record_size, **fields), point_count, offset)
    if has_angles:
        angles = records["angle"].astype(float)
    else:
        angles = compute_step_positions(header["start"], header["step"], None, point_count)
    keys = ("alpha1", "alpha2", "ratio", "beta", "used_wavelength", "monochromator")
    source = build_source(*map(header.get, keys))
    return Scan(angles, mask_blank_counts(records["counts"].astype(float)), source, header["time"]), end


def _parse_version_1(content: bytes) -> list[Scan]:
    scans, offset = [], 0
    for _ in range(MAX_RANGE_COUNT):
        if content.startswith(b"RAW ", offset):  # early files do not repeat it before each range
            offset += len(b"RAW ")
        header = _read_header(content, offset, V1_RANGE)
        scan, offset = _read_range(content, offset + V1_RANGE.itemsize, header)
        scans.append(scan)
        if not header["has_next_range"]:
            break
    return scans


def _parse_version_2(content: bytes) -> list[Scan]:
    scans, offset, file_header = [], V2_FILE.itemsize, _read_header(content, 0, V2_FILE)
    for _ in range(min(file_header["range_count"], MAX_RANGE_COUNT)):
        header = file_header | _read_header(content, offset, V2_RANGE)
        scan, offset = _read_range(content, offset + max(header["size"], V2_RANGE.itemsize), header)
        scans.append(scan)
    return scans


def _parse_version_3(content: bytes) -> list[Scan]:
    scans, offset, file_header = [], V3_FILE.itemsize, _read_header(content, 0, V3_FILE)
    for _ in range(min(file_header["range_count"], MAX_RANGE_COUNT)):
        header = file_header | _read_header(content, offset, V3_RANGE)
        if (code := header["scan_code"]) not in V3_TWO_THETA_SCAN_CODES:
            raise make_axis_error(V3_AXIS_NAMES_BY_SCAN_CODE.get(code, f"scan type {code}"))
        header["record_size"] = header["record_size"] or COUNT_SIZE_BYTES  # converters leave it empty
        scan, offset = _read_range(content, offset + header["size"] + header["extra_size"], header)
        scans.append(scan)
    return scans


def _parse_version_4(content: bytes) -> list[Scan]:
    scans, offset, hardware = [], V4_FIRST_SEGMENT_OFFSET, {}
    end = len(content.rstrip(b"\0"))  # zeros may pad the file
    while offset < end and len(scans) < MAX_RANGE_COUNT:
        segment = _read_header(content, offset, V4_SEGMENT)
        if segment["type"] in V4_RANGE_SEGMENT_TYPES:
            header = hardware | _read_header(content, offset, V4_RANGE)
            validate_scan_axis(header["scan_type"].partition(b"\0")[0].decode("latin-1"))
            if header["extra_flags"] & 1:
                raise ValueError(
                    "a .raw range must have one counting time; got one per point. Export the scan as .brml"
                )
            scan, offset = _read_range(content, offset + V4_RANGE.itemsize + header["extra_size"], header)
            scans.append(scan)
            continue
        if segment["size"] < V4_SEGMENT.itemsize:
            raise ValueError(f"a segment of the Bruker .raw file must hold its header; got {segment['size']} bytes")
        if segment["type"] == V4_HARDWARE_SEGMENT_TYPE:
            hardware = _read_header(content, offset, V4_HARDWARE)
        offset += segment["size"]
    return scans


PARSERS_BY_SIGNATURE: dict[bytes, Callable[[bytes], list[Scan]]] = {
    b"RAW ": _parse_version_1,
    b"RAW2": _parse_version_2,
    b"RAW1.01": _parse_version_3,
    b"RAW4.00": _parse_version_4,
}
