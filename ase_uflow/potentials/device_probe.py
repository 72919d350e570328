"""The small calculation by which a potential on a GPU is compared with the same on the CPU."""

import numpy as np
from ase.atoms import Atoms

from .base import Configuration, Potential


def compute_device_probe(potential: Potential) -> np.ndarray:
    """Return the energies, forces and stresses of a batch of two distorted cells of MgO as one flat array."""
    fractional, fcc_cell = [[0, 0, 0], [0.45, 0.5, 0.58]], 1 - np.eye(3)
    structures = [Atoms("MgO", scaled_positions=fractional, cell=fcc_cell * scale, pbc=True) for scale in (2.0, 2.2)]
    evaluations = potential.evaluate([Configuration.from_atoms(atoms) for atoms in structures])
    return np.concatenate([np.ravel(values) for evaluation in evaluations for values in evaluation[:3]])
