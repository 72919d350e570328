import gemmi
import numpy as np
import pytest

from ase_uflow.diffraction import scattering
from ase_uflow.diffraction.scattering import compute_debye_waller_factor, compute_form_factors


def test_compute_form_factors_matches_gemmi():
    numbers, q = np.array([82, 8, 1, 8]), np.array([0.5, 3.0, 6.0])
    expected = [[gemmi.Element(int(z)).it92.calculate_sf((value / 4 / np.pi) ** 2) for z in numbers] for value in q]
    anomalous_terms = [complex(*gemmi.cromer_liberman(int(z), gemmi.hc / 1.2)) for z in numbers]
    np.testing.assert_allclose(compute_form_factors(numbers, q, 1.2), np.add(expected, anomalous_terms), rtol=1e-5)


@pytest.mark.parametrize(
    ("number", "wavelength", "expected"),
    [(28, 1.5406, -3.00 + 0.51j), (28, 0.7093, 0.34 + 1.11j), (26, 1.5406, -1.13 + 3.20j)],
    ids=["nickel_cu", "nickel_mo", "iron_cu"],
)
def test_compute_form_factors_includes_anomalous_terms(number, wavelength, expected):
    ((form_factor,),) = compute_form_factors(np.array([number]), np.zeros(1), wavelength)
    assert form_factor - number == pytest.approx(expected, abs=0.05)


def test_compute_form_factors_counts_electrons_at_zero_q(monkeypatch):
    monkeypatch.setattr(scattering, "_compute_anomalous_term", lambda *_: 0)
    numbers = np.arange(1, 95)
    np.testing.assert_allclose(compute_form_factors(numbers, np.zeros(1), 1.5)[0], numbers, atol=0.1)


def test_compute_form_factors_rejects_untabulated_element():
    with pytest.raises(ValueError, match="got 'Es'"):
        compute_form_factors(np.array([99]), np.ones(1), 1.5)


def test_compute_debye_waller_factor_is_exp_of_minus_2_b_s_squared():
    squared_q = np.array([(4 * np.pi * 0.3) ** 2])
    np.testing.assert_allclose(compute_debye_waller_factor(squared_q, 1.5), np.exp(-2 * 1.5 * 0.3**2))
