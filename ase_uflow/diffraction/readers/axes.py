"""Convert a scan along Q, d or an unlabelled axis to a pattern in 2θ."""

from dataclasses import dataclass, replace

import numpy as np

from ..pattern import PATTERN_LIMITS, Pattern, Radiation
from .scan import Axis, Scan, Source

ANGSTROMS_PER_NANOMETRE = 10
# Q and d need no wavelength to locate the peaks. The first of these that reaches the largest Q is assumed.
ASSUMED_WAVELENGTHS = ("Cu Ka1", 0.5, 0.2, 0.1)


@dataclass(frozen=True)
class AxisConfig:
    """Thresholds that identify an axis whose heading is missing or incomplete."""

    max_assumed_two_theta_degrees: float = 165.0
    max_theta_degrees: float = 60.0  # an axis named "theta" that ends higher is 2θ
    d_step_exponent_range: tuple[float, float] = (1.7, 4.0)  # uniform steps in 2θ or Q are steps of about d² in d
    peak_count: int = 5  # the median position of this many peaks is that of "the strongest peaks"
    max_peak_q_per_angstrom: float = 6.0
    min_peak_q_per_nanometre: float = 10.0
    max_q_per_angstrom: float = 50.0  # no scan in Q reaches further
    min_q_per_nanometre: float = 12.0  # no scan in Q ends earlier
    max_peak_d_angstrom: float = 12.0


AXES = AxisConfig()


def _locate_strongest_peaks(positions: np.ndarray, counts: np.ndarray) -> float:
    """Return the median position of the most prominent peaks, or NaN if there is none."""
    from scipy.signal import find_peaks  # slow to import, and most files do not need it

    indices, properties = find_peaks(counts, prominence=0)
    strongest = indices[np.argsort(-properties["prominences"])[: AXES.peak_count]]
    return float(np.median(positions[strongest])) if len(strongest) else np.nan


def _has_d_spacing_steps(positions: np.ndarray) -> bool:
    """Return whether the steps between the ascending `positions` grow as those of a d axis do."""
    if len(positions) < PATTERN_LIMITS.min_point_count or positions[0] <= 0:
        return False
    quartiles = np.quantile(positions, [0, 0.25, 0.5, 0.75, 1])
    widths, centres = np.diff(quartiles), np.sqrt(quartiles[1:] * quartiles[:-1])
    if not (widths > 0).all():
        return False
    exponent = np.log(widths[-1] / widths[0]) / np.log(centres[-1] / centres[0])
    return bool(AXES.d_step_exponent_range[0] < exponent < AXES.d_step_exponent_range[1])


def _infer_q_unit(positions: np.ndarray, counts: np.ndarray) -> Axis:
    """Return the unit in which the strongest peaks have the d of a crystal's."""
    if positions[-1] < AXES.min_q_per_nanometre:
        return Axis.Q_PER_ANGSTROM
    peak_q = _locate_strongest_peaks(positions, counts)
    if peak_q > AXES.min_peak_q_per_nanometre:
        return Axis.Q_PER_NANOMETRE
    if peak_q < AXES.max_peak_q_per_angstrom and positions[-1] <= AXES.max_q_per_angstrom:
        return Axis.Q_PER_ANGSTROM
    raise ValueError(
        f"the heading of Q must give its unit; got none, and values up to {positions[-1]:g} fit both. "
        "Name the column q_A^-1 or q_nm^-1"
    )


def _convert_from_q(q: np.ndarray, counts: np.ndarray, source: Source | None) -> Pattern:
    """Convert from `q` = 2π/d in 1/Å."""
    if source is None:
        candidates = list(map(Radiation.from_wavelength, ASSUMED_WAVELENGTHS))
        max_angle = np.array(AXES.max_assumed_two_theta_degrees)
        radiation = next((option for option in candidates if option.to_q(max_angle) > q.max()), candidates[-1])
    else:
        radiation = source.to_radiation()
    # The program that wrote the file used the declared number, which may be the mean of Kα1 and Kα2.
    declared = source.wavelength if source and not isinstance(source.wavelength, str) else radiation.wavelengths[0]
    if (sines := q * declared / (4 * np.pi)).max() > 1:
        raise ValueError(
            f"Q must be at most {4 * np.pi / declared:.3g} 1/Å with {radiation.name}; got {q.max():.3g}. "
            "Check the wavelength and the unit of the axis"
        )
    pattern = Pattern.from_arrays(2 * np.degrees(np.arcsin(sines)), counts, radiation)
    return replace(pattern, is_wavelength_assumed=source is None)


def _validate_unlabelled_axis(pattern: Pattern) -> None:
    """Refuse an axis that could be Q in 1/Å, and whose strongest peaks are at an implausible d if it is 2θ."""
    if pattern.two_theta[-1] > AXES.max_q_per_angstrom:
        return
    peak_angle = _locate_strongest_peaks(pattern.two_theta, pattern.counts)
    if pattern.radiation.to_q(np.array(peak_angle)) < 2 * np.pi / AXES.max_peak_d_angstrom:
        raise ValueError(
            f"the axis must have a heading, as it may be Q or d; got none, and the strongest peaks are near "
            f"{peak_angle:.3g}, which is too low for 2θ with {pattern.radiation.name}. "
            "Name the column 2theta, q_A^-1 or d_A, or pass the wavelength"
        )


def convert_to_pattern(scan: Scan, wavelength: float | str | None) -> Pattern:
    """Convert a merged, ascending `scan`. `wavelength`, in Å or as an anode's name, overrides the scan's source."""
    source = scan.source if wavelength is None else Source(wavelength)
    is_measured = ~np.isnan(scan.counts)
    if not is_measured.any():
        raise ValueError("the scan must have measured points; got only masked ones")
    positions, counts, axis = scan.positions[is_measured], scan.counts[is_measured], scan.axis
    if axis is Axis.UNLABELLED and _has_d_spacing_steps(positions):
        axis = Axis.D_ANGSTROM
    elif axis is Axis.Q:
        axis = _infer_q_unit(positions, counts)

    match axis:
        case Axis.Q_PER_ANGSTROM:
            return _convert_from_q(positions, counts, source)
        case Axis.Q_PER_NANOMETRE:
            return _convert_from_q(positions / ANGSTROMS_PER_NANOMETRE, counts, source)
        case Axis.D_ANGSTROM | Axis.D_NANOMETRE:
            d = positions * (ANGSTROMS_PER_NANOMETRE if axis is Axis.D_NANOMETRE else 1)
            if d[-1] <= 0:
                raise ValueError(f"d must be positive; got {d[-1]:g}")
            return _convert_from_q(2 * np.pi / d[d > 0], counts[d > 0], source)
        case Axis.TWO_THETA_RADIANS:
            positions = np.degrees(positions)
        case Axis.THETA if positions[-1] <= AXES.max_theta_degrees:
            raise ValueError(
                f"the axis must be 2θ; got the heading theta and values up to {positions[-1]:g}, which may be θ, 2θ or "
                "a rocking curve. Name the column 2theta, and double its values if they are θ"
            )
    pattern = Pattern.from_arrays(positions, counts, source and source.to_radiation())
    if axis is Axis.UNLABELLED:
        _validate_unlabelled_axis(pattern)
    return pattern
