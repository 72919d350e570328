import numpy as np
import pytest
from ase.data import atomic_numbers

from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.generation.element_references import build_reference_structures

SIMPLE_LATTICE_SPACEGROUPS = [225, 229, 221, 227, 194]


@pytest.mark.parametrize(
    ("symbol", "additional_spacegroups"), [("Cu", [225]), ("C", [227, 194]), ("S", [70]), ("N", [205, 64, 12])]
)
def test_build_reference_structures_gives_expected_spacegroups(symbol, additional_spacegroups):
    structures = build_reference_structures(atomic_numbers[symbol])
    assert [find_spacegroup(atoms)[0] for atoms in structures] == SIMPLE_LATTICE_SPACEGROUPS + additional_spacegroups
    assert {element for atoms in structures for element in atoms.symbols} == {symbol}


def test_build_reference_structures_keeps_molecular_bond_length():
    for atoms in build_reference_structures(atomic_numbers["O"])[-3:]:
        nearest_distances = np.sort(atoms.get_all_distances(mic=True))[:, 1]
        np.testing.assert_allclose(nearest_distances, 1.22)
