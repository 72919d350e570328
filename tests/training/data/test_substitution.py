import numpy as np
from ase.build import bulk

from ase_uflow.training.data.substitution import ElementSubstitution
from tests.training.helpers import build_dataset


def test_substitute_orbits_changes_some_orbits_of_the_selected_structures(tmp_path):
    dataset = build_dataset([bulk(formula, "fluorite", a=5.5) for formula in ("CaF2", "SrF2", "SrCl2")], tmp_path)
    batch = dataset.train.orbits.take(np.arange(120) % 3)
    probabilities = (np.arange(120) < 60).astype(float)
    substitution = ElementSubstitution(dataset.train.orbits, dataset.tables)
    substituted, order = substitution.substitute_orbits(batch, probabilities, np.random.default_rng(0))
    change_counts = np.bincount(batch.batch_index, substituted.numbers != batch.numbers[order])
    assert set(change_counts[:60]) == {0, 1}
    assert set(change_counts[60:]) == {0}
    np.testing.assert_array_equal(substituted.sites, batch.sites[order])
