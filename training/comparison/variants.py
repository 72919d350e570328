"""The variants that are compared. Each is a recipe in `recipes/studies` and its sampler settings."""

from typing import NamedTuple

from ..recipe import RECIPE_DIRECTORY, Recipe, load_recipe


class Variant(NamedTuple):
    """One row of a study. `steps` and `instantaneous` are arguments of the generator."""

    study: str
    name: str
    recipe: str
    steps: int = 5
    instantaneous: bool = False

    @property
    def log_name(self) -> str:
        """The stem of the evaluation log, which variants with the same recipe and step count share."""
        return f"{self.recipe}-S{self.steps}"


VARIANTS = (
    Variant("Ablation", "plain", "plain"),
    Variant("Ablation", "+ ordering", "ordering"),
    Variant("Ablation", "+ formula embedding", "formula"),
    Variant("Ablation", "+ per-atom chemistry", "chemistry"),
    Variant("Ablation", "+ crystal-system token", "system"),
    Variant("Ablation", "+ standard fractional cell", "fractional"),
    Variant("Ablation", "+ symmetry proposal", "proposal"),
    Variant("Backbone", "Transformer, Cartesian", "system"),
    Variant("Backbone", "Transformer, fractional", "fractional"),
    Variant("Backbone", "equivariant GNN", "gnn"),
    *(Variant("Objective", f"MeanFlow, S={steps}", "fractional", steps) for steps in (1, 5, 100)),
    *(Variant("Objective", f"flow matching, S={steps}", "flow-matching", steps, True) for steps in (1, 5, 100)),
)


def load_study_recipe(name: str) -> Recipe:
    return load_recipe(RECIPE_DIRECTORY / "studies" / f"{name}.toml")
