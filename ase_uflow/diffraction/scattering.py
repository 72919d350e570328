"""The scattering of X-rays by single atoms."""

from collections.abc import Mapping
from functools import cache, lru_cache

import gemmi
import numpy as np

from ..crystal.average import SiteOccupancy

type Occupancies = Mapping[int, SiteOccupancy]  # by the atomic number that stands for the site in an ordered structure

TYPICAL_B_FACTOR_ANGSTROM2 = 0.8


@cache
def _get_it92_coefficients(atomic_number: int) -> list[float]:
    """Return a1 to a4, b1 to b4 and c of the neutral atom, from the International Tables, volume C."""
    element = gemmi.Element(atomic_number)
    if element.it92 is None:
        raise ValueError(f"elements must have tabulated X-ray form factors (H to Cf); got {element.name!r}")
    return element.it92.get_coefs()


@lru_cache(maxsize=1024)
def _compute_anomalous_term(atomic_number: int, wavelength: float) -> complex:
    """Return f' + i f'' at `wavelength` Å by the Cromer-Liberman method. It is 0 for H, He and elements after U."""
    return complex(*gemmi.cromer_liberman(atomic_number, gemmi.hc / wavelength))


def compute_form_factors(
    numbers: np.ndarray, q: np.ndarray, wavelength: float, occupancies: Occupancies | None = None
) -> np.ndarray:
    """Return the complex form factors (n_q, n_atoms) in electrons, for `q` in 1/Å and `wavelength` in Å.

    f = c + Σ a exp(-b s²) + f' + i f'', where s = q / 4π. With `occupancies`, each of `numbers` stands for the
    contents of its site, and gets their weighted sum.
    """
    if occupancies is not None:
        elements = sorted({element for site in occupancies.values() for element in site})
        weights = [[occupancies[number].get(element, 0) for number in numbers.tolist()] for element in elements]
        return compute_form_factors(np.array(elements), q, wavelength) @ np.array(weights)
    elements, element_indices = np.unique(numbers, return_inverse=True)
    coefficients = np.array([_get_it92_coefficients(number) for number in elements.tolist()])
    a, b, c = coefficients[:, :4], coefficients[:, 4:8], coefficients[:, 8]
    squared_s = (q[:, None, None] / (4 * np.pi)) ** 2
    anomalous_terms = [_compute_anomalous_term(number, wavelength) for number in elements.tolist()]
    return (c + anomalous_terms + (a * np.exp(-b * squared_s)).sum(axis=2))[:, element_indices]


def compute_debye_waller_factor(squared_q: np.ndarray, b_factor: float = TYPICAL_B_FACTOR_ANGSTROM2) -> np.ndarray:
    """Return exp(-B q² / 8π²), the thermal attenuation of an intensity, for `squared_q` in 1/Å² and B in Å²."""
    return np.exp(-b_factor * squared_q / (8 * np.pi**2))
