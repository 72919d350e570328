import numpy as np
import pytest

from ase_uflow.generation.label_sampling import compute_cell_probabilities, list_known_types, sample_labels
from ase_uflow.generation.request import make_request
from ase_uflow.model.proposer.beam_search import batch_labels


@pytest.mark.parametrize("temperature", [1.0, 100.0])
def test_sample_labels_fills_each_cell_with_the_formula(generator, tables, temperature):
    proposer, request = generator.model.proposer, make_request("SrTiO3", generator.metadata, z=4)
    probabilities, rng = compute_cell_probabilities(proposer, request), np.random.default_rng(0)
    assert np.flatnonzero(probabilities.sum(axis=1)).tolist() == [1, 2, 4]
    formula_units, groups = rng.choice(np.argwhere(probabilities), 60).T
    labels = sample_labels(proposer, request, formula_units, groups, np.full(60, temperature), rng)
    assert len(labels) > 20
    counts = batch_labels(labels).count_elements(tables)[:, [38, 22, 8]]
    assert counts.tolist() == [[label.formula_units * count for count in (1, 1, 3)] for label in labels]
    for label in labels:
        fixed_sites = label.sites[tables.degrees_of_freedom[label.sites] == 0]
        assert len(set(fixed_sites)) == len(fixed_sites)
        assert (np.searchsorted(tables.first_site, label.sites, side="right") == label.group + 1).all()


def test_list_known_types_satisfies_the_request(generator):
    request = make_request("TiO2", generator.metadata, z=4, spacegroup=62, supercells=False)
    labels = list_known_types(generator.model.scorer, request, generator.metadata.max_atoms, 10)
    assert {(label.formula_units, label.group) for label in labels} == {(4, 62)}
    assert all(label.codes.all() for label in labels)
