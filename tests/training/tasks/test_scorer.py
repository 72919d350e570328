import numpy as np
import pytest
import torch
from ase.build import bulk

from ase_uflow.model.proposer.type_scorer import TypeScorer
from ase_uflow.model.proposer.vocabulary import Vocabulary
from ase_uflow.training.data.structure_types import assign_structure_types
from ase_uflow.training.recipe import ScorerRecipe
from ase_uflow.training.tasks.scorer import ScorerTask
from tests.training.helpers import build_dataset

ROCK_SALTS = ["NaCl", "KCl", "NaBr", "KBr"]
ZINCBLENDES = ["GaAs", "GaP", "InAs"]
INDICES = np.arange(len(ROCK_SALTS) + len(ZINCBLENDES))


@pytest.fixture(scope="module")
def binary_dataset(tmp_path_factory):
    structures = [bulk(formula, "rocksalt", a=6) for formula in ROCK_SALTS]
    structures += [bulk(formula, "zincblende", a=5.7) for formula in ZINCBLENDES]
    return build_dataset(structures, tmp_path_factory.mktemp("binaries"))


@pytest.fixture
def scorer_and_task(binary_dataset):
    vocabulary, assignment, _ = assign_structure_types(binary_dataset, Vocabulary.create_empty())
    scorer = TypeScorer(4, binary_dataset.tables, vocabulary)
    return scorer, ScorerTask(scorer, binary_dataset.train, assignment, ScorerRecipe())


def test_update_type_statistics_stores_member_counts(scorer_and_task):
    scorer, task = scorer_and_task
    task.update_type_statistics(scorer)
    assert sorted(scorer.support[:, 0].exp().tolist()) == pytest.approx([len(ZINCBLENDES), len(ROCK_SALTS)])


def test_compute_match_rate_excludes_query_formulas_from_the_support_set(scorer_and_task):
    scorer, task = scorer_and_task
    rng = np.random.default_rng(0)
    assert task.compute_match_rate(scorer, INDICES[:1], rng) == 1
    assert task.compute_match_rate(scorer, INDICES, rng) == 0  # the support set is empty


def test_compute_loss_decreases_with_training(scorer_and_task):
    scorer, task = scorer_and_task
    optimizer, rng, losses = torch.optim.Adam(scorer.parameters(), 0.01), np.random.default_rng(0), []
    for _ in range(10):
        loss = sum(task.compute_loss(scorer, scorer, INDICES[[index]], 0, 0, rng) for index in INDICES)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.7 * losses[0]
