import numpy as np
import pytest
from ase.cell import Cell
from ase.spacegroup import crystal

from ase_uflow.diffraction.indexing import index_pattern
from tests.diffraction.helpers import process_scan, simulate_scan


@pytest.mark.parametrize("group", [12, 14, 62, 63, 88, 136, 148, 176, 205, 225])
def test_index_pattern_finds_lattice_and_zero_shift(group):
    rng = np.random.default_rng(group)
    a, b, c = rng.uniform([4, 5.2, 6.5], [5, 6.2, 7.5]) * (1.5 if group in (88, 148, 205, 225) else 1)
    cellpar_by_last_group = {
        15: [a, b, c, 90, 104, 90],
        74: [a, b, c, 90, 90, 90],
        142: [a, a, c, 90, 90, 90],
        194: [a, a, c, 90, 90, 120],
        230: [c, c, c, 90, 90, 90],
    }
    cellpar = next(cellpar for last_group, cellpar in cellpar_by_last_group.items() if group <= last_group)
    atoms = crystal("SiON", rng.random((3, 3)), spacegroup=group, cellpar=cellpar, primitive_cell=True)
    best = index_pattern(process_scan(simulate_scan(atoms, zero_shift=0.05)), (20, 1500), seed=0)[0]
    assert group in best.spacegroups
    assert best.zero_shift == pytest.approx(0.05, abs=0.03)
    expected_lengths = atoms.cell.niggli_reduce()[0].lengths()
    np.testing.assert_allclose(Cell(best.cell).niggli_reduce()[0].lengths(), expected_lengths, rtol=3e-3)
