"""The requirements on every entry of the registry."""

import pickle

import numpy as np
import pytest
import torch
from ase.build import bulk

from ase_uflow.calculators import by_name
from ase_uflow.potentials.registry import POTENTIALS, get_potential_name, get_registry_entry
from tests.potentials.helpers import assert_matches_calculator, build_configuration, use_float64_default

FINITE_DIFFERENCE_STEP = 0.004  # multiplies a displacement in Å, or a strain


@pytest.fixture(scope="module", params=POTENTIALS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def calculator(name, request):
    family = name.partition("-")[0]
    options = {} if POTENTIALS[name].has_fixed_weights else {"weights": request.getfixturevalue(f"{family}_weights")}
    return by_name(name, device="cpu", **options)


def build_rattled_salt():
    atoms = bulk("KCl", "rocksalt", a=5.9)
    atoms.rattle(0.2, seed=1)
    return atoms


def test_by_name_applies_registry_entry(name, calculator):
    assert get_potential_name(calculator) == name
    assert get_registry_entry(calculator) is POTENTIALS[name]
    assert calculator.batch_size == POTENTIALS[name].cpu_batch_size
    assert calculator.is_builtin
    assert calculator.supports_workers


def test_calculate_gives_implemented_properties(calculator):
    calculator.calculate(build_rattled_salt())
    shapes = {"energy": (), "free_energy": (), "forces": (2, 3), "stress": (6,), "magmoms": (2,)}
    assert set(calculator.results) == set(calculator.implemented_properties)
    for key, values in calculator.results.items():
        assert np.shape(values) == shapes[key]
        assert np.isfinite(values).all()


def test_evaluate_is_independent_of_batch_and_symmetry(calculator):
    wurtzite = bulk("AgI", "wurtzite", a=4.6, c=7.5, u=0.36)  # low density, so the graph is small
    batch = [build_configuration(atoms) for atoms in (wurtzite, build_rattled_salt())]
    for configuration, evaluation in zip(batch, calculator.evaluate(batch), strict=True):
        assert_matches_calculator(evaluation, configuration.atoms, calculator)


def test_evaluate_gives_forces_and_stress_as_energy_gradients(calculator):
    atoms, rng = build_rattled_salt(), np.random.default_rng(0)
    displacement, strain = rng.normal(size=(len(atoms), 3)), rng.normal(0, 0.2, size=(3, 3))
    strain += strain.T
    structures = [atoms]
    for step in FINITE_DIFFERENCE_STEP, -FINITE_DIFFERENCE_STEP:
        displaced, strained = atoms.copy(), atoms.copy()
        displaced.positions += step * displacement
        strained.set_cell(atoms.cell @ (np.eye(3) + step * strain), scale_atoms=True)
        structures += [displaced, strained]
    reference, *others = calculator.evaluate_structures(structures)
    forward, backward = np.reshape([evaluation.energy for evaluation in others], (2, 2))
    displacement_slope, strain_slope = (forward - backward) / (2 * FINITE_DIFFERENCE_STEP)
    assert displacement_slope == pytest.approx(-np.sum(reference.forces * displacement), rel=0.01, abs=2e-3)
    assert strain_slope == pytest.approx(np.sum(reference.stress * strain) * atoms.cell.volume, rel=0.01, abs=2e-3)


def test_evaluate_gives_extensive_energy(calculator):
    cell, supercell = calculator.evaluate_structures([build_rattled_salt(), build_rattled_salt().repeat((2, 1, 1))])
    assert supercell.energy == pytest.approx(2 * cell.energy, rel=1e-4)


def test_evaluate_is_independent_of_torch_mode(calculator):
    batch = [build_configuration(build_rattled_salt())]
    (expected,) = calculator.evaluate(batch)
    with use_float64_default(), torch.inference_mode():
        (evaluation,) = calculator.evaluate(batch)
        assert torch.get_default_dtype() == torch.float64
    assert evaluation.energy == pytest.approx(expected.energy, abs=1e-5)


def test_pickle_omits_weights_and_restores_equivalent_potential(calculator):
    data = pickle.dumps(calculator)
    restored = pickle.loads(data)
    assert len(data) < 2000
    assert type(restored) is type(calculator)
    assert restored.is_equivalent(calculator)
    assert restored.get_potential_energy(build_rattled_salt()) == calculator.get_potential_energy(build_rattled_salt())


def test_calculate_rejects_unsupported_element(name, calculator):
    atoms = bulk("Cu")
    atoms.numbers[0] = max(POTENTIALS[name].elements) + 1
    with pytest.raises(ValueError, match=f"elements must be supported by {name} .*; got {atoms.symbols}$"):
        calculator.get_potential_energy(atoms)


def test_calculate_rejects_non_periodic_structure(calculator):
    slab = bulk("Cu")
    slab.pbc[2] = False
    with pytest.raises(ValueError, match=r"atoms must be periodic .*; got pbc=\[True, True, False\]"):
        calculator.get_potential_energy(slab)
