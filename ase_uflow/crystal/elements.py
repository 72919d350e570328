"""Element descriptors, from pymatgen's periodic table."""

import warnings
from functools import cache

import numpy as np
from pymatgen.core import Element

from .constants import ELEMENT_COUNT


@cache
def _load_element_properties() -> np.ndarray:
    """Return (119, 4) Pauling electronegativity, radius in Å, period and group, with NaN for a missing value."""
    properties = np.full((ELEMENT_COUNT, 4), np.nan)
    with warnings.catch_warnings(action="ignore"):  # pymatgen warns about each missing value
        for number in range(1, ELEMENT_COUNT):
            element = Element.from_Z(number)
            radius = element.atomic_radius or element.atomic_radius_calculated or np.nan
            properties[number] = element.X, radius, element.row, element.group
    return properties


def get_electronegativities() -> np.ndarray:
    """Return (119,) Pauling electronegativities, with NaN for a missing value."""
    return _load_element_properties()[:, 0]


def compute_element_descriptors() -> np.ndarray:
    """Return (119, 4) standardised electronegativity, radius, period and group, with 0 for a missing value."""
    properties = _load_element_properties()
    return np.nan_to_num((properties - np.nanmean(properties, axis=0)) / np.nanstd(properties, axis=0))


@cache
def get_element_ranks() -> np.ndarray:
    """Return (119,) ranks by electronegativity, then atomic number. Elements without an electronegativity are last."""
    return np.argsort(np.argsort(_load_element_properties()[:, 0], kind="stable"))
