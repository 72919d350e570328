import json
from dataclasses import replace

import pytest

from ase_uflow import UFlowGenerator
from ase_uflow.training.fit import fit_model
from ase_uflow.training.recipe import load_recipe
from tests.helpers import build_sample_crystals, is_same_crystal

WITHOUT_CONDITIONING = {"ordering": False, "formula_embedding": False, "chemistry": False, "symmetry": "none"}


@pytest.mark.slow
def test_fit_model_overfits_a_small_dataset(dataset_path, recipe_path, tmp_path):
    recipe = load_recipe(recipe_path)
    recipe = replace(recipe, flow=replace(recipe.flow, epochs=3200), proposer=replace(recipe.proposer, epochs=600))
    checkpoint = fit_model(dataset_path, recipe, tmp_path)
    for steps in 1, 5:
        generator = UFlowGenerator(checkpoint, steps=steps)
        for atoms in build_sample_crystals():
            assert is_same_crystal(next(generator.generate(atoms, n=1, z=1)), atoms, 0.1)


@pytest.mark.parametrize("changes", [{}, WITHOUT_CONDITIONING])
def test_fit_model_reduces_the_loss_of_the_paper_recipe(dataset_path, tmp_path, changes):
    recipe = load_recipe("paper")
    recipe = replace(
        recipe,
        model=replace(recipe.model, width=32, depth=1, heads=2, **changes),
        flow=replace(recipe.flow, batch=16, learning_rate=1e-2, weight_power=0.0),
    )
    losses = []
    for epochs in 1, 300:  # separate runs, because the times at which one run logs depend on the machine's speed
        checkpoint = fit_model(dataset_path, recipe, tmp_path / str(epochs), epochs=epochs)
        losses.append(json.loads((checkpoint.parent / "log.jsonl").read_text().splitlines()[-1])["val"])
    assert losses[1] < 0.7 * losses[0]
    assert [len(atoms) for atoms in UFlowGenerator(checkpoint).generate("NaCl", n=2, z=1)] == [2, 2]


def test_fit_model_rejects_two_budgets(dataset_path, recipe_path, tmp_path):
    with pytest.raises(ValueError, match="minutes must be omitted when epochs=1 is given; got 2"):
        fit_model(dataset_path, load_recipe(recipe_path), tmp_path, epochs=1, minutes=2)


def test_fit_model_does_not_replace_an_existing_checkpoint(dataset_path, recipe_path, tmp_path):
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(ValueError, match=r"must not replace an existing model\.safetensors"):
        fit_model(dataset_path, load_recipe(recipe_path), tmp_path)
