"""Formula lists: text with one formula per line, or a table with a formula column."""

import re
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path

from .._utils.validation import make_value_error
from ..crystal.composition import parse_nominal_formula
from ..crystal.formula_corrections import suggest_capitalisations
from .delimited import (
    DELIMITERS,
    SPREADSHEET_ERROR_PATTERN,
    TableHeader,
    find_header,
    iterate_rows,
    parse_data_rows,
    read_text,
)

FORMULA_COLUMNS = (  # in order of preference
    "formula",
    "formulas",
    "formulae",
    "chemical_formula",
    "pretty_formula",
    "formula_pretty",
    "reduced_formula",
    "full_formula",
    "composition",
    "compound",
)
BYTES_PER_MIB = 2**20
MAX_FILE_SIZE_MIB = 256
MAX_CAPITALIZATIONS = 64


def _is_formula(text: str) -> bool:
    try:
        parse_nominal_formula(text)
    except ValueError:
        return False
    return True


def _is_comment_line(header: TableHeader) -> bool:
    """Return whether `header` is only a comment, such as "# formulas", in a list without columns."""
    return header.cells[0].startswith("#") and sum(map(bool, header.cells)) == 1


def _parse_formula_table(text: str, header: TableHeader) -> list[tuple[int, str]]:
    """Return the line numbers and cells of the formula column, including valid formulas above `header`."""
    column_index, delimiter = header.column_names.index(header.selected_column), re.escape(header.delimiter)
    # A ditto mark would open a quoted cell that extends over the following rows.
    text = re.sub(rf'(?m)(^|{delimiter}) *" *(?={delimiter}|$)', r"\1ditto", text)
    leading_rows = takewhile(lambda row: row[0] < header.line_number, iterate_rows(text, header.delimiter))
    rows = [
        (line_number, cells[column_index])
        for line_number, cells in leading_rows
        if len(cells) == len(header.cells) and _is_formula(cells[column_index])
    ]
    rows += [(row.line_number, row.value) for row in parse_data_rows(text, header)]
    return [(line_number, cell.partition("#")[0].strip() or cell) for line_number, cell in rows]


def _parse_formula_lines(text: str) -> list[tuple[int, str]]:
    """Return the line numbers and contents of the non-empty lines, without comments."""
    padding = DELIMITERS + " \"'"  # characters that a spreadsheet adds around a single column
    rows = [
        (line_number, re.sub(rf"(?!{SPREADSHEET_ERROR_PATTERN})#.*", "", line).strip(padding).strip())
        for line_number, line in enumerate(text.split("\n"), start=1)
    ]
    rows = [(line_number, formula) for line_number, formula in rows if formula]
    delimited_row_count = sum(any(delimiter in formula for delimiter in DELIMITERS) for _, formula in rows)
    if 2 * delimited_row_count > len(rows):
        raise ValueError("a table with several columns must have one headed 'formula'")
    return rows


def read_formula_list(path: Path) -> list[tuple[int, str]]:
    """Return the 1-based line number and the unvalidated formula text of each row of the file at `path`."""
    if not path.is_file():
        raise ValueError(f"{path}: the path is not a file")
    if (size_mib := path.stat().st_size / BYTES_PER_MIB) > MAX_FILE_SIZE_MIB:
        raise ValueError(f"{path}: the file must be at most {MAX_FILE_SIZE_MIB} MiB; got {size_mib:.1f} MiB. Split it")
    text = read_text(path)
    try:
        header = find_header(text, FORMULA_COLUMNS)
        is_table = header is not None and not _is_comment_line(header)
        rows = _parse_formula_table(text, header) if is_table else _parse_formula_lines(text)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if not rows:
        raise ValueError(f"{path}: the file lists no formulas")
    return rows


def validate_capitalization(formula: str, atomic_numbers: Collection[int]) -> None:
    """Raise `ValueError` if an all-uppercase `formula` probably means another compound, as "SIO2" means SiO2.

    Only alternatives whose elements are in `atomic_numbers` are considered. The literal interpretation is accepted if
    there is no alternative, or if it is charge-balanced and no alternative is.
    """
    text = formula.strip()
    if not text.isupper() or " " in text:
        return
    literal = parse_nominal_formula(formula)
    spellings = suggest_capitalisations(text, MAX_CAPITALIZATIONS)
    alternatives = {
        str(nominal): composition
        for nominal in map(parse_nominal_formula, filter(_is_formula, spellings))
        if nominal != literal
        and set((composition := nominal.scale_to_integers()).counts) <= set(atomic_numbers)
        and (len(composition.counts) > 1 or composition.atom_count == 1)
    }
    if not alternatives:
        return
    from ..crystal.oxidation import is_charge_balanced  # pymatgen is slow to import

    plausible = [name for name, item in alternatives.items() if item.atom_count == 1 or is_charge_balanced(item)]
    if plausible or not is_charge_balanced(literal.scale_to_integers()):
        spaced_literal = " ".join(re.findall(r"[A-Z][\d./]*", str(literal)))
        advice = f"Write {(plausible or list(alternatives))[0]}, or {spaced_literal} for the literal elements"
        raise make_value_error("formula", "be unambiguous if it is all in capitals", formula, advice)
