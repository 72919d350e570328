"""The composition filter of DiffCSP's evaluation script. A target that fails it counts as a miss."""

from collections.abc import Callable
from importlib import import_module
from itertools import product
from math import prod, sumprod

from ase.data import chemical_symbols

from ase_uflow.crystal.composition import Composition

MAX_OXIDATION_COMBINATIONS = 10**7  # DiffCSP's script rejects a composition with more


def load_smact_filter() -> Callable[[Composition], bool]:
    """Return the filter. Raise ValueError if the optional package smact is not installed."""
    try:
        smact, screening = import_module("smact"), import_module("smact.screening")
    except ImportError as error:
        raise ValueError(
            "smact must be installed for the SMACT filter. Run `pip install --no-deps smact==2.6`, as that version "
            "pins an old numpy"
        ) from error

    def is_valid_composition(composition: Composition) -> bool:
        """Accept an element, an alloy, or neutral oxidation states that agree with the electronegativities."""
        symbols = [chemical_symbols[number] for number in composition.counts]
        if len(symbols) == 1 or all(symbol in smact.metals for symbol in symbols):
            return True
        elements = [smact.Element(symbol) for symbol in symbols]
        oxidation_states = [element.oxidation_states or [] for element in elements]
        if prod(map(len, oxidation_states)) > MAX_OXIDATION_COMBINATIONS:
            return False
        electronegativities = [element.pauling_eneg for element in elements]
        counts = list(composition.counts.values())
        return any(
            None in electronegativities or screening.pauling_test(states, electronegativities)
            for states in product(*oxidation_states)
            if sumprod(states, counts) == 0
        )

    return is_valid_composition
