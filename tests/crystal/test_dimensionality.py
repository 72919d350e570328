import pytest
from ase.build import bulk, make_supercell
from ase.geometry.dimensionality import analyze_dimensionality
from ase.spacegroup import crystal

from ase_uflow.crystal.dimensionality import compute_dimensionality

DRY_ICE = crystal("CO", [(0, 0, 0), (0.118, 0.118, 0.118)], spacegroup=205, cellpar=[5.62] * 3 + [90] * 3)
SELENIUM = crystal(["Se"], [(0.225, 0, 1 / 3)], spacegroup=152, cellpar=[4.37, 4.37, 4.95, 90, 90, 120])
MOLYBDENITE = crystal(
    ["Mo", "S"], [(1 / 3, 2 / 3, 0.25), (1 / 3, 2 / 3, 0.621)], spacegroup=194, cellpar=[3.16, 3.16, 12.3, 90, 90, 120]
)
COVALENT_CRYSTALS = [DRY_ICE, SELENIUM, MOLYBDENITE, bulk("Si")]  # the index is the dimensionality
GALENA = bulk("PbS", "rocksalt", a=5.94)  # its bonds are much longer than covalent bonds


@pytest.mark.parametrize(("expected", "atoms"), [*enumerate(COVALENT_CRYSTALS), (3, GALENA), (3, bulk("Li"))])
def test_compute_dimensionality_is_independent_of_cell(expected, atoms):
    assert compute_dimensionality(atoms) == expected
    assert compute_dimensionality(make_supercell(atoms, [[2, 1, 0], [0, 1, 3], [0, 0, 1]])) == expected


@pytest.mark.parametrize("atoms", COVALENT_CRYSTALS, ids=lambda atoms: atoms.get_chemical_formula())
def test_compute_dimensionality_matches_ase(atoms):
    assert f"{compute_dimensionality(atoms)}D" == analyze_dimensionality(atoms)[0].dimtype
