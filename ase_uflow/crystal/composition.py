"""Integer and fractional compositions, and their construction from any supported formula type."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from numbers import Real
from typing import Any

from ase.atoms import Atoms
from ase.data import atomic_numbers, chemical_symbols
from ase.formula import Formula

from .. import info_keys
from .._utils.validation import make_value_error
from .formula_corrections import format_amount
from .formula_parser import normalise_formula_text, parse_amounts
from .occupancy import require_ordered

FormulaLike = str | Formula | Atoms | Mapping[Any, float]

NONMETALS = frozenset(["H", "C", "N", "O", "F", "P", "S", "Cl", "Se", "Br", "I"])
PERIOD_ENDS = (0, 2, 10, 18, 36, 54, 86, 118)  # the last atomic number of each period
HYDROGEN_IUPAC_COLUMN = 15.5  # after nitrogen and before tellurium
NUMERIC_NAME_REPLACEMENTS = {"NaN": "Na1N1", "InF": "In1F1"}  # file readers parse these formulas as floats
BOOLEAN_NAME_REPLACEMENTS = {"F": "F1"}  # and this one as False

MAX_DENOMINATOR = 1_000_000  # of the fraction that represents a floating-point amount
MAX_SUGGESTED_MULTIPLE = 4  # of a fractional formula, where whole numbers are required


def is_metallic(atoms: Atoms) -> bool:
    """Return whether all elements of `atoms` are metals or metalloids."""
    return NONMETALS.isdisjoint(atoms.symbols.species())


def _get_iupac_sort_key(number: int) -> tuple[float, int]:
    """Sort the noble gases first, and then each column of the periodic table upwards, from left to right."""
    if number == 1:
        return HYDROGEN_IUPAC_COLUMN, -number
    previous_end, end = next(period for period in pairwise(PERIOD_ENDS) if number <= period[1])
    if number == end:
        return 0, -number
    if number - previous_end < 3:
        return number - previous_end, -number
    return max(18 - (end - number), 3), -number  # the f block belongs to column 3


@dataclass(frozen=True)
class Composition:
    """Atom counts by atomic number. Equality ignores the order of the elements, and `str` preserves it."""

    counts: Mapping[int, int]

    def __hash__(self) -> int:
        return hash(self.key)

    def __str__(self) -> str:
        return "".join(
            f"{chemical_symbols[number]}{count if count > 1 else ''}" for number, count in self.counts.items()
        )

    def __mul__(self, factor: int) -> Composition:
        return Composition({number: count * factor for number, count in self.counts.items()})

    @property
    def key(self) -> tuple[tuple[int, int], ...]:
        """The pairs (atomic number, count), sorted."""
        return tuple(sorted(self.counts.items()))

    @property
    def atom_count(self) -> int:
        return sum(self.counts.values())

    @property
    def formula_units(self) -> int:
        """The number of reduced formulas in the composition."""
        return math.gcd(*self.counts.values())

    @property
    def reduced(self) -> Composition:
        """The composition of one formula unit."""
        formula_units = self.formula_units
        return Composition({number: count // formula_units for number, count in self.counts.items()})

    @property
    def name(self) -> str:
        """The canonical formula: elements in IUPAC order, in a spelling that cannot be parsed as a number."""
        numbers = sorted(self.counts, key=_get_iupac_sort_key)
        name = str(Composition({number: self.counts[number] for number in numbers}))
        return NUMERIC_NAME_REPLACEMENTS.get(name, name)


@dataclass(frozen=True)
class NominalComposition:
    """The amounts, by atomic number, of a formula that may be fractional.

    `spelling` is the formula as the user wrote it, or empty if it was not given as text.
    """

    amounts: Mapping[int, Fraction]
    spelling: str = field(default="", compare=False)

    def __str__(self) -> str:
        return "".join(chemical_symbols[number] + format_amount(amount) for number, amount in self.amounts.items())

    @property
    def is_fractional(self) -> bool:
        return any(amount.denominator > 1 for amount in self.amounts.values())

    @property
    def name(self) -> str:
        """The canonical formula, as for `Composition`."""
        numbers = sorted(self.amounts, key=_get_iupac_sort_key)
        name = str(NominalComposition({number: self.amounts[number] for number in numbers}))
        return NUMERIC_NAME_REPLACEMENTS.get(name, name)

    @property
    def display_name(self) -> str:
        """The formula in the user's order, in a spelling that file readers do not convert to another type."""
        text = self.spelling or str(self)
        return (NUMERIC_NAME_REPLACEMENTS | BOOLEAN_NAME_REPLACEMENTS).get(text, text)

    def format_amounts(self) -> str:
        """Return text such as "1 S, 1 I, 2 O", which distinguishes SIO2 from SiO2."""
        return ", ".join(
            f"{format_amount(amount) or 1} {chemical_symbols[number]}" for number, amount in self.amounts.items()
        )

    def scale_to_integers(self) -> Composition:
        """Return the smallest multiple that has whole numbers."""
        factor = math.lcm(*(amount.denominator for amount in self.amounts.values()))
        return Composition({number: int(amount * factor) for number, amount in self.amounts.items()})


