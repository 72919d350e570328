"""Parsing of Hermann-Mauguin symbols, and properties of space groups by number."""

import re
import unicodedata
import warnings
from functools import cache

import gemmi
import spglib

from ..._utils.validation import make_value_error, validate_positive_integer
from ..constants import GROUP_COUNT, HALL_SETTING_COUNT


def _normalise_symbol(symbol: str) -> list[str]:
    """Return `symbol` without subscripts, overbars and brackets: as it is, and read as a pre-1983 cubic symbol."""
    text = unicodedata.normalize("NFKC", symbol).replace("−", "-").replace("–", "-")
    text = re.sub("(\\d)[\u0304\u0305]", r"-\1", text)
    text = re.sub(r"[_(){}$\s]", "", text)
    return [text, re.sub(r"(?i)^([PFI][mnad])3", r"\1-3", text)]


@cache
def _build_symbol_aliases() -> dict[str, str]:
    """Map spglib's symbols in lower case to gemmi's. gemmi lacks some, such as P 2_1/n 2_1/m 2_1/a and P2_1/b."""
    aliases: dict[str, str] = {}
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        for group_type in filter(None, map(spglib.get_spacegroup_type, range(1, HALL_SETTING_COUNT + 1))):
            if setting := gemmi.find_spacegroup_by_ops(gemmi.symops_from_hall(group_type.hall_symbol)):
                for symbol in [group_type.international_full, *group_type.international.split("=")]:
                    aliases.setdefault(_normalise_symbol(symbol)[0].lower(), setting.hm)
    return aliases


def find_setting(symbol: str) -> gemmi.SpaceGroup | None:
    """Return the space-group setting that the Hermann-Mauguin `symbol` denotes, or None."""
    for text in _normalise_symbol(symbol):
        if not text[:1].isalpha():
            continue
        if setting := gemmi.find_spacegroup_by_name(text):
            return setting
        name, colon, origin_choice = text.partition(":")
        alias = _build_symbol_aliases().get(name.lower())
        if alias and (setting := gemmi.find_spacegroup_by_name(alias + colon + origin_choice)):
            return setting
    return None


@cache
def get_point_group_order(number: int) -> int:
    """Return the number of rotations of the space group `number`."""
    return len(gemmi.find_spacegroup_by_number(number).operations().sym_ops)


def get_centring(number: int) -> str:
    """Return the centring letter of the standard setting of the space group `number`."""
    return gemmi.find_spacegroup_by_number(number).hm[0]


def parse_spacegroup(spacegroup: int | str) -> int:
    """Return the number of `spacegroup`, which is a number or a Hermann-Mauguin symbol in any setting."""
    if not isinstance(spacegroup, str):
        return validate_positive_integer("spacegroup", spacegroup, maximum=GROUP_COUNT - 1)
    if spacegroup.strip().isascii() and spacegroup.strip().isdecimal():
        return parse_spacegroup(int(spacegroup))
    if setting := find_setting(spacegroup):
        return setting.number
    raise make_value_error("spacegroup", "be a number or a space-group symbol such as 'Fm-3m' or 'P2_1/c'", spacegroup)
