from types import SimpleNamespace

import pytest
from ase.build import bulk
from ase.units import GPa

from ase_uflow.pressure.trajectories import find_collapse_pressure

PRESSURES = [0, 10, 20]


class IncompressibleTrajectory:
    def __init__(self, energy, lattice_constant, pressures):
        atoms = bulk("Cu", "sc", a=lattice_constant)
        self.states = {
            pressure: SimpleNamespace(atoms=atoms, enthalpy=energy + pressure * GPa * atoms.cell.volume)
            for pressure in pressures
        }


@pytest.mark.parametrize(("energy", "lattice_constant", "expected"), [(0.5, 2.2, None), (1.0, 2.2, 20), (0.1, 2.6, 20)])
def test_find_collapse_pressure_ignores_replaced_phase(energy, lattice_constant, expected):
    collapsing = IncompressibleTrajectory(0, 2.5, PRESSURES[:2])
    surviving = IncompressibleTrajectory(energy, lattice_constant, PRESSURES)
    assert find_collapse_pressure([collapsing, surviving], PRESSURES) == expected
