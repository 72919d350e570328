"""Validation of the formulas that are passed to `screen`."""

import os
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ase.atoms import Atoms
from ase.formula import Formula

from .._utils.validation import PathLike, make_value_error
from ..crystal.composition import FormulaLike, parse_nominal_formula
from ..io.formula_lists import read_formula_list, validate_capitalization
from ..model.checkpoint.metadata import read_metadata
from ..prediction.options import Options
from .export import RowError

type FormulaRows = Iterable[tuple[int, Any]]  # (line number, formula)


class ValidatedRows(NamedTuple):
    """The first line and the user's spelling of each valid compound, and an error for each invalid row."""

    line_by_compound: dict[str, int]
    spelling_by_compound: dict[str, str]
    errors: list[RowError]


def enumerate_formula_rows(formulas: Iterable[FormulaLike] | PathLike) -> FormulaRows:
    """Return `formulas` with their line numbers if it is a path, or else with their 1-based indices."""
    if isinstance(formulas, str | os.PathLike):
        return read_formula_list(Path(formulas))
    if isinstance(formulas, Atoms | Formula | Mapping) or not isinstance(formulas, Iterable):
        constraint = "be a list of formulas or the path of a formula list"
        raise make_value_error("formulas", constraint, formulas, "Use predict for one formula")
    return enumerate(formulas, start=1)


def validate_formula_rows(rows: FormulaRows, options: Options) -> ValidatedRows:
    """Validate each of `rows` against the checkpoint of `options`.

    The potentials of `options` are not checked, since their default depends on the valid compounds.
    """
    metadata = read_metadata(options.checkpoint)
    validated = ValidatedRows({}, {}, [])
    for line, formula in rows:
        try:
            nominal = options.validate_formula(formula, metadata, check_potentials=False)
            if isinstance(formula, str):
                validate_capitalization(formula, metadata.elements)
                validated.spelling_by_compound.setdefault(nominal.name, nominal.display_name)
            validated.line_by_compound.setdefault(nominal.name, line)
        except ValueError as error:
            validated.errors.append(RowError(line, str(formula), str(error)))
    return validated


def find_unsupported_rows(
    line_by_compound: Mapping[str, int], options: Options, finished_compounds: Container[str]
) -> list[RowError]:
    """Return an error for each compound that is not in `finished_compounds` and that a potential does not support."""
    row_errors = []
    for compound, line in line_by_compound.items():
        try:
            if compound not in finished_compounds:
                options.validate_elements(parse_nominal_formula(compound).amounts)
        except ValueError as error:
            row_errors.append(RowError(line, compound, str(error)))
    return row_errors
