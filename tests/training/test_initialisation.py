from dataclasses import replace

import numpy as np
import pytest
import torch
from ase.spacegroup import crystal

from ase_uflow import UFlowGenerator
from ase_uflow.model.checkpoint.serialization import save_model
from ase_uflow.training.initialisation import initialise_model
from ase_uflow.training.recipe import load_recipe
from tests.helpers import build_rutile
from tests.model.builders import perturb_parameters

from .helpers import build_dataset


def build_garnet():
    basis = [(1 / 8, 0, 1 / 4), (0, 0, 0), (3 / 8, 0, 1 / 4), (-0.031, 0.051, 0.150)]
    return crystal(["Y", "Al", "Al", "O"], basis, spacegroup=230, cellpar=[12, 12, 12, 90, 90, 90], primitive_cell=True)


@pytest.fixture(scope="module")
def recipe(recipe_path):
    return load_recipe(recipe_path)


@pytest.fixture(scope="module")
def parent(dataset, recipe):
    model = perturb_parameters(initialise_model(dataset, recipe, None)[0]).half().float()
    model.ranking, model.ranking_potential = {"found": 1.0}, "chgnet"
    return model


@pytest.fixture(scope="module")
def parent_path(parent, tmp_path_factory):
    path = tmp_path_factory.mktemp("parent") / "parent.safetensors"
    save_model(parent, path)
    return str(path)


@pytest.fixture(scope="module")
def large_dataset(tmp_path_factory):
    return build_dataset([build_garnet(), build_rutile()], tmp_path_factory.mktemp("large"))


def test_initialise_model_raises_the_size_limit_to_that_of_the_data(large_dataset, recipe, parent_path, tmp_path):
    model = initialise_model(large_dataset, recipe, parent_path)[0]
    assert model.architecture.max_atoms == 80
    save_model(model, tmp_path / "model.safetensors")
    assert UFlowGenerator(tmp_path / "model.safetensors").metadata.max_atoms == 80


@pytest.mark.parametrize(("keep_parent_types", "type_count"), [(True, 5), (False, 2)])
def test_initialise_model_keeps_inherited_codes(
    large_dataset, recipe, parent, parent_path, keep_parent_types, type_count
):
    model = initialise_model(large_dataset, replace(recipe, keep_parent_types=keep_parent_types), parent_path)[0]
    assert len(model.vocabulary) == type_count
    rutile_codes = []
    for source in model, parent:
        codes = source.vocabulary.orbits.take(np.flatnonzero(source.vocabulary.groups == 136)).codes
        rutile_codes.append(source.flow.conditioning.code.weight[codes])
    torch.testing.assert_close(*rutile_codes)


def test_initialise_model_keeps_coefficients_but_not_the_calibration(large_dataset, recipe, parent_path):
    model = initialise_model(large_dataset, recipe, parent_path)[0]
    assert model.ranking == {"found": 1.0}
    assert model.ranking_potential is None
