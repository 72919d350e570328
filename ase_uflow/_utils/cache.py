"""The user's cache directory, and checksummed entries in it."""

import hashlib
import logging
import os
import stat
from pathlib import Path

import platformdirs

from .atomic_write import atomic_write

logger = logging.getLogger(__name__)

CACHE_ENVIRONMENT_VARIABLE = "ASE_UFLOW_CACHE_DIR"
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def get_cache_directory() -> Path:
    """Return ``ASE_UFLOW_CACHE_DIR`` if it is set, and otherwise the platform's cache directory for this package."""
    return Path(os.environ.get(CACHE_ENVIRONMENT_VARIABLE) or platformdirs.user_cache_dir("ase_uflow")).expanduser()


def _compute_checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    """Return whether only the current user can have written the file. Windows reports neither owner nor mode."""
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def read_cache_entry(name: str) -> bytes | None:
    """Return the content at the relative path `name`, or None if it is missing, corrupt or writable by another user."""
    try:
        with (get_cache_directory() / name).open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, content = file.read(_CHECKSUM_SIZE), file.read()
    except OSError, RuntimeError:  # `expanduser` raises the latter without a home directory
        return None
    return content if checksum == _compute_checksum(name, content) else None


def write_cache_entry(name: str, content: bytes) -> None:
    """Store `content` at the relative path `name`, unless the cache directory is not writable."""
    try:
        path = get_cache_directory() / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as temporary_path:
            temporary_path.touch(mode=stat.S_IRUSR | stat.S_IWUSR, exist_ok=False)
            temporary_path.write_bytes(_compute_checksum(name, content) + content)
    except (OSError, RuntimeError) as error:
        logger.debug("the cache entry %s was not written: %s", name, error)
