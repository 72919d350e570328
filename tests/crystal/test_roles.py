import pytest
from ase import Atoms
from ase.build import bulk

from ase_uflow.crystal.roles import RoleClass, classify_elements, is_chemically_similar, iter_role_assignments
from ase_uflow.crystal.symmetry.detection import to_spglib_cell

CATION, METALLOID, ANION = RoleClass


def build_chain(symbols, coordinates):
    return Atoms(symbols, positions=[(x, 0, 0) for x in coordinates], cell=[10, 6, 6], pbc=True)


@pytest.mark.parametrize(
    ("atoms", "expected"),
    [
        (bulk("GaAs", "zincblende", a=5.65), {31: CATION, 33: METALLOID}),
        (bulk("C"), {6: CATION}),
        (build_chain("SOLa", [0, 1.5, 4]), {8: ANION, 16: CATION, 57: CATION}),
        (build_chain("SLaO", [0, 2.9, 5.3]), {8: ANION, 16: ANION, 57: CATION}),
        (build_chain("NaOH", [0, 2.3, 3.3]), {1: CATION, 8: ANION, 11: CATION}),
    ],
    ids=["arsenide", "element", "oxyanion", "oxysulfide", "hydroxide"],
)
def test_classify_elements_depends_on_bonds(atoms, expected):
    assert classify_elements(to_spglib_cell(atoms)) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([CATION, ANION], [CATION, METALLOID], True),
        ([CATION, CATION], [CATION, METALLOID], True),
        ([CATION, ANION], [ANION, CATION], False),
        ([CATION, ANION], [CATION, CATION], False),
        ([METALLOID, ANION], [ANION, METALLOID], False),
    ],
)
def test_is_chemically_similar_is_symmetric_and_keeps_anions_on_anion_roles(first, second, expected):
    assert is_chemically_similar(first, second) == expected
    assert is_chemically_similar(second, first) == expected


def test_iter_role_assignments_lets_one_element_fill_several_roles():
    assert list(iter_role_assignments([2, 4, 8], {26: 6, 8: 8})) == [(26, 26, 8)]
    assert list(iter_role_assignments([1, 1], {11: 1, 17: 1})) == [(11, 17), (17, 11)]
    assert list(iter_role_assignments([2, 4], {26: 3, 8: 3})) == []
