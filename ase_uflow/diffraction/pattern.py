"""A measured powder pattern and its X-ray radiation."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from .._utils.validation import make_value_error

# Kα1 and Kα2
ANODE_WAVELENGTHS_ANGSTROM = {
    "Cu": (1.540593, 1.544427),
    "Co": (1.788996, 1.792835),
    "Mo": (0.709317, 0.713607),
    "Cr": (2.289726, 2.293651),
    "Fe": (1.936041, 1.939973),
    "Ag": (0.559422, 0.563813),
}
DEFAULT_ANODE = "Cu"
DOUBLET_RATIO = 0.5  # the intensity of Kα2 over that of Kα1
ZERO_SHIFT_SIGMA_DEGREES = 0.1  # the typical error of a diffractometer's 2θ scale
_ANODE_NAME = re.compile(r"(?i)(?P<element>[a-z]{2})[\s_-]*(?:k[\s_-]*(?:alpha|a|α)?[\s_-]*(?P<alpha1>1|₁)?)?")


@dataclass(frozen=True)
class PatternLimits:
    """The range of valid scans and wavelengths."""

    min_wavelength_angstrom: float = 0.05
    max_wavelength_angstrom: float = 3.0
    anode_tolerance_angstrom: float = 2e-4  # a wavelength this close to an anode's selects that anode
    min_point_count: int = 50
    max_point_count: int = 1_000_000
    min_two_theta_degrees: float = -5.0
    max_two_theta_degrees: float = 180.0
    min_span_degrees: float = 2.0


@dataclass(frozen=True)
class MaskConfig:
    """When a value of zero or less is a placeholder for a masked point, and not a measurement."""

    background_percentile: float = 1.0  # of the positive counts
    min_background_to_noise: float = 4.0  # the noise is the median difference between consecutive points
    max_masked_fraction: float = 0.5


PATTERN_LIMITS = PatternLimits()
MASKS = MaskConfig()


def validate_point_count(point_count: int, *, is_lower_bound: bool = False) -> None:
    """Refuse a pattern that is too large. Callers count the points before they convert them to numbers."""
    if point_count > (maximum := PATTERN_LIMITS.max_point_count):
        actual = "more" if is_lower_bound else f"{point_count:,}"
        raise ValueError(f"pattern must have at most {maximum:,} points; got {actual}. Rebin it to a larger step")


def compute_mean_wavelength(alpha1: float, alpha2: float) -> float:
    """Return the intensity-weighted mean of the Kα1 and Kα2 wavelengths."""
    return (alpha1 + DOUBLET_RATIO * alpha2) / (1 + DOUBLET_RATIO)


@dataclass(frozen=True)
class Radiation:
    """An X-ray source.

    Attributes:
        name: A label such as "Cu Kα" or "0.7 Å".
        wavelengths: Kα1 and Kα2 in Å. They are equal unless the source has a doublet.
        doublet_ratio: The expected intensity of Kα2 over Kα1. Files often misstate it, so it is refined.
    """

    name: str
    wavelengths: tuple[float, float]
    doublet_ratio: float

    @classmethod
    def from_wavelength(cls, wavelength: float | str) -> Self:
        """Parse a wavelength in Å or an anode's name. The Kα1 or mean Kα wavelength of an anode selects that anode."""
        text, limits = str(wavelength).strip(), PATTERN_LIMITS
        name_match = _ANODE_NAME.fullmatch(text)
        if name_match and (anode := name_match["element"].capitalize()) in ANODE_WAVELENGTHS_ANGSTROM:
            if name_match["alpha1"]:
                return cls(f"{anode} Kα1", ANODE_WAVELENGTHS_ANGSTROM[anode], 0)
            return cls(f"{anode} Kα", ANODE_WAVELENGTHS_ANGSTROM[anode], DOUBLET_RATIO)

        minimum, maximum = limits.min_wavelength_angstrom, limits.max_wavelength_angstrom
        is_number = isinstance(wavelength, Real) or re.fullmatch(r"\d*\.?\d+", text)
        if isinstance(wavelength, bool) or not is_number or not minimum < float(text) < maximum:
            anodes = ", ".join(ANODE_WAVELENGTHS_ANGSTROM)
            constraint = f"be between {minimum:g} and {maximum:g} Å, or an anode ({anodes})"
            raise make_value_error("wavelength", constraint, wavelength)
        value = float(text)
        for anode, (alpha1, alpha2) in ANODE_WAVELENGTHS_ANGSTROM.items():
            for name, anode_wavelength in (f"{anode} Ka1", alpha1), (anode, compute_mean_wavelength(alpha1, alpha2)):
                if abs(value - anode_wavelength) < limits.anode_tolerance_angstrom:
                    return cls.from_wavelength(name)
        return cls(f"{value:g} Å", (value, value), 0)

    @classmethod
    def from_doublet(cls, alpha1: float | str, alpha2: float | None, doublet_ratio: float) -> Self:
        """Build a source from its Kα1 line (in Å, or an anode's name) and the intensity of Kα2 over Kα1.

        `alpha2`, in Å, is used only if `alpha1` does not select an anode.
        """
        source = cls.from_wavelength(alpha1)
        for anode, wavelengths in ANODE_WAVELENGTHS_ANGSTROM.items():
            if source.wavelengths == wavelengths:
                return cls(f"{anode} Kα" if doublet_ratio else f"{anode} Kα1", wavelengths, doublet_ratio)
        if alpha2 and alpha2 > source.wavelengths[0] and doublet_ratio:
            return cls(source.name, (source.wavelengths[0], alpha2), doublet_ratio)
        return source

    def to_q(self, two_theta: np.ndarray) -> np.ndarray:
        """Convert 2θ in degrees, for Kα1, to q = 2π/d in 1/Å."""
        return 4 * np.pi * np.sin(np.radians(two_theta) / 2) / self.wavelengths[0]

    def to_two_theta(self, q: np.ndarray, line_index: int = 0) -> np.ndarray:
        """Convert q in 1/Å to 2θ in degrees (at most 180), for Kα1 (`line_index=0`) or Kα2 (`line_index=1`)."""
        return 2 * np.degrees(np.arcsin(np.minimum(q * self.wavelengths[line_index] / (4 * np.pi), 1)))


