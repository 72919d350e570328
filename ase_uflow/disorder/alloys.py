"""Empirical rules for alloys of transition metals, whose lattices the potentials order poorly."""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
from pymatgen.core import Element

from ..crystal.average import SiteOccupancy

BCC_SPACEGROUP = 229


@dataclass(frozen=True)
class AlloyConfig:
    """The thresholds of the rules, as they are commonly stated for high-entropy alloys.

    Attributes:
        max_size_mismatch: The relative standard deviation of the metallic radii up to which metals mix on one site.
        min_close_packed_valence: The mean number of valence electrons from which an alloy is not bcc.
        max_principal_fraction: The valence rule does not apply to an alloy with this much of one metal, such as steel.
    """

    max_size_mismatch: float = 0.066
    min_close_packed_valence: float = 8.0
    max_principal_fraction: float = 0.5


ALLOYS = AlloyConfig()


@cache
def _get_radius_and_valence(number: int) -> tuple[float, float]:
    """Return the metallic radius in Å and the group of a d-block element, or NaN twice for any other."""
    element = Element.from_Z(number)
    with warnings.catch_warnings(action="ignore"):  # pymatgen warns about a missing radius
        return (float(element.metallic_radius or np.nan), element.group) if element.block == "d" else (np.nan, np.nan)


def _get_properties(site: SiteOccupancy) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the atomic fractions, radii and valences of the elements of `site`."""
    fractions = np.array(list(site.values()))
    radii, valences = np.transpose([_get_radius_and_valence(number) for number in site])
    return fractions / fractions.sum(), radii, valences


def has_similar_metals(site: SiteOccupancy) -> bool:
    """Return whether `site` holds only transition metals whose sizes allow a solid solution."""
    fractions, radii, _ = _get_properties(site)
    return bool(np.sqrt(fractions @ (radii / (fractions @ radii) - 1) ** 2) < ALLOYS.max_size_mismatch)


def is_close_packed_alloy(site: SiteOccupancy) -> bool:
    """Return whether a solid solution of composition `site` has too many valence electrons to be bcc."""
    fractions, _, valences = _get_properties(site)
    valence = (fractions @ valences).round(2)
    return bool(fractions.max() < ALLOYS.max_principal_fraction and valence >= ALLOYS.min_close_packed_valence)
