"""Locating a checkpoint and reading its metadata, without the cost of importing torch."""

import hashlib
import json
import os
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from ..._utils.validation import make_value_error
from ..architecture import Architecture
from .migrations import migrate_description, to_stored_key

FORMAT_VERSION = 3  # version 1 has no structure types, and version 2 no size limits or ranking potential
METADATA_KEY = "ase_uflow"
WEIGHTS_DIRECTORY = Path(__file__).resolve().parents[2] / "weights"
DEFAULT_CHECKPOINT = "mp200"
# Name in an earlier release -> the shipped checkpoint that replaced it
SUCCESSORS = {"mp52": "mp200"}
DIGEST_LENGTH = 16  # hexadecimal digits
# Digest of weights that an earlier release shipped -> the shipped checkpoint with which its campaigns continue
PREVIOUS_WEIGHT_DIGESTS = {
    "6930efe653b3aa05": "mp20",
    "0bf47fcb4a9b16e5": "mp20",
    "e5dacaab4c89b9c9": "mp200",
    "01208d3f700e71eb": "mp200",
    "8c6ff3cd45b9219f": "mp200",
}

CheckpointLike = str | os.PathLike[str] | None


@dataclass(frozen=True, eq=False)
class CheckpointMetadata:
    """What is needed to validate a request against a checkpoint and to rank its candidates."""

    name: str  # the shipped name, or else the file name
    max_atoms: int  # atoms in the largest primitive cell of the training data
    max_orbits: int  # tokens of one crystal: its orbits, or its atoms if it has no label
    elements: frozenset[int]  # atomic numbers in the training data
    has_labels: bool  # whether the checkpoint proposes space groups and Wyckoff positions
    log_volume: np.ndarray  # as in `SymmetryTables`
    ranking: dict[str, float]  # coefficients of the probability model; empty if it has none
    ranking_potential: str | None  # the potential for which `ranking` was fitted, or None


def _list_shipped_checkpoints() -> dict[str, Path]:
    return {path.stem: path for path in WEIGHTS_DIRECTORY.glob("*.safetensors")}


def resolve_checkpoint(checkpoint: CheckpointLike) -> Path:
    """Return the absolute path of `checkpoint`: a shipped name, a path, or None for the default."""
    if checkpoint is not None and not isinstance(checkpoint, str | os.PathLike):
        raise make_value_error("checkpoint", "be a name or a path", checkpoint)
    shipped = _list_shipped_checkpoints()
    name = DEFAULT_CHECKPOINT if checkpoint is None else checkpoint
    if isinstance(name, str) and name in SUCCESSORS:
        warnings.warn(f"checkpoint {name} has been replaced; using {SUCCESSORS[name]}", FutureWarning, stacklevel=1)
        name = SUCCESSORS[name]
    path = shipped[name] if isinstance(name, str) and name in shipped else Path(name).expanduser()
    if not path.is_file():
        raise make_value_error("checkpoint", f"be a file or a shipped name ({', '.join(sorted(shipped))})", str(name))
    return path.resolve()


@lru_cache(maxsize=16)
def _hash_files(files: tuple[tuple[Path, int, int], ...]) -> str:
    """Hash `files`, each given as (path, change time, size) so that a modification invalidates the cache."""
    digest = hashlib.sha256()
    for path, _, _ in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:DIGEST_LENGTH]


def compute_digest(path: Path) -> str:
    """Return the truncated SHA-256 digest of the file at `path`, or of all files under that directory."""
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    return _hash_files(tuple((file, (status := file.stat()).st_ctime_ns, status.st_size) for file in files))


def get_shipped_name(digest: str) -> str | None:
    """Return the shipped name of the weights with this `digest` or of their successor, or None."""
    current = {compute_digest(path): name for name, path in _list_shipped_checkpoints().items()}
    return (PREVIOUS_WEIGHT_DIGESTS | current).get(digest)


@contextmanager
def open_checkpoint(path: Path, framework: str) -> Generator[tuple[Any, dict[str, Any]]]:
    """Yield the safetensors handle and the JSON description of a checkpoint or a training state.

    `framework` is "pt" or "numpy". A missing or malformed entry raises `ValueError`, also inside the `with` block.
    """
    try:
        with safe_open(path, framework=framework) as file:
            header = file.metadata() or {}
            if METADATA_KEY not in header:
                raise ValueError(f"{path}: a safetensors file, but not an ase_uflow checkpoint")
            description = json.loads(header[METADATA_KEY])
            if (version := description["format_version"]) > FORMAT_VERSION:
                raise ValueError(
                    f"{path}: format_version must be at most {FORMAT_VERSION}; got {version}. Upgrade ase_uflow"
                )
            yield file, migrate_description(description)
    except SafetensorError as error:
        raise ValueError(f"{path}: the file is truncated or is not a checkpoint: {error}") from error
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{path}: incomplete ase_uflow checkpoint: {str(error).splitlines()[0]}") from error


def read_metadata(checkpoint: CheckpointLike) -> CheckpointMetadata:
    """Read the metadata of `checkpoint` without loading its weights."""
    path = resolve_checkpoint(checkpoint)
    with open_checkpoint(path, "numpy") as (file, description):
        element_frequency = file.get_tensor(to_stored_key("tables.element_frequency"))
        architecture = Architecture(**description["architecture"])
        return CheckpointMetadata(
            name=path.stem if path.parent == WEIGHTS_DIRECTORY else path.name,
            max_atoms=description["max_atoms"],
            max_orbits=architecture.max_orbits,
            elements=frozenset(np.flatnonzero(element_frequency).tolist()),
            has_labels=architecture.symmetry == "wyckoff",
            log_volume=file.get_tensor(to_stored_key("tables.log_volume")),
            ranking=description["ranking"],
            ranking_potential=description["ranking_potential"],
        )