@dataclass(frozen=True, eq=False)
class Pattern:
    """One validated scan.

    Attributes:
        two_theta: (n_points,) in degrees, ascending.
        counts: (n_points,) the measured intensities.
        radiation: The X-ray source.
        is_wavelength_assumed: Whether `radiation` is the default, as neither the caller nor the file specified one.
    """

    two_theta: np.ndarray
    counts: np.ndarray
    radiation: Radiation
    is_wavelength_assumed: bool

    @classmethod
    def from_arrays(cls, two_theta: Any, counts: Any, wavelength: Radiation | float | str | None) -> Self:
        """Validate a scan in either direction, and skip its masked points. `wavelength=None` assumes Cu Kα."""
        try:
            angles, intensities = np.array([two_theta, counts], dtype=float)
        except TypeError, ValueError:
            raise ValueError(
                "two_theta and counts must be numeric arrays of equal length; "
                f"got lengths {len(two_theta)} and {len(counts)}"
            ) from None
        if angles.ndim == 1 and (is_measured := _find_measured_points(angles, intensities)).any():
            angles, intensities = angles[is_measured], intensities[is_measured]
        _validate_values(angles, intensities)
        ascending = slice(None, None, 1 if angles[-1] > angles[0] else -1)
        _validate_angles(angles[ascending])
        radiation = DEFAULT_ANODE if wavelength is None else wavelength
        if not isinstance(radiation, Radiation):
            radiation = Radiation.from_wavelength(radiation)
        return cls(angles[ascending], intensities[ascending], radiation, is_wavelength_assumed=wavelength is None)


def _find_measured_points(two_theta: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return a boolean mask that excludes NaN, and the placeholders (0, -1) that integration programs write.

    Negative values and runs of zeros are placeholders only if the background is far above zero. In a weak or
    background-subtracted pattern they are measurements.
    """
    is_measured, positive_counts = ~np.isnan(two_theta) & ~np.isnan(counts), counts[(counts > 0) & np.isfinite(counts)]
    if len(positive_counts) < max(PATTERN_LIMITS.min_point_count, (1 - MASKS.max_masked_fraction) * len(counts)):
        return is_measured
    noise = np.median(np.abs(np.diff(positive_counts)))
    if not 0 < MASKS.min_background_to_noise * noise < np.percentile(positive_counts, MASKS.background_percentile):
        return is_measured
    is_zero = np.pad(counts == 0, 1)
    return is_measured & (counts >= 0) & ~(is_zero[1:-1] & (is_zero[:-2] | is_zero[2:]))


def _validate_values(two_theta: np.ndarray, counts: np.ndarray) -> None:
    minimum, maximum = PATTERN_LIMITS.min_point_count, PATTERN_LIMITS.max_point_count
    if two_theta.ndim != 1 or not minimum <= len(two_theta) <= maximum:
        raise make_value_error("pattern", f"be one scan of {minimum} to {maximum:,} points", two_theta.size)
    for name, values in ("two_theta", two_theta), ("counts", counts):
        if not (is_finite := np.isfinite(values)).all():
            raise make_value_error(name, "be finite", float(values[is_finite.argmin()]))


def _validate_angles(two_theta: np.ndarray) -> None:
    limits, first, last = PATTERN_LIMITS, two_theta[0], two_theta[-1]
    if (is_decreasing := np.diff(two_theta) < 0).any():
        reversal = two_theta[is_decreasing.argmax()]
        raise ValueError(
            f"two_theta must be monotonic, as in a single scan and not an area map; got a reversal after {reversal:g}"
        )
    is_in_range = first >= limits.min_two_theta_degrees and last <= limits.max_two_theta_degrees
    if not is_in_range or last - first < limits.min_span_degrees:
        raise ValueError(
            f"two_theta must be in degrees, between {limits.min_two_theta_degrees:g} and "
            f"{limits.max_two_theta_degrees:g}, and span at least {limits.min_span_degrees:g}; "
            f"got {first:g} to {last:g}"
        )
