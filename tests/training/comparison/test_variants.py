from dataclasses import asdict
from itertools import pairwise

from ase_uflow.training.comparison.variants import VARIANTS, load_study_recipe


def test_ablation_variants_differ_by_one_architecture_field():
    models = [asdict(load_study_recipe(variant.recipe).model) for variant in VARIANTS if variant.study == "Ablation"]
    changes = [[key for key in before if before[key] != after[key]] for before, after in pairwise(models)]
    expected = ["ordering", "formula_embedding", "chemistry", "symmetry", "representation", "symmetry"]
    assert changes == [[key] for key in expected]
