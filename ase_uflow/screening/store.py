"""The campaign database: an ASE SQLite database with two more tables, for the settings and the finished formulas."""

import json
import sqlite3
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ase.atoms import Atoms

from .. import info_keys
from .._utils.atomic_write import atomic_write
from ..errors import UFlowError
from ..io.database import connect_database, convert_row_to_atoms, write_database_row
from ..io.locking import lock_database, make_unwritable_error
from ..model.checkpoint.metadata import PREVIOUS_WEIGHT_DIGESTS, compute_digest, resolve_checkpoint
from ..prediction.option_records import apply_stored_defaults

FORMAT_VERSION = 1
# The keys that `screen_system` adds to a row. A new row of the same or fewer elements makes them stale.
HULL_KEYS = (
    info_keys.ENERGY_CORRECTION,
    info_keys.FORMATION_ENTHALPY,
    info_keys.ENERGY_ABOVE_HULL,
    info_keys.HULL_MARGIN,
    info_keys.DECOMPOSITION,
)
# Version 0.2.1 stored calculator errors, which are retryable, as permanent failures with this text.
LEGACY_RETRYABLE_FAILURE = "no candidate survived; the first failed: "


class CampaignStore:
    """Reads and writes the campaign database at `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def _run_query(self, statement: str, *parameters: object) -> list[Any]:
        try:
            with closing(sqlite3.connect(self.path)) as connection:
                return connection.execute(statement, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise ValueError(
                f"{self.path}: not an ase_uflow campaign database ({error}). Choose another path"
            ) from error

    def create(self, settings: dict[str, Any]) -> None:
        """Atomically create an empty campaign that records `settings`."""
        try:
            with atomic_write(self.path) as temporary_path:
                connect_database(temporary_path).metadata = {"title": "ase_uflow campaign"}
                with closing(sqlite3.connect(temporary_path)) as connection, connection:
                    connection.execute("CREATE TABLE uflow_campaign (format_version INTEGER, settings TEXT)")
                    connection.execute("CREATE TABLE uflow_formulas (compound TEXT PRIMARY KEY, failure TEXT)")
                    row = (FORMAT_VERSION, json.dumps(settings))
                    connection.execute("INSERT INTO uflow_campaign VALUES (?, ?)", row)
        except (sqlite3.Error, OSError) as error:
            raise make_unwritable_error(self.path, error) from error

    def read_settings(self) -> dict[str, Any]:
        """Return the stored settings, completed with the options that were added since they were written.

        The digest of weights that an earlier release shipped is replaced by that of the current weights of that name.
        """
        ((version, settings_json),) = self._run_query("SELECT format_version, settings FROM uflow_campaign")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{self.path}: format version must be at most {FORMAT_VERSION}; got {version}. Upgrade ase_uflow"
            )
        settings = apply_stored_defaults(json.loads(settings_json))
        if checkpoint_name := PREVIOUS_WEIGHT_DIGESTS.get(settings["checkpoint"]):
            settings["checkpoint"] = compute_digest(resolve_checkpoint(checkpoint_name))
        return settings

    def read_finished_compounds(self) -> dict[str, str | None]:
        """Map each finished compound to its failure message, or to None if it has structures.

        A compound whose ranked rows were deleted is not finished.
        """
        statement = (
            "SELECT DISTINCT value FROM text_key_values WHERE key = ? AND id IN (SELECT id FROM keys WHERE key = ?)"
        )
        rows = self._run_query(statement, info_keys.COMPOUND, info_keys.RANK)
        compounds_with_rows = {compound for (compound,) in rows}
        return {
            compound: failure
            for compound, failure in self._run_query("SELECT compound, failure FROM uflow_formulas")
            if (LEGACY_RETRYABLE_FAILURE not in failure if failure else compound in compounds_with_rows)
        }

    def read_included_digests(self) -> set[str]:
        """Return the digests of the user's structures that have rows."""
        rows = self._run_query("SELECT value FROM text_key_values WHERE key = ?", info_keys.INCLUDED)
        return {digest for (digest,) in rows}

    @contextmanager
    def _open_transaction(self) -> Generator[Any]:
        """Yield the ASE database, and commit if the block succeeds."""
        try:
            with connect_database(self.path) as database:
                yield database
        except sqlite3.Error as error:
            raise UFlowError(
                f"{self.path}: cannot write to the database ({error}). Fix the cause and repeat the call to resume"
            ) from error

    def add_result(self, compound: str, structures: list[Atoms], failure: str | None) -> None:
        """Mark `compound` as finished and store its `structures` or its `failure`, in one transaction."""
        with self._open_transaction() as database:
            database.connection.execute("INSERT OR REPLACE INTO uflow_formulas VALUES (?, ?)", (compound, failure))
            _write_rows(database, structures, {info_keys.COMPOUND: compound})

    def add_included(self, compound: str, structures: list[Atoms], digest: str) -> None:
        """Store the `structures` to which a user's structure relaxed. They take no rank among those of `compound`."""
        for atoms in structures:
            for key in info_keys.RANK, info_keys.ORDER, info_keys.LOWEST_ENTHALPY:
                atoms.info.pop(key, None)
        with self._open_transaction() as database:
            _write_rows(database, structures, {info_keys.COMPOUND: compound, info_keys.INCLUDED: digest})

    def select_structures(self, *keys: str, **conditions: Any) -> Iterator[Atoms]:
        """Yield the structures that have all `keys` and meet ASE's `conditions`, with key-value pairs in `info`."""
        return map(convert_row_to_atoms, connect_database(self.path).select(",".join(keys), **conditions))

    def read_system(self, numbers: Collection[int]) -> dict[int, Atoms]:
        """Return by row id the structures of ordered formulas that have no other elements than the atomic `numbers`."""
        other_rows = f"SELECT id FROM species WHERE Z NOT IN ({_format_placeholders(numbers)})"
        other_rows += " UNION SELECT id FROM keys WHERE key = ?"
        statement = f"SELECT id FROM systems WHERE id NOT IN ({other_rows}) ORDER BY id"
        rows = self._run_query(statement, *numbers, info_keys.AVERAGE_STRUCTURE)
        with connect_database(self.path) as database:
            return {row_id: convert_row_to_atoms(database.get(id=row_id)) for (row_id,) in rows}

    def write_hull_values(self, structure_by_id: Mapping[int, Atoms]) -> None:
        """Copy the `HULL_KEYS` of each structure to its row, in one transaction. Unchanged rows are not written."""
        with self._open_transaction() as database:
            for row_id, atoms in structure_by_id.items():
                row = database.get(id=row_id)
                values = {key: atoms.info[key] for key in HULL_KEYS if key in atoms.info}
                if values != {key: row[key] for key in HULL_KEYS if key in row}:
                    database.update(row_id, delete_keys=HULL_KEYS, **values)


def _format_placeholders(values: Collection[int]) -> str:
    return ", ".join("?" * len(values))


def _write_rows(database: Any, structures: Sequence[Atoms], key_value_pairs: Mapping[str, str]) -> None:
    """Write `structures` of one compound, and remove the `HULL_KEYS` that they make stale."""
    if not structures:
        return
    numbers = set(structures[0].numbers.tolist())
    statement = (
        "SELECT id FROM species WHERE id IN (SELECT id FROM keys WHERE key = ?) "
        f"AND Z IN ({_format_placeholders(numbers)}) GROUP BY id HAVING COUNT(*) = ?"
    )
    parameters = info_keys.ENERGY_ABOVE_HULL, *numbers, len(numbers)
    for (row_id,) in database.connection.execute(statement, parameters).fetchall():
        database.update(row_id, delete_keys=HULL_KEYS)
    for atoms in structures:
        write_database_row(database, atoms, **key_value_pairs)


@contextmanager
def lock_campaign(path: Path) -> Generator[CampaignStore]:
    """Yield the store at `path`, which may not exist yet, and lock out other runs until the block or the process ends.

    Raises `ValueError` if the campaign is locked or is not writable.
    """
    with lock_database(path) as real_path:
        yield CampaignStore(real_path)
