"""Parsing of a list of elements."""

import re
from collections.abc import Iterable

from .._utils.validation import make_value_error
from .formula_parser import ELEMENT_SYMBOLS


def split_elements(elements: str | Iterable[str]) -> list[str]:
    """Return the items of `elements`, which may be one string with hyphens, commas or spaces between them."""
    return re.split(r"[-–,;\s]+", elements.strip(" ,;")) if isinstance(elements, str) else list(elements)


def parse_system(system: str | Iterable[str], name: str = "system", min_count: int = 2) -> list[str]:
    """Return the element symbols of `system`, which is a string such as "Li-Fe-O" or a collection of symbols.

    Raises a `ValueError` that names the parameter `name` unless there are at least `min_count`, all different.
    """
    if not isinstance(system, Iterable):
        raise make_value_error(name, "be element symbols, as in Li-Fe-O", system)
    elements = split_elements(system)
    for element in elements:
        if not isinstance(element, str) or element not in ELEMENT_SYMBOLS:
            raise make_value_error(name, "contain only element symbols, as in Li-Fe-O", element)
    if len(set(elements)) != len(elements) or len(elements) < min_count:
        count = "two" if min_count == 2 else "one" if min_count == 1 else min_count
        raise make_value_error(name, f"contain {count} or more different elements, as in Li-Fe-O", system)
    return elements


def is_element_list(value: object) -> bool:
    """Return whether `value` lists element symbols, as ["Ti", "O"] and "Ti,O" do. "Ti O" is a formula."""
    if not (
        isinstance(value, list | tuple | set | frozenset) or (isinstance(value, str) and re.search("[-–,;]", value))
    ):
        return False
    elements = split_elements(value)
    return bool(elements) and all(isinstance(element, str) and element in ELEMENT_SYMBOLS for element in elements)
