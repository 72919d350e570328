"""Powder CIF (.cif, .rtv)."""

import numpy as np
from gemmi import cif

from ...io.cif_parser import get_tag_values, parse_cif
from .header import parse_header
from .scan import Axis, Scan, Source, make_neutron_error

COUNTS_TAGS = (
    "_pd_meas_counts_total",
    "_pd_meas_intensity_total",
    "_pd_proc_intensity_total",
    "_pd_proc_intensity_net",
)
TWO_THETA_TAGS = ("_pd_meas_2theta_scan", "_pd_proc_2theta_corrected")
RECIPROCAL_AXES_BY_TAG = {"_pd_proc_d_spacing": Axis.D_ANGSTROM, "_pd_proc_recip_len_Q": Axis.Q_PER_ANGSTROM}
RADIATION_TAGS = ("_diffrn_radiation_probe", "_diffrn_radiation_type")


def _get_numbers(block: cif.Block, *tags: str) -> np.ndarray:
    """Return the values of the first of `tags` that has any, with NaN for "?" and "."."""
    return np.array([cif.as_number(value) for value in get_tag_values(block, *tags)])


def _parse_wavelengths(block: cif.Block) -> Source | None:
    """Return the wavelength of `block`, or its Kα doublet if it lists two."""
    wavelengths = _get_numbers(block, "_diffrn_radiation_wavelength", "_pd_proc_wavelength")
    if not np.isfinite(wavelengths[:1]).any():
        return None
    if len(wavelengths) != 2 or not wavelengths[1] > wavelengths[0]:
        return Source(float(wavelengths[0]))
    weights = _get_numbers(block, "_diffrn_radiation_wavelength_wt")
    ratio = float(weights[1] / weights[0]) if len(weights) == 2 and weights[0] > 0 else None
    return Source.from_tube(float(wavelengths[0]), float(wavelengths[1]), ratio)


def _find_positions(block: cif.Block, point_count: int) -> tuple[np.ndarray, Axis] | None:
    """Return the first axis of `block` that has `point_count` values."""
    for tag in TWO_THETA_TAGS:
        if len(angles := _get_numbers(block, tag)) == point_count:
            return angles, Axis.TWO_THETA
    for prefix in "meas", "proc":
        ends = np.concatenate([_get_numbers(block, f"_pd_{prefix}_2theta_range_{end}") for end in ("min", "max")])
        if len(ends) == 2:
            return np.linspace(ends[0], ends[1], point_count), Axis.TWO_THETA
    for tag, axis in RECIPROCAL_AXES_BY_TAG.items():
        if len(positions := _get_numbers(block, tag)) == point_count:
            return positions, axis
    return None


def parse_powder_cif(text: str) -> list[Scan]:
    """Parse each block that has a pattern. A block without a wavelength takes that of another block."""
    document, scans = parse_cif(text), []
    radiation = " ".join(value for block in document for tag in RADIATION_TAGS for value in get_tag_values(block, tag))
    if "neutron" in radiation.lower():
        raise make_neutron_error(radiation)
    if any(get_tag_values(block, "_pd_meas_time_of_flight") for block in document):
        raise make_neutron_error("_pd_meas_time_of_flight")
    plain_radiation = radiation.replace("\\", "").replace("~", "")  # CIF writes Kα1 as K\a~1~
    default_source = next(filter(None, map(_parse_wavelengths, document)), None)
    default_source = default_source or parse_header(f"radiation: {plain_radiation}")
    for block in document:
        counts = _get_numbers(block, *COUNTS_TAGS)
        if len(counts) and (found := _find_positions(block, len(counts))):
            # Intensities, unlike counts, are already normalized.
            times = _get_numbers(block, "_pd_meas_step_count_time") if get_tag_values(block, COUNTS_TAGS[0]) else []
            counting_time = np.array(times) if len(times) in (1, len(counts)) and np.isfinite(times).all() else None
            scans.append(Scan(found[0], counts, _parse_wavelengths(block) or default_source, counting_time, found[1]))
    if not scans:
        raise ValueError("the CIF must contain a measured powder pattern (_pd_meas_ or _pd_proc_ items); got none")
    return scans
