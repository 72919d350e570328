"""Disordered crystals for the tests."""

import numpy as np
from pymatgen.core import Lattice, Structure

from ase_uflow.crystal.average import AverageCrystal
from ase_uflow.crystal.composition import parse_nominal_formula

PEROVSKITE_SITES = [[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]]
FCC_CELL = 1.8 * (1 - np.eye(3))


def parse_site(formula):
    """Return the occupancies of a site such as "La0.7Sr0.3" by atomic number."""
    amounts = parse_nominal_formula(f"{formula}Og").amounts  # the parser refuses a fraction of one element alone
    return {number: float(amount) for number, amount in list(amounts.items())[:-1]}


def build_average(cell, fractional, formulas):
    return AverageCrystal.from_sites(cell, fractional, list(map(parse_site, formulas)))


def build_perovskite(a_site="La0.7Sr0.3", b_site="Mn", anion_site="O", edge=3.88):
    return build_average(edge * np.eye(3), PEROVSKITE_SITES, [a_site, b_site, *[anion_site] * 3])


def build_fluorite_structure():
    species = [{"Zr": 0.8, "Y": 0.2}, {"O": 0.95}]
    return Structure.from_spacegroup("Fm-3m", Lattice.cubic(5.14), species, [[0, 0, 0], [0.25, 0.25, 0.25]])
