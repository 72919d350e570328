"""CSV export of screening results."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ase.atoms import Atoms

from .. import info_keys
from .._utils.atomic_write import atomic_write
from .._utils.validation import PathLike


class RowError(NamedTuple):
    """A row of the formula list that gave no structure.

    Attributes:
        line: The line number in the file, or the 1-based index in the list.
        text: The formula as it was written, or its canonical form if it is valid.
        reason: The error message.
    """

    line: int
    text: str
    reason: str


def _escape_cell(text: str) -> str:
    """Prefix an apostrophe unless `text` starts with a letter, so that a spreadsheet does not evaluate it."""
    return text if text[:1].isalpha() or not text else f"'{text}"


def write_csv(
    path: PathLike, structures: Iterable[Atoms], row_errors: Iterable[RowError], table: info_keys.CsvTable
) -> None:
    """Write one row for each of `structures` and `row_errors`. `table` selects the `info` keys that become columns."""
    info_columns = [key for key in info_keys.get_csv_keys(table) if key != info_keys.RANK]
    columns = ["formula", info_keys.RANK, "atoms", "volume_per_atom", *info_columns, "problem"]
    with atomic_write(Path(path)) as temporary_path, temporary_path.open("w", newline="", encoding="utf-8") as file:
        # Quoting stops a reader that splits on semicolons from starting a new cell inside a user's text.
        writer = csv.DictWriter(file, columns, extrasaction="ignore", quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for atoms in structures:
            derived_values = {
                "formula": atoms.info[info_keys.COMPOUND],
                "atoms": len(atoms),
                "volume_per_atom": round(atoms.cell.volume / len(atoms), 4),
            }
            writer.writerow(atoms.info | derived_values)
        for error in row_errors:
            writer.writerow({"formula": _escape_cell(error.text), "problem": f"line {error.line}: {error.reason}"})
