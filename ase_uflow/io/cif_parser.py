"""CIF syntax: data blocks, tags and values. gemmi does the parsing."""

import re
from itertools import pairwise
from typing import Any

from gemmi import cif

from .validation import InvalidStructureError

UNREADABLE_CIF = "unreadable CIF"
TEXT_FIELD_PATTERN = r"^;(?s:.*?)^;"
QUOTED_VALUE_PATTERN = r"""(?<!\S)(?:'.*?'|".*?")(?!\S)"""
LIST_VALUE_PATTERN = r"(?<!\S)\[[^\[\]\n]*\](?!\S)"


def parse_cif(text: str) -> cif.Document:
    """Parse CIF `text`, converting dotted tags (`_cell.length_a`) to their CIF 1 form (`_cell_length_a`).

    Repeated tags are accepted, because AMCSD writes them.
    """
    text = re.sub(r"(?m)^(\s*_\w+)\.(?=\w)", r"\1_", text.replace("\N{NO-BREAK SPACE}", " "))
    if "_magn" in text:  # magnetic CIFs give propagation vectors as CIF 2 lists, which gemmi does not parse
        tokens = rf"(?m)({TEXT_FIELD_PATTERN}|{QUOTED_VALUE_PATTERN})|{LIST_VALUE_PATTERN}"
        text = re.sub(tokens, lambda match: match[1] or "?", text)
    try:
        return cif.read_string(text, check_level=0)
    except (ValueError, RuntimeError) as error:
        raise InvalidStructureError(UNREADABLE_CIF, str(error)) from error


def _is_structure_block(block_text: str) -> bool:
    """Return whether `block_text` has a cell, and is not only a list of reflections."""
    tags = re.sub(rf"(?m){TEXT_FIELD_PATTERN}", "", block_text)
    is_reflection_list = re.search(r"(?i)_refln[._]index_h", tags) and not re.search(r"(?i)_atom_site[._]fract", tags)
    return bool(re.search(r"(?i)_cell[._]length_a", tags)) and not is_reflection_list


def split_data_blocks(text: str) -> list[str]:
    """Return the text of each data block that describes a structure, or `[text]` if none does.

    The blocks are parsed separately, so that a syntax error invalidates only its own block and comments are retained.
    A text field may embed another CIF, whose "data_" line starts no block.
    """
    matches = re.finditer(rf"(?im){TEXT_FIELD_PATTERN}|^[ \t]*(data_)", text)
    offsets = [*(match.start(1) for match in matches if match[1]), len(text)]
    blocks = (text[start:end] for start, end in pairwise(offsets))
    return [block for block in blocks if _is_structure_block(block)] or [text]


def find_stated_tags(block: cif.Block, pattern: str) -> list[str]:
    """Return the tags of `block` that contain the regular expression `pattern`, in any case, and have a value."""
    items: list[Any] = list(block)  # gemmi's stubs omit the type of `Item.pair`
    tags = [item.pair[0] for item in items if item.pair] + [
        tag for item in items if item.loop for tag in item.loop.tags
    ]
    return [tag for tag in tags if re.search(pattern, tag, re.IGNORECASE) and get_tag_values(block, tag)]


def get_tag_values(block: cif.Block, *tags: str) -> list[str]:
    """Return the unquoted values of the first of `tags` that has a non-empty value, or an empty list."""
    values_by_tag = ([cif.as_string(value).strip() for value in block.find_values(tag)] for tag in tags)
    return next((values for values in values_by_tag if any(values)), [])


def get_tag_value(block: cif.Block, *tags: str) -> str:
    """Return the first of `get_tag_values(block, *tags)`, or an empty string."""
    return next(iter(get_tag_values(block, *tags)), "")
