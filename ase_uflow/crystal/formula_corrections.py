"""Corrections for notations that name a material without giving its amounts, such as "ZnO:Al" or "Ti-6Al-4V".

Each function takes text without spaces or subscripts. The parser shows a correction only if it parses.
"""

import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from ase.data import atomic_masses, atomic_names, atomic_numbers, chemical_symbols, covalent_radii

ELEMENT_SYMBOLS = frozenset(chemical_symbols[1:])
ANION_SYMBOLS = frozenset(["N", "O", "F", "S", "Cl", "Se", "Br", "Te", "I"])
SYMBOL_BY_NAME = {name.lower(): symbol for name, symbol in zip(atomic_names[1:], chemical_symbols[1:], strict=True)}
SYMBOL_BY_NAME |= {"aluminum": "Al", "cesium": "Cs", "sulphur": "S"}
ORGANIC_CATIONS = {"MA": "CH3NH3", "FA": "CH(NH2)2"}  # methylammonium and formamidinium

MAX_SUGGESTIONS = 4
MAX_AMBIGUOUS_WORD_LENGTH = 4  # a longer word without digits is more often a name than a formula
EXAMPLE_VARIABLE_VALUE = Fraction(1, 10)
EXAMPLE_DOPANT_FRACTION = Fraction(1, 100)  # of the substituted element
PERCENT = 100

_NUMBER = r"\d*\.?\d+"
_GREEK_PREFIXES = "alpha|beta|gamma|delta|epsilon|kappa|theta|omega"


class Correction(NamedTuple):
    """`formulas` to suggest, and the `advice` that contains them."""

    advice: str
    formulas: list[str]


def format_amount(amount: Fraction | float, decimals: int = 6) -> str:
    """Return `amount` as it is written after a symbol: empty for 1, and "1/3" for a fraction without a decimal form."""
    if isinstance(amount, Fraction) and 10**decimals % amount.denominator:
        return str(amount)
    text = f"{float(amount):.{decimals}f}".rstrip("0").rstrip(".")
    return "" if text == "1" else text


def _format_amounts(amounts: Mapping[str, Fraction | float], decimals: int = 6) -> str:
    return "".join(symbol + format_amount(amount, decimals) for symbol, amount in amounts.items())


def _make_correction(template: str, formula: str) -> Correction:
    return Correction(template.format(formula), [formula])


def suggest_capitalisations(text: str, max_count: int) -> list[str]:
    """Return up to `max_count` capitalisations of `text` that consist of element symbols, two-letter symbols first."""
    suffixes = {len(text): [""]}  # the valid capitalisations of text[start:], by start
    for start in reversed(range(len(text))):
        if text[start].isalpha():
            symbols = [text[start : start + length].capitalize() for length in (2, 1) if start + length <= len(text)]
            tokens = [symbol for symbol in symbols if symbol in ELEMENT_SYMBOLS]
        else:
            tokens = [text[start]]
        suffixes[start] = [token + suffix for token in tokens for suffix in suffixes[start + len(token)]][:max_count]
    return suffixes[0]


def _correct_spelling(text: str) -> Iterator[Correction]:
    """Correct an element name, an abbreviated cation, a zero for an O, a decimal comma or the letter case."""
    if symbol := SYMBOL_BY_NAME.get(text.lower()):
        yield _make_correction("Write the element as {}", symbol)

    def expand_cation(match: re.Match[str]) -> str:
        return f"({ORGANIC_CATIONS[match[1]]}){match[2]}" if match[2] else ORGANIC_CATIONS[match[1]]

    yield _make_correction("Write the cation in full: {}", re.sub(r"(MA|FA)(?![a-z])([\d.]*)", expand_cation, text))
    yield _make_correction("Did you mean {}?", re.sub(r"(?<![\d./])0(?![A-Z.])", "O", text))
    yield _make_correction("Use decimal points: {}", re.sub(r"(?<=\d),(?=\d)", ".", text))
    spellings = suggest_capitalisations(text, MAX_SUGGESTIONS)
    if text.isalpha() and len(text) > MAX_AMBIGUOUS_WORD_LENGTH:
        spellings = [spelling for spelling in spellings if re.fullmatch(r"([A-Z][a-z])+", spelling)]
    if spellings:
        yield Correction(f"Symbols are case-sensitive. Did you mean {' or '.join(spellings)}?", spellings)


def _correct_variables(text: str) -> Iterator[Correction]:
    """Substitute `EXAMPLE_VARIABLE_VALUE` for the variables of "La1-xSrxMnO3" or "YBa2Cu3O7-δ"."""
    variable = r"(?:[xzδ]|(?<!D)y|(?<![A-Z])d)"
    if not (match := re.search(rf"(?:[-+±]|(?<=[A-Z][a-z])|(?<=[A-Z)\d])){variable}", text)):
        return

    def evaluate_expression(expression: re.Match[str]) -> str:
        terms = re.findall(rf"([-+±]?)({_NUMBER})?([xyzδd])", expression[2])
        offset = sum(Fraction(factor or 1) * (-1 if sign == "-" else 1) for sign, factor, _ in terms)
        return format_amount(Fraction(expression[1] or 0) + offset * EXAMPLE_VARIABLE_VALUE) or "1"

    pattern = rf"(?<=[A-Za-z)])({_NUMBER}(?=[-+±]))?((?:[-+±]?(?:{_NUMBER})?{variable})+)"
    name, value = match[0][-1], format_amount(EXAMPLE_VARIABLE_VALUE)
    advice = f"Replace each variable with a number. For {name} = {value}, write {{}}"
    yield _make_correction(advice, re.sub(pattern, evaluate_expression, text))