def parse_nominal_formula(formula: FormulaLike | Composition | NominalComposition) -> NominalComposition:
    """Return the composition of `formula`, or raise a `ValueError` unless all amounts are positive."""
    if isinstance(formula, NominalComposition):
        return formula
    if isinstance(formula, str):
        spelling = normalise_formula_text(formula)
        return NominalComposition(_to_rational_amounts(formula, parse_amounts(formula)), spelling)
    if isinstance(formula, Composition):
        amounts = formula.counts
    elif isinstance(formula, Formula):
        amounts = formula.count()
    elif isinstance(formula, Atoms):
        require_ordered(formula, "structure")
        amounts = Counter(formula.get_chemical_symbols())
    elif isinstance(formula, Mapping):
        amounts = formula
    else:
        raise make_value_error("formula", "be a string, Formula, mapping, Atoms or Composition", formula)
    return NominalComposition(_to_rational_amounts(formula, amounts))


def parse_formula(formula: FormulaLike | Composition | NominalComposition) -> Composition:
    """Return the composition of `formula`, or raise a `ValueError` unless all amounts are positive integers."""
    if isinstance(formula, Composition):
        return formula
    nominal = parse_nominal_formula(formula)
    composition = nominal.scale_to_integers()
    if nominal.is_fractional:
        advice = "Only predict, solve, screen and generate take fractional amounts"
        if composition.atom_count <= MAX_SUGGESTED_MULTIPLE * sum(nominal.amounts.values()):
            advice += f". The ordered formula with this ratio is {composition}"
        raise make_value_error("formula", "have whole numbers as atom counts", formula, advice)
    return composition


def get_cell_formula(atoms: Atoms) -> str:
    """Return the canonical formula of all atoms in the cell, such as "Si3O6"."""
    return parse_formula(atoms).name


def find_input_formula(atoms: Atoms) -> NominalComposition | None:
    """Return the formula in `info["input_formula"]`, or None if it is absent, invalid or of other elements."""
    with suppress(ValueError):
        nominal = parse_nominal_formula(atoms.info.get(info_keys.INPUT_FORMULA, ""))
        if set(nominal.amounts) == set(atoms.numbers.tolist()):
            return nominal
    return None


def format_cell_formula(atoms: Atoms, nominal: NominalComposition | None = None) -> str:
    """Return the formula of the cell in the order of `nominal` or else of the input formula, if there is one."""
    if (nominal := nominal or find_input_formula(atoms)) is None:
        return get_cell_formula(atoms)
    counts = Counter(atoms.numbers.tolist())
    return NominalComposition({number: Fraction(counts[number]) for number in nominal.amounts}).display_name


def format_compound_name(atoms: Atoms) -> str:
    """Return the input formula of `atoms` as the user wrote it, or else the canonical reduced formula."""
    nominal = find_input_formula(atoms)
    return nominal.display_name if nominal else parse_formula(atoms).reduced.name


def _to_rational_amounts(formula: object, amounts: Mapping[Any, Any]) -> dict[int, Fraction]:
    """Return `amounts`, whose keys are symbols, atomic numbers or pymatgen species, as fractions by atomic number."""
    rational_amounts: dict[int, Fraction] = {}
    for element, amount in amounts.items():
        symbol = getattr(element, "name", None) or getattr(element, "symbol", element)
        number = atomic_numbers.get(symbol, symbol)
        if number not in range(1, len(chemical_symbols)):
            raise make_value_error("formula", "contain only element symbols", formula, f"{symbol!r} is not an element")
        number = int(number)
        is_positive = isinstance(amount, Real) and not isinstance(amount, bool) and 0 < float(amount) < math.inf
        if not is_positive or not (fraction := Fraction(float(amount)).limit_denominator(MAX_DENOMINATOR)):
            raise make_value_error("formula", f"have a positive amount of {chemical_symbols[number]}", formula)
        rational_amounts[number] = rational_amounts.get(number, 0) + fraction
    if not rational_amounts:
        raise make_value_error("formula", "not be empty", formula)
    return rational_amounts
