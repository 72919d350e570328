"""Calculators and builders for the screening tests."""

import os

from ase.atoms import Atoms
from ase.calculators.emt import EMT

FAST_OPTIONS = {"n": 2, "top": 1}


class FailingEMT(EMT):
    """EMT that fails for `failing_formula`: it raises `MemoryError`, or exits the process if `exits` is true."""

    name = "emt"

    def __init__(self, failing_formula=None, *, exits=False):
        super().__init__()
        self.failing_formula, self.exits = failing_formula, exits

    def calculate(self, atoms, *arguments):
        if atoms.get_chemical_formula(empirical=True) == self.failing_formula:
            if self.exits:
                os._exit(9)
            raise MemoryError("simulated failure")
        super().calculate(atoms, *arguments)


class ShiftedEMT(EMT):
    """EMT plus `energy_shift` eV/atom. Like a neural network's calculator, one class represents many potentials."""

    def __init__(self, energy_shift):
        super().__init__()
        self.energy_shift = energy_shift

    def calculate(self, atoms, *arguments):
        super().calculate(atoms, *arguments)
        self.results["energy"] += self.energy_shift * len(atoms)


def build_screened_structure(formula, enthalpy_per_atom, **info):
    """Return a chain of the atoms of `formula`, with the `info` keys that a hull reads."""
    atoms = Atoms(formula, pbc=True)
    atoms.cell = [3, 4, 2.5 * len(atoms)]
    atoms.positions[:, 2] = [2.5 * index for index in range(len(atoms))]
    atoms.info = {"compound": formula, "enthalpy_per_atom": enthalpy_per_atom, "potential": "test", "pressure_gpa": 0.0}
    atoms.info |= {"spacegroup_number": 25, "spacegroup_symbol": "Pmm2"} | info
    return atoms
