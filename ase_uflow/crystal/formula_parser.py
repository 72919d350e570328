"""Parsing of formula text into exact element amounts.

ASE's parser has no fractional amounts, and pymatgen's has no ratios such as 1/3. Both read "Si02" as Si2.
"""

import re
from collections.abc import Mapping
from fractions import Fraction

from .._utils.validation import make_value_error
from .formula_corrections import ANION_SYMBOLS, ELEMENT_SYMBOLS, iter_corrections

MAX_FORMULA_LENGTH = 200

_NORMALISATION_TABLE = str.maketrans("₀₁₂₃₄₅₆₇₈₉ₓ₊₋−–[]{}•∙⋅*⁄", "0123456789x+---()()····/") | str.maketrans(
    {"½": "(1/2)", "⅓": "(1/3)", "⅔": "(2/3)", "¼": "(1/4)", "¾": "(3/4)"}
)
_NON_INTEGER = r"\d+/\d+|\d*\.\d+"
_AMOUNT = rf"(?:{_NON_INTEGER}|\d+|\((?:{_NON_INTEGER})\))?"
_TOKEN = re.compile(rf"([A-Z][a-z]?|\))({_AMOUNT})|\(")
# The molecules that commonly follow the dot of a hydrate or a solvate
_SOLVENT = r"\(?(?:H2O|NH3|HCl|HF|CO2|CH3OH)(?![a-z\d])"


class _FormulaSyntaxError(Exception):
    """The `constraint` that a formula violates, and the `advice` for the case that no correction parses."""

    def __init__(self, constraint: str, advice: str = "") -> None:
        super().__init__(constraint, advice)
        self.constraint, self.advice = constraint, advice


def normalise_formula_text(formula: str) -> str:
    """Return `formula` without spaces, and with plain digits, round brackets and one kind of raised dot."""
    return "".join(formula.translate(_NORMALISATION_TABLE).split())


def parse_amounts(formula: str) -> Mapping[str, Fraction]:
    """Return the amount of each element symbol in `formula`, in order of appearance.

    Groups, hydrates, subscript digits, decimals and ratios are supported. A `ValueError` gives the cause of a
    rejection and, where one is known, a corrected formula.
    """
    if len(formula) > MAX_FORMULA_LENGTH:
        constraint = f"be no longer than {MAX_FORMULA_LENGTH} characters"
        raise make_value_error("formula", constraint, formula[:MAX_FORMULA_LENGTH] + "...")
    try:
        return _parse_text(formula)
    except _FormulaSyntaxError as error:
        corrections = iter_corrections(normalise_formula_text(formula))
        advice = next((advice for advice, formulas in corrections if all(map(_is_valid, formulas))), error.advice)
        raise make_value_error("formula", error.constraint, formula, advice) from None


def _is_valid(formula: str) -> bool:
    try:
        return bool(_parse_text(formula))
    except _FormulaSyntaxError:
        return False


def _parse_text(formula: str) -> dict[str, Fraction]:
    normalised, text = formula.translate(_NORMALISATION_TABLE), normalise_formula_text(formula)
    _validate_characters(formula, normalised, text)
    _validate_dots(normalised, text)
    _validate_tokens(normalised, text)
    amounts: dict[str, Fraction] = {}
    for component in text.split("·") if text else []:
        body = re.sub(f"^{_AMOUNT}", "", component)
        _add_amounts(amounts, _parse_component(body), _parse_amount(component.removesuffix(body)))
    if len(amounts) == 1 and any(amount.denominator > 1 for amount in amounts.values()):
        raise _FormulaSyntaxError("have a whole number of atoms if it has one element", f"Write {next(iter(amounts))}")
    return amounts


