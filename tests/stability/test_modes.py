import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.optimize import BFGS
from ase.units import GPa

from ase_uflow.crystal.strain import STRAIN_BASIS
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.stability.assess import relax_crystal
from ase_uflow.stability.distortions import assess_state, find_lower_structure
from ase_uflow.stability.modes import assess_dynamic_stability, build_distortion, compute_stiffness
from ase_uflow.stability.phonons import compute_phonons

from .helpers import create_context

IDENTITY = np.eye(3, dtype=int)


def test_assess_state_confirms_soft_mode_outside_supercell():
    """The zone boundary of simple cubic copper is commensurate only with the even supercell."""
    context = create_context()
    state = relax_crystal(bulk("Cu", "sc", a=2.4), context)
    odd, even = (assess_state(state, context, size * IDENTITY) for size in (3, 4))
    assert even.min_frequency_thz < -1
    assert odd.min_frequency_thz == pytest.approx(even.min_frequency_thz, abs=0.02)


def test_assess_dynamic_stability_ignores_interpolation_error():
    context = create_context()
    state = relax_crystal(bulk("Cu"), context)
    phonons = compute_phonons(state.atoms, IDENTITY * (2, 1, 1), context)
    phonons.run_qpoints = lambda qpoints, run=phonons.run_qpoints, **options: set_imaginary_frequencies(
        run(qpoints, **options), qpoints
    )
    result = assess_dynamic_stability(state, phonons, context)
    assert result.soft_modes == []
    assert result.min_frequency_thz == pytest.approx(0, abs=1e-3)


def set_imaginary_frequencies(result, qpoints):
    result.frequencies[np.any(qpoints * (2, 1, 1) % 1, axis=1), 0] = -1
    return result


def test_assess_state_finds_elastic_instability_without_soft_phonon():
    """bcc copper is unstable along the Bain path, which a one-atom cell can follow but holds no phonon for."""
    context = create_context()
    state = relax_crystal(bulk("Cu", "bcc", a=2.85), context)
    result = assess_state(state, context, IDENTITY)
    assert result.min_frequency_thz == pytest.approx(0, abs=1e-3)
    assert result.min_stiffness_gpa < -1
    lower_state, is_unstable = find_lower_structure(state, result.soft_modes, context)
    assert find_spacegroup(lower_state.atoms)[0] == 225
    assert not is_unstable


def test_assess_state_ignores_negative_stiffness_that_relaxation_does_not_confirm(monkeypatch):
    monkeypatch.setattr("ase_uflow.stability.modes.compute_stiffness", lambda *arguments: np.diag([9, 9, 9, 9, 9, -2]))
    context = create_context()
    assert assess_state(relax_crystal(bulk("Cu"), context), context, IDENTITY).soft_modes == []


def test_compute_stiffness_equals_curvature_with_relaxed_atoms():
    context, step = create_context(), 0.005
    state = relax_crystal(bulk("Cu", "hcp", a=2.54), context)
    stiffness = compute_stiffness(state, compute_phonons(state.atoms, IDENTITY, context), context)
    energies = []
    for amplitude in -step, 0, step:
        atoms = build_distortion(state.atoms, 0, amplitude * STRAIN_BASIS[5])
        atoms.calc = EMT()
        BFGS(atoms, logfile=None).run(fmax=1e-5)
        energies.append(atoms.get_potential_energy())
    assert stiffness[5, 5] == pytest.approx(np.diff(energies, 2)[0] / step**2 / state.atoms.cell.volume / GPa, rel=0.01)
