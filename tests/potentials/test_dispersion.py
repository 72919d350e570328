import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress

from ase_uflow import relax
from ase_uflow.calculators import by_name
from ase_uflow.potentials.dispersion import compute_dispersion
from ase_uflow.potentials.registry import PBE_DAMPING


def build_rattled_wurtzite():
    atoms = bulk("ZnO", "wurtzite", a=3.2, c=5.4)
    atoms.rattle(0.1)
    return atoms


def test_d3_calculator_matches_numerical_gradients():
    atoms = build_rattled_wurtzite()
    atoms.calc = by_name("chgnet-r2scan-d3")
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 0.005), atol=0.004)
    np.testing.assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms, 0.002), atol=3e-4)


def test_d3_calculator_adds_dispersion_to_base():
    atoms = build_rattled_wurtzite()
    (base,), (total,) = (by_name(name).evaluate_structures([atoms]) for name in ("chgnet", "chgnet-d3"))
    correction = compute_dispersion(atoms, PBE_DAMPING)
    assert correction.energy < 0
    assert total.energy == pytest.approx(base.energy + correction.energy)
    np.testing.assert_allclose(total.forces, base.forces + correction.forces)
    np.testing.assert_allclose(total.stress, base.stress + correction.stress)
    np.testing.assert_allclose(total.magmoms, base.magmoms)


def test_compute_dispersion_is_independent_of_cell_choice():
    atoms, skewed = build_rattled_wurtzite(), build_rattled_wurtzite()
    skewed.cell = [[1, 0, 0], [3, 1, 0], [2, -4, 1]] @ atoms.cell.array
    expected = compute_dispersion(atoms, PBE_DAMPING).energy
    assert compute_dispersion(skewed, PBE_DAMPING).energy == pytest.approx(expected)


def test_relax_with_d3_gives_graphite_interlayer_spacing():
    sites = [[0, 0, 1 / 4], [0, 0, 3 / 4], [1 / 3, 2 / 3, 1 / 4], [2 / 3, 1 / 3, 3 / 4]]
    graphite = Atoms("C4", scaled_positions=sites, cell=[2.46, 2.46, 7.6, 90, 90, 120], pbc=True)
    (relaxed,) = relax(graphite, calculator="chgnet-r2scan-d3", fmax=0.005)
    assert relaxed.cell[2, 2] == pytest.approx(6.71, rel=0.05)
