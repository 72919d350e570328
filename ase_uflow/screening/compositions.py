"""Selection of the compounds that a hull screens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, combinations_with_replacement

from ase.data import atomic_numbers

from .._utils.validation import make_value_error, validate_positive_integer
from ..crystal.composition import Composition
from ..prediction.options import Options


@dataclass(frozen=True)
class SelectionConfig:
    """The limits and defaults of `select_compounds`.

    Attributes:
        compounds_per_element_pair: Gives the default number of compounds.
        min_compound_count: The lowest default, which applies to a binary system.
        max_composition_count: The limit of an exhaustive enumeration.
        min_unconventional_pressure_gpa: From this pressure, compounds break the ambient rules that the prior knows.
        shortlist_size: The number of plausible compounds among which the smallest are then selected too.
    """

    compounds_per_element_pair: int = 10
    min_compound_count: int = 14
    max_composition_count: int = 20_000
    min_unconventional_pressure_gpa: float = 10.0
    shortlist_size: int = 1000


SELECTION = SelectionConfig()


def validate_system_elements(name: str, composition: Composition, elements: Sequence[str]) -> None:
    """Raise a `ValueError` that names `name` unless every element of `composition` is one of the symbols `elements`."""
    if not set(composition.counts) <= {atomic_numbers[element] for element in elements}:
        raise make_value_error(name, f"contain only the elements {', '.join(elements)}", composition.name)


def enumerate_compounds(numbers: Sequence[int], max_atoms: int) -> list[Composition]:
    """Return every reduced formula of two or more of the atomic `numbers` with up to `max_atoms` atoms, by size."""
    composition_count = math.comb(max_atoms + len(numbers), len(numbers))  # an upper bound
    if composition_count > SELECTION.max_composition_count:
        constraint = f"give at most {SELECTION.max_composition_count:,} compositions"
        raise make_value_error("max_atoms", constraint, max_atoms, f"That gives about {composition_count:,}; lower it")
    compositions = (
        Composition({number: combination.count(number) for number in combination})
        for atom_count in range(2, max_atoms + 1)
        for combination in combinations_with_replacement(numbers, atom_count)
    )
    return [composition for composition in compositions if composition.formula_units == 1]


def _sort_by_prior(
    numbers: Sequence[int], compounds: Sequence[Composition] | None, count: int, options: Options
) -> list[Composition]:
    """Return `compounds`, or else `count` or more compounds of the atomic `numbers`, most plausible first."""
    from ..generation.compositions import rank_compositions, score_compositions  # torch is slow to import
    from ..prediction.arguments import get_shared_generator

    generator = get_shared_generator(options, "cpu")
    if compounds is None:
        ranked = rank_compositions(numbers, generator, max(count, SELECTION.shortlist_size))
    else:
        ranked = sorted(score_compositions(compounds, generator), key=lambda entry: -entry.log_prior)
    return [entry.composition for entry in ranked if len(entry.composition.counts) > 1]


def select_compounds(
    numbers: Sequence[int], options: Options, *, max_atoms: int | None = None, limit: int | None = None
) -> list[Composition]:
    """Return the reduced formulas to screen for the atomic `numbers`, without the elements.

    Args:
        numbers: The atomic numbers of the system.
        options: Gives the checkpoint whose composition prior sorts the compounds, and the pressure. At a high pressure,
            the most plausible compounds alternate with the smallest.
        max_atoms: If given, the candidates are all formulas with at most this many atoms.
        limit: The maximum number of compounds. By default all if `max_atoms` is given, and otherwise
            `SELECTION.compounds_per_element_pair` for each pair of elements, or `SELECTION.min_compound_count`.
    """
    if limit is not None:
        limit = validate_positive_integer("limit", limit)
    compounds = None if max_atoms is None else enumerate_compounds(numbers, max_atoms)
    if compounds is not None and (limit is None or limit >= len(compounds)):
        return compounds
    if len(numbers) == 1:
        return []
    limit = limit or max(
        SELECTION.compounds_per_element_pair * math.comb(len(numbers), 2), SELECTION.min_compound_count
    )
    compounds = _sort_by_prior(numbers, compounds, limit, options)
    if options.pressure_gpa >= SELECTION.min_unconventional_pressure_gpa:
        by_size = sorted(compounds, key=lambda composition: composition.atom_count)
        compounds = list(dict.fromkeys(chain.from_iterable(zip(compounds, by_size, strict=True))))
    return compounds[:limit]
