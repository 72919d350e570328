"""The database of a search: an ASE database of its population, with the settings and the progress as metadata."""

import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from ase.atoms import Atoms

from .._utils.atomic_write import atomic_write
from ..errors import UFlowError
from ..io.database import connect_database, convert_row_to_atoms, write_database_row

FORMAT_VERSION = 1
METADATA_KEY = "uflow_search"


class StoredSearch(NamedTuple):
    """The contents of a database. `settings` and `progress` hold JSON values."""

    settings: dict[str, Any]
    progress: dict[str, Any]
    structures: list[Atoms]


def read_search(path: Path) -> StoredSearch | None:
    """Return the search at `path`, or None if there is no file. Raise `ValueError` for a file of another kind."""
    if not path.exists():
        return None
    try:
        with closing(sqlite3.connect(path)) as connection:  # ASE would add its tables to another program's database
            connection.execute("SELECT id FROM systems LIMIT 1")
        with connect_database(path) as database:
            structures = list(map(convert_row_to_atoms, database.select()))
            record = database.metadata[METADATA_KEY]
    except sqlite3.DatabaseError, KeyError:
        raise ValueError(f"{path}: the file is not the database of a search. Choose another path") from None
    if (version := record["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"{path}: format version must be at most {FORMAT_VERSION}; got {version}. Upgrade ase_uflow")
    return StoredSearch(record["settings"], record["progress"], structures)


def write_search(
    path: Path, settings: Mapping[str, Any], progress: Mapping[str, Any], structures: Iterable[Atoms]
) -> None:
    """Replace the database at `path` atomically."""
    record = {"format_version": FORMAT_VERSION, "settings": settings, "progress": progress}
    try:
        with atomic_write(path) as temporary_path:
            connect_database(temporary_path).metadata = {"title": "ase_uflow search", METADATA_KEY: record}
            with connect_database(temporary_path) as database:
                for atoms in structures:
                    write_database_row(database, atoms)
    except (sqlite3.Error, OSError) as error:
        raise UFlowError(
            f"{path}: cannot write to the database ({error}). Fix the cause and repeat the call to resume"
        ) from error
