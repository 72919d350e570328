import pytest

from tests.helpers import build_sample_crystals

from .helpers import TINY_RECIPE, build_dataset


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return build_dataset(build_sample_crystals(), tmp_path_factory.mktemp("structures"))


@pytest.fixture(scope="session")
def dataset_path(dataset, tmp_path_factory):
    path = tmp_path_factory.mktemp("dataset") / "sample.npz"
    dataset.save(path)
    return path


@pytest.fixture(scope="session")
def recipe_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(TINY_RECIPE)
    return path
