import pytest

from ase_uflow.crystal.composition import parse_formula
from ase_uflow.generation.orderings import find_parent_types, generate_orderings
from ase_uflow.generation.request import make_request

FORMULA = "Sr3BaTi4O12"


def test_generate_orderings_keeps_the_composition_and_sorts_by_prior(generator):
    structures = generate_orderings(make_request(FORMULA, generator.metadata), generator)
    priors = [atoms.info["uflow_prior"] for atoms in structures]
    assert {parse_formula(atoms).reduced for atoms in structures} == {parse_formula(FORMULA)}
    assert {atoms.info["uflow_proposal"] for atoms in structures} == {"ordering"}
    assert priors == sorted(priors, reverse=True)
    assert sum(priors) < 1


def test_generate_orderings_gives_the_requested_cell_size(generator):
    structures = generate_orderings(make_request(FORMULA, generator.metadata, z=2), generator)
    assert {len(atoms) for atoms in structures} == {40}


@pytest.mark.parametrize(("formula", "constraints"), [("Si", {}), (FORMULA, {"spacegroup": 221})])
def test_generate_orderings_gives_none_for_an_element_or_a_space_group(generator, formula, constraints):
    assert generate_orderings(make_request(formula, generator.metadata, **constraints), generator) == []


def test_find_parent_types_pairs_only_alike_elements(generator):
    parents = find_parent_types(make_request(FORMULA, generator.metadata), generator)
    pairs = {(parent.host, parent.guest) for parent in parents}
    assert (38, 56) in pairs  # Ba on the sites of Sr
    assert not any(8 in pair for pair in pairs)