def _correct_dopant(text: str) -> Iterator[Correction]:
    """Let the dopant of "Y3Al5O12:Ce" replace the cation, or the anion, of the nearest covalent radius."""
    if not (match := re.fullmatch(rf"((?:[A-Z][a-z]?(?:{_NUMBER})?)+):([A-Z][a-z]?)(?:\d?\+)?", text)):
        return
    terms, dopant = re.findall(rf"([A-Z][a-z]?)({_NUMBER})?", match[1]), match[2]
    if not {dopant, *(symbol for symbol, _ in terms)} <= ELEMENT_SYMBOLS:
        return

    def get_mismatch(index: int) -> tuple[bool, float]:
        symbol = terms[index][0]
        radii = covalent_radii[[atomic_numbers[symbol], atomic_numbers[dopant]]]
        return (symbol in ANION_SYMBOLS) != (dopant in ANION_SYMBOLS), abs(radii[0] - radii[1])

    host_index = min(range(len(terms)), key=get_mismatch)
    host, amount = terms[host_index][0], Fraction(terms[host_index][1] or 1)
    parts = ["".join(term) for term in terms]
    dopant_amount = amount * EXAMPLE_DOPANT_FRACTION
    parts[host_index] = _format_amounts({host: amount - dopant_amount, dopant: dopant_amount})
    advice = f"Give the amount of {dopant}. In place of {float(EXAMPLE_DOPANT_FRACTION):.0%} of {host}, write {{}}"
    yield _make_correction(advice, "".join(parts))


def _correct_alloy(text: str) -> Iterator[Correction]:
    """Convert the weight percentages of "Ti-6Al-4V" to atomic fractions."""
    if not (match := re.fullmatch(rf"([A-Z][a-z]?)((?:-{_NUMBER}(?:wt\.?)?%?[A-Z][a-z]?)+)", text)):
        return
    additions = {symbol: float(value) for value, symbol in re.findall(rf"({_NUMBER})\D*?([A-Z][a-z]?)", match[2])}
    weights = {match[1]: PERCENT - sum(additions.values())} | additions
    if set(weights) <= ELEMENT_SYMBOLS and min(weights.values()) > 0:
        moles = {symbol: weight / atomic_masses[atomic_numbers[symbol]] for symbol, weight in weights.items()}
        fractions = {symbol: float(amount / sum(moles.values())) for symbol, amount in moles.items()}
        advice = "Give atomic fractions. If the numbers are weight percentages, write {}"
        yield _make_correction(advice, _format_amounts(fractions, decimals=3))


def _correct_punctuation(text: str) -> Iterator[Correction]:
    """Correct "α-Fe2O3", "0.7BiFeO3-0.3BaTiO3", "(Mg,Fe)2SiO4" and "CuSO4.5H2O"."""
    if match := re.fullmatch(rf"(?:[α-ω]['′]?-?|(?:(?i:{_GREEK_PREFIXES})|[a-z]|\d+[CHRT]'?)-)(.+)", text):
        yield _make_correction("Omit the polymorph's prefix, and select it with spacegroup: {}", match[1])
    if re.fullmatch(r"0\.\d+[A-Z(][^-+]*(?:[-+]0\.\d+[A-Z(][^-+]*)+", text):
        components = re.findall(r"(0\.\d+)([^-+]+)", text)
        formula = "".join(f"({body}){amount}" for amount, body in components)
        yield _make_correction("For a solid solution, write {}", formula)

    def divide_site(site: re.Match[str]) -> str:
        symbols = site[1].split(",")
        return f"({_format_amounts(dict.fromkeys(symbols, Fraction(1, len(symbols))))})"

    formula = re.sub(r"\(([A-Z][a-z]?(?:,[A-Z][a-z]?)+)\)", divide_site, text)
    yield _make_correction("Give the amount of each element on the shared site, as in {}", formula)
    hydrate = re.sub(r"(?<!\D0)\.(?=(?:0\.)?\d*[A-Z(])", "·", text)
    yield _make_correction("Write a hydrate or an adduct with a raised dot: {}", hydrate)


def iter_corrections(text: str) -> Iterator[Correction]:
    """Yield possible corrections of the invalid formula `text`, most specific first. Some are invalid themselves."""
    for correct in _correct_dopant, _correct_alloy, _correct_variables, _correct_punctuation, _correct_spelling:
        yield from (correction for correction in correct(text) if text not in correction.formulas)
