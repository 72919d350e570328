"""Definitions of the terms that the help texts use."""

import inspect
from collections.abc import Iterable

# A definition may use only the terms above it.
DEFINITIONS = {
    "formula unit": "A formula unit is one copy of the formula as it is written.",
    "potential": "A potential is a model that computes energies and forces: a built-in one or an ASE calculator.",
    "candidate": "A candidate is a generated structure that may be relaxed and ranked.",
    "campaign": "A campaign is an ASE database of results for many formulas; repeating the command resumes it.",
}


def format_help(docstring: str, terms: Iterable[str]) -> str:
    """Return `docstring` with the definitions of `terms` after its summary, and with each paragraph on one line."""
    summary, *details = (" ".join(paragraph.split()) for paragraph in inspect.cleandoc(docstring).split("\n\n"))
    definitions = " ".join(DEFINITIONS[term] for term in terms)
    return "\n\n".join(filter(None, [summary, definitions, *details]))
