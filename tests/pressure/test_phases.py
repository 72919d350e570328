import numpy as np
import pytest
from ase.build import bulk
from ase.units import GPa

from ase_uflow.pressure.phases import Phase, PressureScan

PRESSURES = [0, 10, 20]


def build_incompressible_phase(atoms, energy_per_atom, pressures=PRESSURES, merged_pressures=()):
    structures = {pressure: atoms.copy() for pressure in pressures}
    for pressure, structure in structures.items():
        structure.info["enthalpy_per_atom"] = energy_per_atom + pressure * GPa * atoms.cell.volume / len(atoms)
    return Phase(structures, pressures[0], set(merged_pressures))


def test_transitions_lie_where_the_enthalpies_cross():
    low_density, high_density = bulk("Cu", "sc", a=2.5), bulk("Cu", a=3.5)
    energy_difference = 13 * GPa * (low_density.cell.volume - high_density.cell.volume)
    phases = [build_incompressible_phase(high_density, energy_difference), build_incompressible_phase(low_density, 0)]
    (transition,) = PressureScan(PRESSURES, phases, "test").transitions
    assert transition.pressure_gpa == pytest.approx(13, abs=0.011)
    assert transition.before is phases[1].structures[10]
    assert transition.after is phases[0].structures[20]


def test_ranges_prefer_the_representative_of_merged_phases():
    merged = build_incompressible_phase(bulk("Cu"), 0, merged_pressures=PRESSURES)
    representative = build_incompressible_phase(bulk("Cu"), 0)
    (stable,) = PressureScan(PRESSURES, [merged, representative], "test").ranges
    assert stable.phase is representative
    np.testing.assert_array_equal(merged.enthalpy_at(np.array([5])), representative.enthalpy_at(np.array([5])))


@pytest.mark.parametrize(("pressures", "expected"), [([0, 10], [False, True]), ([0], [True, True])])
def test_enthalpy_at_is_nan_where_the_phase_collapsed(pressures, expected):
    phase = build_incompressible_phase(bulk("Cu"), 0, pressures)
    assert np.isnan(phase.enthalpy_at(np.array([5, 15]))).tolist() == expected
