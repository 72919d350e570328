"""The lock that keeps two runs from writing to one database."""

import os
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from .._utils.validation import make_value_error
from .writers import validate_output_path


def make_unwritable_error(path: Path, error: Exception) -> ValueError:
    """Return the error for a database at `path` that could not be created because of `error`."""
    cause = getattr(error, "strerror", None) or error  # without the name of the temporary file or the lock file
    return ValueError(f"{path}: cannot write the database ({cause}). Choose another path")


@contextmanager
def lock_database(path: Path) -> Generator[Path]:
    """Yield `path` with its links resolved, and lock out other runs until the block or the process ends.

    The database need not exist. Raises `ValueError` if it is locked or is not writable.
    """
    validate_output_path(path, overwrite=True)
    if path.suffix != ".db":
        raise make_value_error("database", "end in .db, so that ASE can open it", path.name)
    real_path = Path(os.path.realpath(path))
    if real_path.exists() and not os.access(real_path, os.W_OK):
        raise ValueError(f"{path}: the database is read-only. Make it writable, or use a copy")
    try:
        lock = FileLock(real_path.with_name(f".{real_path.name}.running")).acquire(blocking=False)
    except Timeout:
        raise ValueError(f"{path}: another run is writing to it. Wait for that run, or choose another path") from None
    except OSError as error:
        raise make_unwritable_error(path, error) from error
    with lock:
        yield real_path
