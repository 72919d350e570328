"""Conversion between `Atoms` and the rows of an ASE database."""

import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import ase.db
import numpy as np
from ase.atoms import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.db.core import check as check_key_value_pairs
from ase.db.row import AtomsRow

from .. import info_keys

DATABASE_FORMATS = ("db", "json")


def connect_database(path: Path, database_type: str = "db") -> Any:
    """Open the ASE database at `path`; `database_type` is one of `DATABASE_FORMATS`."""
    # ASE's lock file would outlive a killed process and block the next run.
    return ase.db.connect(path, type=database_type, use_lock_file=False)


def convert_row_to_atoms(row: AtomsRow) -> Atoms:
    """Return the structure of a database `row`, with the row's key-value pairs as its `info`."""
    atoms = row.toatoms()
    atoms.info = dict(row.key_value_pairs)
    return atoms


def get_key_value_pairs(atoms: Atoms) -> dict[str, Any]:
    """Return the items of `atoms.info` that an ASE database accepts as key-value pairs."""
    key_value_pairs: dict[str, Any] = {}
    for key, value in atoms.info.items():
        with suppress(ValueError, TypeError), warnings.catch_warnings(action="error"):
            pair = {key: value.item() if isinstance(value, np.generic) else value}
            check_key_value_pairs(pair)
            key_value_pairs |= pair
    return key_value_pairs


def write_database_row(database: Any, atoms: Atoms, **key_value_pairs: Any) -> None:
    """Write `atoms` to `database`, with its stored results, its `info` and the additional `key_value_pairs`.

    `ase.io.read` drops a row's key-value pairs but keeps its calculator name, so the potential and the pressure are
    also encoded in that name. `parse_calculator_name` decodes them.
    """
    stored_atoms = atoms.copy()
    if isinstance(atoms.calc, SinglePointCalculator):
        stored_atoms.calc = SinglePointCalculator(stored_atoms, **atoms.calc.results)
        if info_keys.POTENTIAL in atoms.info and info_keys.PRESSURE_GPA in atoms.info:
            stored_atoms.calc.name = f"{atoms.info[info_keys.POTENTIAL]}@{atoms.info[info_keys.PRESSURE_GPA]!r}gpa"
    database.write(stored_atoms, key_value_pairs=get_key_value_pairs(atoms) | key_value_pairs)


def parse_calculator_name(name: str) -> dict[str, Any]:
    """Return the `info` items that `write_database_row` encoded in a calculator `name`; empty for any other name."""
    match = re.fullmatch(r"(.+)@(.+)gpa", name)
    return {info_keys.POTENTIAL: match[1], info_keys.PRESSURE_GPA: float(match[2])} if match else {}
