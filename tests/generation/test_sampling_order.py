from itertools import islice

import numpy as np
import pytest

from ase_uflow.generation.proposal import Proposal
from ase_uflow.generation.request import make_request
from ase_uflow.generation.sampling_order import iter_by_probability, iter_randomly
from ase_uflow.model.proposer.beam_search import Label
from ase_uflow.model.sampler import LOW_TEMPERATURE
from tests.model.builders import find_sites


@pytest.fixture(scope="module")
def proposal(tables):
    """The labels of CsCl, with probability 0.2, and of rock salt, with probability 0.8."""
    labels = [
        Label(probability, 1, group, np.array([11, 17]), find_sites(tables, group, 1), np.array([1, 2]))
        for group, probability in [(221, 0.2), (225, 0.8)]
    ]
    return Proposal({1: 1}, labels)


def test_iter_by_probability_yields_all_labels_before_repeats(generator, tables, proposal):
    specs = list(islice(iter_by_probability(proposal, make_request("NaCl", generator.metadata), tables), 3))
    assert [spec.label.group for spec in specs] == [225, 221, 225]
    assert [spec.temperature for spec in specs] == [LOW_TEMPERATURE, LOW_TEMPERATURE, 1]
    assert [spec.label.codes.any() for spec in specs] == [True, True, False]
    assert [spec.prior for spec in specs] == pytest.approx([0.8, 0.2, 0])


def test_iter_randomly_follows_label_probabilities(proposal):
    specs = islice(iter_randomly(proposal, 1000, np.random.default_rng(0)), 1000)
    assert sum(spec.prior for spec in specs if spec.label.group == 225) == pytest.approx(0.8, abs=0.04)
