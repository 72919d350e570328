"""Simulate a noisy powder pattern of anatase, and solve it from the formula alone: python examples/powder_pattern.py"""

import numpy as np
from pymatgen.analysis.diffraction.xrd import XRDCalculator
from pymatgen.core import Lattice, Structure

from ase_uflow import solve

anatase = Structure.from_spacegroup(141, Lattice.tetragonal(3.785, 9.514), ["Ti", "O"], [(0, 0, 0), (0, 0, 0.208)])
reflections = XRDCalculator("CuKa1").get_pattern(anatase)
two_theta = np.arange(10, 80, 0.02)
profile = 1 / (1 + ((two_theta[:, None] - reflections.x) / 0.08) ** 2) @ reflections.y
counts = np.random.default_rng(0).poisson(20 * profile + 3000 / two_theta)

solution = solve("TiO2", (two_theta, counts), wavelength="CuKa1")
print(solution)
solution.plot("fit.png")
