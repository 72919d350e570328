"""The radiation that a free-text header declares."""

import re
import unicodedata

from ..pattern import ANODE_WAVELENGTHS_ANGSTROM, PATTERN_LIMITS
from .scan import Source, make_axis_error, make_neutron_error

HC_KEV_ANGSTROM = 12.398419843
ANGSTROMS_BY_LENGTH_UNIT = {"m": 1e10, "nm": 10.0, "pm": 0.01}
KEV_BY_ENERGY_UNIT = {"kev": 1.0, "ev": 1e-3}
MAX_WAVELENGTH_IN_METRES = 1e-8  # pyFAI writes metres without a unit
MAX_LINE_LENGTH = 2000
SIGNIFICANT_DIGITS = 10  # removes the rounding error of a unit conversion

_ANODE = rf"(?P<anode>{'|'.join(ANODE_WAVELENGTHS_ANGSTROM)})"
_K_ALPHA = r"[ _-]?k[ _-]?(?:alpha|a|α)(?:[ _-]?(?P<alpha1>1)(?![\d/+&]|[.,]\d))?(?![a-z])"
_NUMBER = r"(?<![\w.])(?P<number>\d*[.,]?\d+(?:e[-+]?\d+)?)(?![.,]?\d)"
_UNIT = r"(?<![a-z])(?P<unit>[np]?m|k?ev)\b"

SAMPLE_FIELD_REGEX = re.compile(
    r"(?i)(?<![a-z])(sample|specimen|names?|title|id|file|path|description|chemistry|composition|formula|locality)"
    r"[\w ]{0,20}[:=,;\t] *(\"[^\"]*\"|[^,;\t]*)"
)
NEUTRON_REGEX = re.compile(r"(?i)(?<![a-z])(neutrons?(?![a-z]|[ -](irrad|dos|damag))|time.of.flight)")
ROCKING_CURVE_REGEX = re.compile(
    r"(?i)rocking.?curve|scan.?(axis|type)\W+(omega|ω|theta|phi|chi|khi|psi)( scan)?[\"']?\s*($|[,;\"'])"
)
# A Kα line anywhere, or an element that is the complete value of a field such as "Anode material".
K_ALPHA_REGEX = re.compile(rf"(?i)(?<![a-z]){_ANODE}{_K_ALPHA}")
ANODE_FIELD_REGEX = re.compile(
    rf"(?i)(?:anode|target|tube|radiation|source|x-?ray)[ _]?(?:material|name|type)?\W{{1,8}}{_ANODE}"
    r"(?= *(?:$|[\t,;/\"'()]|\d+ ?kv|tube|anode|radiation|lff))"
)
WAVELENGTH_REGEX = re.compile(
    r"(?i)(?P<key>(?:(?:k[ _-]?)?(?:alpha|α)[ _-]?[12] ?|k[ _-]?beta ?)?(?:wave.?length|lambda|λ)[12]?"
    rf"|(?:alpha|α|\bka)[ _-]?[12])(?P<label>(?:[^\d\n]|(?<=[aα])[12]| [12](?= *[:=(])){{0,24}}?){_NUMBER}"
    r" *(?P<suffix>[a-z]*)"
)
RATIO_REGEX = re.compile(rf"(?i)(?:ratio[ _-]*k?.?(?:alpha|a|α).?2.?/?.{{0,8}}?1|alpha.?ratio)\W+?{_NUMBER}")
ENERGY_REGEX = re.compile(
    rf"(?i)(?:energy|\be(?= *[:=(\[])|photon|x-?rays?)(?P<label>[^\d\n]{{0,16}}?){_NUMBER} *(?P<suffix>[a-z]*)"
)
OTHER_ENERGY_REGEX = re.compile(r"(?i)thresh|window|level|resol|discr|width|step|range|\bions?\b|electron|ring|offset")
OTHER_WAVELENGTH_REGEX = re.compile(r"(?i)ratio\b|beta|β|\bkb\b|delta|spread|error|sigma")
BARE_WAVELENGTH_REGEX = re.compile(r"\s*([012][.,]\d{3,})[\s,;]*")  # DASH starts an .xye file with it


