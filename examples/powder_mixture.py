"""Simulate a pattern of 60% MgO and 40% anatase, and identify its phases: python examples/powder_mixture.py"""

import numpy as np
from pymatgen.analysis.diffraction.xrd import XRDCalculator
from pymatgen.core import Lattice, Structure

from ase_uflow import identify_phases

periclase = Structure.from_spacegroup(225, Lattice.cubic(4.212), ["Mg", "O"], [(0, 0, 0), (0.5, 0.5, 0.5)])
anatase = Structure.from_spacegroup(141, Lattice.tetragonal(3.785, 9.514), ["Ti", "O"], [(0, 0, 0), (0, 0, 0.208)])
two_theta, profile = np.arange(10, 80, 0.02), 0
for structure, weight_fraction in (periclase, 0.6), (anatase, 0.4):
    reflections = XRDCalculator("CuKa1").get_pattern(structure, scaled=False)
    scale = weight_fraction / (float(structure.composition.weight) * structure.volume)
    profile += scale / (1 + ((two_theta[:, None] - reflections.x) / 0.08) ** 2) @ reflections.y
counts = np.random.default_rng(0).poisson(5000 * profile / np.max(profile) + 3000 / two_theta)

mixture = identify_phases((two_theta, counts), elements=["Ti", "Mg", "O"], wavelength="CuKa1")
print(mixture)
mixture.plot("mixture.png")
