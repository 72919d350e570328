import numpy as np
import pytest

from ase_uflow.crystal.strain import compute_deviatoric_strain, compute_strain, compute_stretch

STRAINS = np.random.default_rng(0).normal(0, 0.3, (4, 6))


def test_compute_strain_inverts_compute_stretch():
    np.testing.assert_allclose(compute_strain(compute_stretch(STRAINS)), STRAINS, atol=1e-12)


def test_compute_deviatoric_strain_preserves_volume():
    assert np.linalg.det(compute_stretch(compute_deviatoric_strain(STRAINS))) == pytest.approx(1)
