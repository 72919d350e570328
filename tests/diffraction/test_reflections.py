import numpy as np
import pytest
from ase.build import bulk
from ase.data import chemical_symbols
from pymatgen.analysis.diffraction.xrd import ATOMIC_SCATTERING_PARAMS, XRDCalculator

from ase_uflow.crystal.similarity import to_pymatgen
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.diffraction import reflections as reflections_module
from ase_uflow.diffraction import scattering
from ase_uflow.diffraction.pattern import Radiation
from tests.diffraction.helpers import compute_reflections, find_operations
from tests.helpers import build_random_crystal, build_rutile

RADIATION = Radiation.from_wavelength(1.2)


def compute_pymatgen_form_factors(numbers, q, wavelength, occupancies):
    """Apply the Mott-Bethe formula to pymatgen's fits of the electron scattering factors."""
    a, b = np.array([ATOMIC_SCATTERING_PARAMS[chemical_symbols[z]] for z in numbers], dtype=float).transpose(2, 0, 1)
    squared_s = (q[:, None] / (4 * np.pi)) ** 2
    return numbers - 41.78214 * squared_s * (a * np.exp(-b * squared_s[..., None])).sum(axis=2)


def assert_matches_pymatgen(atoms, q, intensities, tolerance, max_two_theta=22):
    expected = XRDCalculator(1.2).get_pattern(to_pymatgen(atoms), two_theta_range=(0, max_two_theta))
    heights = (np.abs(expected.x[:, None] - RADIATION.to_two_theta(q)) < 1e-4) @ intensities
    np.testing.assert_allclose(heights / heights.max(), expected.y / 100, atol=tolerance)


@pytest.mark.parametrize("group", [2, 14, 62, 88, 152, 167, 194])
def test_from_atoms_matches_pymatgen_with_and_without_strain(monkeypatch, group):
    monkeypatch.setattr(reflections_module, "compute_form_factors", compute_pymatgen_form_factors)
    rng = np.random.default_rng(group)
    atoms = build_random_crystal(group, rng)
    reflections = compute_reflections(atoms, RADIATION, 2.2)
    assert_matches_pymatgen(atoms, reflections.q, reflections.intensities, 1e-3)

    strains, strained = rng.normal(0, 0.03, reflections.strain_count), atoms.copy()
    strained.set_cell(atoms.cell @ reflections.compute_deformation(strains), scale_atoms=True)
    assert find_spacegroup(strained, 1e-4)[0] == group
    assert_matches_pymatgen(strained, reflections.compute_strained_q(strains), reflections.intensities, 0.1)


def test_from_atoms_with_it92_form_factors_is_close_to_pymatgen(monkeypatch):
    monkeypatch.setattr(scattering, "_compute_anomalous_term", lambda *_: 0)  # pymatgen has none
    reflections = compute_reflections(build_rutile(), RADIATION, 6.0)
    assert_matches_pymatgen(build_rutile(), reflections.q, reflections.intensities, 0.01, max_two_theta=65)


def test_from_atoms_averages_friedel_pairs_without_inversion_centre():
    atoms = bulk("ZnS", "zincblende", a=5.41)
    vector = 2 * np.pi * atoms.cell.reciprocal()[0]  # (111), the only reflection below 2.1 1/Å
    q = np.linalg.norm(vector, keepdims=True)
    (form_factors,) = scattering.compute_form_factors(atoms.numbers, q, 1.2)
    squares = [abs(form_factors @ np.exp(sign * 1j * atoms.positions @ vector)) ** 2 for sign in (1, -1)]
    _, weights = reflections_module.compute_scattering_vectors(atoms.cell.array, find_operations(atoms), RADIATION, 2.1)
    assert abs(squares[0] / squares[1] - 1) > 0.05
    np.testing.assert_allclose(compute_reflections(atoms, RADIATION, 2.1).intensities, weights * np.mean(squares), 1e-5)