def _parse_quantity(match: re.Match[str]) -> tuple[float, str]:
    """Return the number of `match` and its unit in lower case, which follows it or is part of its label."""
    unit_match = re.fullmatch(_UNIT, match["suffix"].lower()) or re.search(_UNIT, match["label"].lower())
    is_angstrom = match["suffix"].lower() in ("a", "angstrom", "angstroms")
    return float(match["number"].replace(",", ".")), unit_match["unit"] if unit_match and not is_angstrom else ""


def _convert_to_angstroms(value: float, unit: str) -> float:
    if unit in KEV_BY_ENERGY_UNIT:
        return HC_KEV_ANGSTROM / (value * KEV_BY_ENERGY_UNIT[unit])
    if not unit and value < MAX_WAVELENGTH_IN_METRES:
        unit = "m"
    return float(f"{value * ANGSTROMS_BY_LENGTH_UNIT.get(unit, 1):.{SIGNIFICANT_DIGITS}g}")


def _find_wavelengths(lines: list[str]) -> tuple[float | None, float | None]:
    """Return the declared wavelength (Kα1 if there are several) and that of Kα2, in Å."""
    wavelengths_by_line_number: dict[str, float] = {}
    for line in lines:
        for match in WAVELENGTH_REGEX.finditer(line):
            label = match["key"] + match["label"]
            value, unit = _parse_quantity(match)
            is_real = unit or re.search(r"[.,e]", match["number"]) or re.search(r"[:=] *$", label)
            context = re.split(r"[,;\t]|\d[.,]\d+", line[: match.start()])[-1] + label
            if value and is_real and not OTHER_WAVELENGTH_REGEX.search(context):
                line_number = "".join(re.findall(r"[12]", label)[:1])
                wavelengths_by_line_number.setdefault(line_number, _convert_to_angstroms(value, unit))
    wavelength = wavelengths_by_line_number.get("1") or wavelengths_by_line_number.get("")
    return wavelength, wavelengths_by_line_number.get("2")


def _find_photon_wavelength(lines: list[str]) -> float | None:
    """Return the wavelength in Å of the declared photon energy."""
    for line in lines:
        if (match := ENERGY_REGEX.search(line)) and not OTHER_ENERGY_REGEX.search(line[: match.end()]):
            value, unit = _parse_quantity(match)
            wavelength = _convert_to_angstroms(value, unit) if value and unit in KEV_BY_ENERGY_UNIT else 0
            if PATTERN_LIMITS.min_wavelength_angstrom < wavelength < PATTERN_LIMITS.max_wavelength_angstrom:
                return wavelength
    return None


def _search_lines(regex: re.Pattern[str], lines: list[str]) -> re.Match[str] | None:
    return next(filter(None, map(regex.search, lines)), None)


def parse_header(header: str) -> Source | None:
    """Return the X-ray source that `header` declares, if any. Neutron data and rocking curves are refused.

    A wavelength takes precedence over a photon energy, and both over an anode's name.
    """
    lines = [line[:MAX_LINE_LENGTH] for line in unicodedata.normalize("NFKC", header).splitlines() if line.strip()]
    instrument_lines = [SAMPLE_FIELD_REGEX.sub("", line) for line in lines]
    if match := _search_lines(NEUTRON_REGEX, instrument_lines):
        raise make_neutron_error(match.string.strip("#!; \t"))
    if match := _search_lines(ROCKING_CURVE_REGEX, instrument_lines):
        raise make_axis_error(match[0].strip())

    wavelength, alpha2 = _find_wavelengths(lines)
    ratio_match = _search_lines(RATIO_REGEX, lines)
    if wavelength and (alpha2 or ratio_match):
        return Source.from_tube(wavelength, alpha2, ratio_match and float(ratio_match["number"].replace(",", ".")))
    if wavelength := wavelength or _find_photon_wavelength(instrument_lines):
        return Source(wavelength)
    if match := _search_lines(K_ALPHA_REGEX, instrument_lines):
        return Source(match["anode"] + ("Ka1" if match["alpha1"] else "Ka"))
    if match := _search_lines(ANODE_FIELD_REGEX, instrument_lines):
        return Source(match["anode"])
    match = next(filter(None, map(BARE_WAVELENGTH_REGEX.fullmatch, lines)), None)
    return Source(float(match[1].replace(",", "."))) if match else None
