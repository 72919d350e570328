import pytest

from ase_uflow.training.recipe import RECIPE_DIRECTORY, load_recipe


def test_load_recipe_loads_every_shipped_name():
    representations = {load_recipe(path.stem).model.representation for path in RECIPE_DIRECTORY.glob("*.toml")}
    assert representations == {"cartesian", "fractional"}


def test_load_recipe_gives_the_published_settings_for_paper():
    recipe = load_recipe("paper")
    assert recipe.model.depth == 12
    assert recipe.model.width == 768
    assert recipe.flow.epochs == 700


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[flow]\nepoch = 3", "a key of flow must be one of 'epochs', .*; got 'epoch'"),
        ("[flow]\nbatch = 0", "batch must be a positive number; got 0"),
        ("[flow]\noptimizer = 'sgd'", "optimizer must be one of 'adamw', 'muon'; got 'sgd'"),
        ("[model]\nwidth = 'wide'", "width must be of type int; got 'wide'"),
        ("[flow", "invalid.toml: a recipe must be valid TOML"),
        ("extends = 'invalid.toml'", "must not extend itself"),
    ],
)
def test_load_recipe_rejects_invalid_settings(text, message, tmp_path):
    (tmp_path / "invalid.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_recipe(tmp_path / "invalid.toml")
