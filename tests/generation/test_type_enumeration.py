import pytest

from ase_uflow.crystal.symmetry.detection import find_symmetry_dataset, to_spglib_cell
from ase_uflow.generation.request import make_request
from ase_uflow.generation.type_enumeration import generate_structure_types


def generate_types(generator, formula, max_count=12, **constraints):
    return generate_structure_types(generator, make_request(formula, generator.metadata, **constraints), max_count)


def test_generate_structure_types_returns_small_cells_by_descending_prior(generator):
    structures = generate_types(generator, "MgSiO3")
    priors = [atoms.info["uflow_prior"] for atoms in structures]
    assert 8 <= len(structures) <= 12
    assert priors == sorted(priors, reverse=True)
    assert {atoms.get_chemical_formula(empirical=True) for atoms in structures} == {"MgO3Si"}
    assert max(map(len, structures)) <= 24


def test_generate_structure_types_obeys_size_and_spacegroup(generator):
    structures = generate_types(generator, "TiO2", z=4, spacegroup=62)
    assert {len(atoms) for atoms in structures} == {12}
    assert 62 in {find_symmetry_dataset(to_spglib_cell(atoms), 0.01).number for atoms in structures}


@pytest.mark.parametrize(
    ("formula", "constraints"), [("Al13Fe17", {}), ("MgO", {"cell": [4.2, 4.2, 4.2, 90, 90, 90]})], ids=str
)
def test_generate_structure_types_is_empty_for_large_formula_or_input_cell(generator, formula, constraints):
    assert generate_types(generator, formula, **constraints) == []