def _validate_characters(formula: str, normalised: str, text: str) -> None:
    """Check the brackets and characters. `normalised` is `formula` in plain characters; `text` also has no spaces."""
    if _has_unmatched_bracket(formula):
        raise _FormulaSyntaxError("have matching brackets")
    if re.search(r"[-+⁺⁻^]", text):
        advice = "Give the neutral compound with a number for each amount, such as Fe2O3 or Fe0.95O"
        raise _FormulaSyntaxError("not contain a charge or a dash", advice)
    if re.search(r"[A-Za-z]\((I{1,3}|IV|VI{0,3})\)(?![\d.])", text):
        raise _FormulaSyntaxError("not contain an oxidation state in Roman numerals", "Omit it")
    if invalid := re.search(r"[^A-Za-z0-9()./·]", text):
        advice = "Give a number for each amount, as in SiO2 or La0.7Sr0.3MnO3"
        raise _FormulaSyntaxError(f"not contain the character {invalid[0]!r}", advice)
    if re.search(r"\d\s+\d", normalised):
        advice = "Write a hydrate with a raised dot, as in CuSO4·5H2O"
        raise _FormulaSyntaxError("not contain two consecutive numbers", advice)


def _validate_dots(normalised: str, text: str) -> None:
    """Reject a full stop that is not a decimal point, or that may separate the parts of a hydrate or an adduct.

    That applies before a solvent molecule, and where both parts end in the same anion, as in "Al2O3.2SiO2".
    """
    last_symbol = re.search(r"([A-Z][a-z]?)\d*$", text)
    is_adduct = (
        last_symbol
        and last_symbol[1] in ANION_SYMBOLS
        and re.search(rf"{last_symbol[1]}(?:[1-9]\d*)?\.[1-9]\d?[A-Z]", normalised)
    )
    if is_adduct or re.search(rf"\.(?!\d)|\.\d+\.|(?<!\D0)\.\d*{_SOLVENT}", text):
        advice = "Write a hydrate as in CuSO4·5H2O, and a fractional amount as in Fe0.95O or Fe(0.95)O"
        raise _FormulaSyntaxError("not contain an ambiguous dot", advice)


def _validate_tokens(normalised: str, text: str) -> None:
    """Check the amounts and the element symbols. The arguments are those of `_validate_characters`."""
    if re.search(r"(?<![\d.])0(?!\.)|(?<![\d.])0?\.0+(?!\d)", text):
        raise _FormulaSyntaxError("not contain a count that is 0 or starts with 0")
    if unknown := [word for word in re.findall(r"[A-Z][a-z]*|[a-z]+", normalised) if word not in ELEMENT_SYMBOLS]:
        advice = f"{unknown[0]!r} is not an element. Give a formula such as CaCO3, and not a name or an abbreviation"
        raise _FormulaSyntaxError("contain only element symbols", advice)


def _parse_amount(text: str) -> Fraction:
    return Fraction(text.strip("()") or 1)


def _add_amounts(total: dict[str, Fraction], amounts: Mapping[str, Fraction], factor: Fraction) -> None:
    for symbol, amount in amounts.items():
        total[symbol] = total.get(symbol, 0) + factor * amount


def _parse_component(text: str) -> dict[str, Fraction]:
    """Return the amounts of `text`, which consists of symbols and bracketed groups, each with an optional amount."""
    error = _FormulaSyntaxError("not contain an unmatched bracket, an empty group, or a number without an element")
    if not text or _TOKEN.sub("", text) or _has_unmatched_bracket(text):
        raise error
    open_groups: list[dict[str, Fraction]] = [{}]
    for head, amount in _TOKEN.findall(text):
        if not head:
            open_groups.append({})
            continue
        amounts = open_groups.pop() if head == ")" else {head: Fraction(1)}
        if not amounts:
            raise error
        _add_amounts(open_groups[-1], amounts, _parse_amount(amount))
    return open_groups[0]


def _has_unmatched_bracket(text: str) -> bool:
    brackets = re.sub(r"[^][(){}]", "", text)
    while (remaining := re.sub(r"\(\)|\[]|\{}", "", brackets)) != brackets:
        brackets = remaining
    return bool(brackets)
