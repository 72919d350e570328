"""Data augmentation: replace elements with those that occupy the same sites in isostructural compounds."""

import numpy as np

from ase_uflow._utils.ragged import mark_run_starts
from ase_uflow.crystal.constants import ELEMENT_COUNT
from ase_uflow.model.batch import OrbitBatch
from ase_uflow.model.element_similarity import count_substitutions, get_element_roles
from ase_uflow.model.tables import SymmetryTables

COUNT_EXPONENT = 2  # above 1, favours the most frequent substitutes
IDENTITY_WEIGHT = 1e-9  # an element without substitutes replaces itself
PRESENT_ELEMENT_WEIGHT = 20  # in `substitute_orbits`, favours a substitute that the structure already contains
ORBIT_PROBABILITY = 0.5  # in `substitute_orbits`, of each orbit of the selected element


def _sample_columns(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one column index for each row of `weights`, in proportion to its entries."""
    cumulative = np.cumsum(weights, axis=1)
    return (cumulative < rng.random((len(weights), 1)) * cumulative[:, -1:]).sum(axis=1)


class ElementSubstitution:
    """Samples substitutes from the substitution counts of the structures in `orbits`."""

    def __init__(self, orbits: OrbitBatch, tables: SymmetryTables) -> None:
        self.tables = tables
        counts = count_substitutions(get_element_roles(orbits))
        weights = counts**COUNT_EXPONENT + IDENTITY_WEIGHT * np.eye(ELEMENT_COUNT)
        self.probabilities = weights / weights.sum(axis=1, keepdims=True)

    def substitute_elements(
        self, batch: OrbitBatch, probability: float | np.ndarray, rng: np.random.Generator
    ) -> tuple[OrbitBatch, np.ndarray]:
        """Replace each element of each structure with `probability`, a scalar or one for each structure.

        Return the new batch in canonical token order, and the index in `batch` of each new token (tokens,).
        A structure in which two elements would become the same one is left unchanged.
        """
        is_element_start = mark_run_starts(batch.batch_index, batch.numbers)
        batch_index, old_numbers = batch.batch_index[is_element_start], batch.numbers[is_element_start]
        substitutes = _sample_columns(self.probabilities[old_numbers], rng)
        is_replaced = rng.random(len(old_numbers)) < np.broadcast_to(probability, len(batch))[batch_index]
        new_numbers = np.where(is_replaced, substitutes, old_numbers)
        keys, key_counts = np.unique(batch_index * ELEMENT_COUNT + new_numbers, return_counts=True)
        has_collision = np.isin(batch_index, keys[key_counts > 1] // ELEMENT_COUNT)
        numbers = np.where(has_collision, old_numbers, new_numbers)
        return batch.replace_elements(numbers[np.cumsum(is_element_start) - 1], self.tables)

    def substitute_orbits(
        self, batch: OrbitBatch, probabilities: np.ndarray, rng: np.random.Generator
    ) -> tuple[OrbitBatch, np.ndarray]:
        """With `probabilities` (structures,), give random orbits of one element a substitute, as reassigned types have.

        The result is as for `substitute_elements`.
        """
        batch_index, numbers = batch.batch_index, batch.numbers
        old_numbers = numbers[batch.starts + rng.integers(batch.token_counts)]
        element_weights = np.where(batch.count_elements(self.tables) > 0, PRESENT_ELEMENT_WEIGHT, 1)
        new_numbers = _sample_columns(self.probabilities[old_numbers] * element_weights, rng)
        is_selected = (rng.random(len(batch)) < probabilities)[batch_index] & (numbers == old_numbers[batch_index])
        is_replaced = is_selected & (rng.random(len(numbers)) < ORBIT_PROBABILITY)
        return batch.replace_elements(np.where(is_replaced, new_numbers[batch_index], numbers), self.tables)
