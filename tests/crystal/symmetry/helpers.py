"""Conversion from orbits to `Atoms`, through the model's representation."""

import numpy as np
from ase import Atoms

from ase_uflow.model.batch import OrbitBatch
from ase_uflow.model.representation import FractionalRepresentation


def build_orbit_batch(group, numbers, sites):
    """Return a batch of one crystal with an orbit of each of the atomic `numbers` on the corresponding `sites`."""
    return OrbitBatch.from_orbits(np.array([group]), np.array([len(sites)]), numbers, sites)


def decode_atoms(tables, batch, state):
    structures = FractionalRepresentation(tables).decode(batch, state)
    return Atoms(structures.numbers, cell=structures.cells[0], scaled_positions=structures.fractional, pbc=True)
