"""Charge balance: a test with each element's common oxidation states, and a likelihood from their frequencies."""

import math
import warnings
from collections.abc import Sequence
from functools import cache
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from pymatgen.core import Composition as PymatgenComposition
from pymatgen.core import Element

from .composition import Composition

MAX_STATE_COMBINATIONS = 20_000
MAX_LIKELY_ASSIGNMENTS = 48  # of one state to each element
MIN_STATE_FREQUENCY = 0.002
COMMON_STATE_PSEUDOCOUNT = 2  # gives the common states to an element without statistics


class _OxidationData(NamedTuple):
    electronegativity: float
    states: tuple[int, ...]


@cache
def _get_oxidation_data(number: int) -> _OxidationData:
    with warnings.catch_warnings(action="ignore"):  # noble gases have no electronegativity
        element = Element.from_Z(number)
        return _OxidationData(0 if math.isnan(element.X) else element.X, element.common_oxidation_states or (0,))


def is_charge_balanced(composition: Composition) -> bool:
    """Return whether one state per element makes `composition` neutral, with the anions the most electronegative."""
    numbers = sorted(composition.counts, key=_get_oxidation_data)
    counts = [composition.counts[number] for number in numbers]
    for states in islice(product(*(_get_oxidation_data(number).states for number in numbers)), MAX_STATE_COMBINATIONS):
        is_anion = [state < 0 for state in states]
        if is_anion == sorted(is_anion) and math.sumprod(states, counts) == 0:
            return True
    return False


def get_electronegativity(number: int) -> float:
    """Return the Pauling electronegativity of the element `number`, or 0 if it has none."""
    return _get_oxidation_data(number).electronegativity


@cache
def _get_state_frequencies(number: int) -> dict[int, float]:
    """Return the fraction of each oxidation state among an element's occurrences in pymatgen's ICSD statistics."""
    if PymatgenComposition.oxi_prob is None:
        PymatgenComposition("NaCl").oxi_state_guesses()  # loads the statistics
    counts = dict.fromkeys(_get_oxidation_data(number).states, COMMON_STATE_PSEUDOCOUNT)
    for species, count in (PymatgenComposition.oxi_prob or {}).items():
        if number == species.Z:
            counts[int(species.oxi_state)] = count + COMMON_STATE_PSEUDOCOUNT
    total = sum(counts.values())
    return {state: count / total for state, count in counts.items() if count > MIN_STATE_FREQUENCY * total}


def _enumerate_likely_assignments(numbers: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the likeliest states (assignments, elements) with the anions the most electronegative, and their log p."""
    order = sorted(range(len(numbers)), key=lambda index: _get_oxidation_data(numbers[index]))
    assignments: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    for index in order:
        extended: list[tuple[float, tuple[int, ...]]] = [
            (log_frequency + math.log(frequency), (*states, state))
            for log_frequency, states in assignments
            for state, frequency in _get_state_frequencies(numbers[index]).items()
            if (state > 0 if not states else state < 0 or (states[-1] > 0 and index != order[-1]))
        ]
        assignments = sorted(extended, reverse=True)[:MAX_LIKELY_ASSIGNMENTS]
    states = np.array([states for _, states in assignments], dtype=np.float32).reshape(-1, len(numbers))
    return states[:, np.argsort(order)], np.array([value for value, _ in assignments], dtype=np.float32)


def compute_balance_likelihoods(numbers: Sequence[int], counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log frequency of the likeliest neutral oxidation states of each row of `counts` (formulas, elements).

    Returns:
        Two arrays (formulas,): with one state for each element, and with one element in two states, as in Fe3O4. A
        value is minus infinity if there is no such assignment.
    """
    states, log_frequencies = _enumerate_likely_assignments(numbers)
    charges = counts.astype(np.float32) @ states.T
    single = np.where(charges == 0, log_frequencies, -np.inf).max(axis=1, initial=-np.inf)
    differences = states[None] - states[:, None]
    lower, upper = np.nonzero((np.count_nonzero(differences, axis=2) == 1) & (differences.sum(axis=2) > 0))
    mixed, pair_frequencies = np.full(len(counts), -np.inf), np.minimum(log_frequencies[lower], log_frequencies[upper])
    rows = np.flatnonzero((charges < 0).any(axis=1) & (charges > 0).any(axis=1))
    is_between = (charges[rows] < 0)[:, lower] & (charges[rows] > 0)[:, upper]
    mixed[rows] = np.where(is_between, pair_frequencies, -np.inf).max(axis=1, initial=-np.inf)
    return single, mixed
