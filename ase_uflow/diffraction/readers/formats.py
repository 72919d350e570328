"""Identify the format of a pattern file by its content, since `.raw`, `.dat` and `.txt` each stand for several."""

import re
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from ..pattern import Pattern
from .axes import convert_to_pattern
from .bruker import BRML_MEMBER_REGEX, parse_brml, parse_uxd
from .bruker_raw import PARSERS_BY_SIGNATURE
from .columns import parse_columns
from .containers import ZIP_SIGNATURE, decode_text, read_archive_members, read_decompressed
from .gsas import parse_gsas
from .panalytical import parse_udf, parse_xrdml
from .powder_cif import parse_powder_cif
from .rigaku import RASX_MEMBER_REGEX, parse_asc, parse_ras, parse_rasx
from .scan import Scan, UnknownFormatError, merge_scans
from .step_scan import parse_step_scan

SUPPORTED_FORMATS = (
    "text columns (.xy, .xye, .csv, .chi, RRUFF), start-step-end text, Bruker .raw, .brml and .uxd, PANalytical .xrdml "
    "and .udf, Rigaku .ras, .rasx and .asc, GSAS and powder CIF, also compressed (.gz, .bz2, .xz, .zip)"
)
SIGNATURE_SAMPLE_LENGTH = 2**18
TEXT_PARSERS_BY_REGEX: dict[str, Callable[[str], list[Scan]]] = {
    r"<(\w+:)?(xrdMeasurements|dataPoints)\b": parse_xrdml,
    r"(?m)^\*RAS_INT_START": parse_ras,
    r"(?m)^\*START[ \t]*=": parse_asc,
    r"(?m)^RawScan\b": parse_udf,
    r"(?m)^_(2THETA)?(COUNTS|CPS)\b": parse_uxd,
    r"(?m)^BANK[ \t]+\d+[ \t]+\d+": parse_gsas,
    r"(?im)^[ \t]*_(pd|cell)[._]": parse_powder_cif,
}


def _parse_archive(content: bytes) -> list[Scan]:
    members = read_archive_members(content)
    if any(map(BRML_MEMBER_REGEX.search, members)):
        return parse_brml(members)
    if any(map(RASX_MEMBER_REGEX.search, members)):
        return parse_rasx(members)
    if len(members) != 1:
        raise UnknownFormatError(f"a zip archive must be .brml or .rasx, or hold one file; got {len(members)} files")
    return _parse_document(*members.values())


def _parse_document(content: bytes) -> list[Scan]:
    for signature, parse_binary in PARSERS_BY_SIGNATURE.items():
        if content.startswith(signature) and b"\0" in content:  # a text file may also start with "RAW "
            return parse_binary(content)
    text = decode_text(content)
    for regex, parse_text in TEXT_PARSERS_BY_REGEX.items():
        if re.search(regex, text[:SIGNATURE_SAMPLE_LENGTH]):
            return parse_text(text)
    return parse_step_scan(text) or parse_columns(text)


def read_pattern_file(path: Path, wavelength: float | str | None) -> Pattern:
    """Read the pattern in `path`. `wavelength`, in Å or as an anode's name, overrides the file's."""
    try:
        content = read_decompressed(path)
        scans = _parse_archive(content) if content.startswith(ZIP_SIGNATURE) else _parse_document(content)
        return convert_to_pattern(merge_scans(scans), wavelength)
    except ElementTree.ParseError as error:
        raise ValueError(f"{path}: the XML must be complete and well-formed; got the error {str(error)!r}") from error
    except UnknownFormatError as error:
        raise ValueError(f"{path}: {error}. Supported pattern formats: {SUPPORTED_FORMATS}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
