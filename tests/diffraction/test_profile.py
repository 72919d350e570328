import numpy as np
import pytest

from ase_uflow.diffraction.profile import compute_rwp, find_unexplained_peaks, refine_profile
from tests.diffraction.helpers import build_anatase, compute_reflections
from tests.helpers import build_rutile


def refine_structure(pattern, atoms, zero_shift=0.0):
    return refine_profile(pattern, compute_reflections(atoms, pattern.radiation, 1.01 * pattern.max_q), zero_shift)


@pytest.mark.parametrize("initial_zero_shift", [0.0, 1e-9, 0.08])
def test_refine_profile_recovers_cell_and_zero_shift(rutile_pattern, initial_zero_shift):
    atoms = build_rutile()
    atoms.set_cell(atoms.cell * [1.0005, 1.0005, 0.999], scale_atoms=True)
    refinement = refine_structure(rutile_pattern, atoms, initial_zero_shift)
    assert refinement.fit > 0.98
    assert refinement.zero_shift == pytest.approx(0.05, abs=0.015)
    np.testing.assert_allclose(atoms.cell @ refinement.deformation, build_rutile().cell, atol=1e-3)


def test_compute_rwp_is_small_only_for_correct_structure(rutile_pattern):
    assert 0 < compute_rwp(rutile_pattern, refine_structure(rutile_pattern, build_rutile())) < 0.1
    assert compute_rwp(rutile_pattern, refine_structure(rutile_pattern, build_anatase())) > 0.2


def test_find_unexplained_peaks_lists_strongest_first(rutile_pattern):
    assert find_unexplained_peaks(rutile_pattern, refine_structure(rutile_pattern, build_rutile())) == []
    (angle, height), *_ = find_unexplained_peaks(rutile_pattern, refine_structure(rutile_pattern, build_anatase()))
    assert angle == pytest.approx(27.45, abs=0.06)
    assert height == 1
