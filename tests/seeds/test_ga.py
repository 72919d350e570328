from inspect import signature
from itertools import product

import numpy as np
import pytest
from ase import Atoms

from ase_uflow import UFlowStartGenerator


def test_get_new_candidate_obeys_atom_order_and_bounds(generator):
    utilities = pytest.importorskip("ase_ga.utilities")
    blmin = utilities.closest_distances_generator([8, 22], 0.75)
    bounds = utilities.CellBounds({"c": [2, 6], "phi": [50, 130]})
    start_generator = UFlowStartGenerator(
        Atoms(pbc=True), [8, ("Ti", 2), ("O", 3)], blmin, 3, cellbounds=bounds, rng=0, generator=generator
    )
    for _ in range(12):
        atoms = start_generator.get_new_candidate()
        assert atoms.numbers.tolist() == [8, 8, 8, 8, 22, 22]
        assert bounds.is_within_bounds(atoms.cell)
        assert not utilities.atoms_too_close(atoms, blmin)
    start_generator.min_distances = np.full((6, 6), 9.0)
    assert start_generator.get_new_candidate(maxiter=3) is None


def test_start_generator_has_ase_ga_signature():
    reference_class = pytest.importorskip("ase_ga.startgenerator").StartGenerator
    assert list(signature(UFlowStartGenerator).parameters)[:-1] == list(signature(reference_class).parameters)


def test_get_new_candidate_matches_ase_ga_atom_order_and_varies_between_runs(generator):
    reference_class = pytest.importorskip("ase_ga.startgenerator").StartGenerator
    arguments = Atoms(pbc=True), ["Ti", ("O", 4), "Ti"], dict.fromkeys(product([8, 22], repeat=2), 1.0), 3, None, 64.0
    start_generators = [UFlowStartGenerator(*arguments, generator=generator) for _ in range(2)]
    first, second = ([instance.get_new_candidate() for _ in range(12)] for instance in start_generators)
    assert first[0].numbers.tolist() == reference_class(*arguments).get_new_candidate().numbers.tolist()
    assert [atoms.info["uflow_index"] for atoms in first] != [atoms.info["uflow_index"] for atoms in second]


@pytest.mark.parametrize(
    ("name", "value"),
    [("slab", Atoms("Cu")), ("number_of_variable_cell_vectors", 2), ("blocks", ["H2O"]), ("blmin", {(8, 8): 1.0})],
)
def test_start_generator_rejects_invalid_argument(generator, name, value):
    arguments = {"slab": Atoms(pbc=True), "blocks": ["Mg", "O"], "blmin": 0.6, name: value}
    with pytest.raises(ValueError, match=f"^{name} must"):
        UFlowStartGenerator(**arguments, generator=generator)
