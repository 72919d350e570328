import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixBondLength, FixSymmetry
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from ase.units import GPa

from ase_uflow import relax
from ase_uflow.calculators import by_name
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from tests.helpers import build_quartz, build_rutile
from tests.relaxation.helpers import build_alloy


def compute_max_force(atoms, calculator, pressure_gpa=0):
    atoms = atoms.copy()
    atoms.calc = calculator
    return np.linalg.norm(FrechetCellFilter(atoms, scalar_pressure=pressure_gpa * GPa).get_forces(), axis=1).max()


@pytest.mark.parametrize("pressure_gpa", [0, 30])
def test_relax_reaches_same_minimum_as_ase(pressure_gpa):
    (relaxed,) = relax([build_alloy()], calculator=EMT(), pressure_gpa=pressure_gpa, fmax=1e-3)
    expected = build_alloy()
    expected.calc = EMT()
    BFGS(FrechetCellFilter(expected, scalar_pressure=pressure_gpa * GPa), logfile=None).run(fmax=1e-3, steps=300)
    assert relaxed.cell.volume == pytest.approx(expected.cell.volume, rel=1e-3)
    assert relaxed.get_potential_energy() == pytest.approx(expected.get_potential_energy(), abs=2e-3)
    assert compute_max_force(relaxed, EMT(), pressure_gpa) < 1e-3


def test_relax_does_not_modify_input():
    atoms = build_alloy()
    relax([atoms], calculator=EMT())
    assert atoms == build_alloy()
    assert atoms.calc is None
    assert atoms.info == {}


def test_relax_preserves_symmetry():
    atoms = build_rutile()
    atoms.constraints = [FixSymmetry(atoms)]
    (relaxed,) = relax(atoms, workers=1)
    assert find_spacegroup(relaxed, 1e-6)[0] == 136
    assert relaxed.constraints == []
    assert relaxed.info["converged"] is True
    assert compute_max_force(relaxed, by_name()) < 0.0201


def test_relax_stops_at_max_steps():
    (result,) = relax([build_alloy()], calculator=EMT(), max_steps=2, history=True)
    assert result.info["converged"] is False
    assert result.info["relaxation_steps"] == 2
    assert len(result.info["enthalpy_history"]) == 3
    assert result.info["enthalpy_history"][-1] == pytest.approx(result.info["enthalpy_per_atom"])


def test_relax_preserves_fractional_coordinates_of_fixed_atoms():
    atoms = build_alloy()
    atoms.constraints = [FixAtoms([0, 1])]
    (result,) = relax([atoms], calculator=EMT(), max_steps=2)
    np.testing.assert_allclose(result.get_scaled_positions()[:2], atoms.get_scaled_positions()[:2], atol=1e-9)


def test_relax_rejects_unsupported_constraint():
    atoms = build_alloy()
    atoms.constraints = [FixBondLength(0, 1)]
    with pytest.raises(ValueError, match="constraints must be FixAtoms or FixSymmetry; got FixBondLength"):
        relax([atoms], calculator=EMT())


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("pressure_gpa", -1), ("fmax", 0), ("max_steps", 0), ("workers", 0), ("calculator", "mace")],
)
def test_relax_rejects_invalid_options(parameter, value):
    with pytest.raises(ValueError, match=f"^{parameter} must .*; got {value!r}"):
        relax(bulk("Cu"), **{parameter: value})


def test_relax_gives_same_result_for_supercell_and_primitive_cell():
    (primitive,), (supercell,) = (relax(bulk("Cu", a=3.7).repeat(size), workers=1) for size in (1, 7))
    assert len(supercell) == 343
    np.testing.assert_allclose(supercell.cell, 7 * primitive.cell.array, atol=1e-3)
    assert supercell.get_potential_energy() == pytest.approx(343 * primitive.get_potential_energy())


def test_relax_result_is_independent_of_batch():
    single = relax([build_rutile()], workers=1)[0]
    batched = relax([build_quartz(), build_rutile(), bulk("Cu")], workers=1)[1]
    np.testing.assert_allclose(single.cell, batched.cell, atol=1e-3)
    assert single.get_potential_energy() == pytest.approx(batched.get_potential_energy(), abs=1e-4)


def test_relax_isolates_calculator_error():
    failed, relaxed = relax([bulk("Fe"), bulk("Cu")], calculator=EMT())
    assert "NotImplementedError" in failed.info["failure"]
    assert relaxed.info["converged"]
