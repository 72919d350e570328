import numpy as np
import pytest

from tests.helpers import build_rutile


@pytest.fixture
def seeds():
    """Three distinct Ti2O4 cells without symmetry. The last is left-handed."""
    structures = [build_rutile() for _ in range(3)]
    for index, atoms in enumerate(structures):
        atoms.info.clear()
        shear = np.diag([0.2 * index, 0.1], k=1)
        atoms.set_cell(atoms.cell.array + shear, scale_atoms=True)
        atoms.rattle(0.08, seed=index)
    structures[-1].set_cell(-structures[-1].cell.array)
    return structures
