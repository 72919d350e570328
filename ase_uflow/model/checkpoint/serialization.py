"""Saving and loading a `Model`."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from ..._utils.atomic_write import atomic_write
from ..architecture import Architecture
from ..model import BACKBONES, Backbones, Model
from ..proposer.vocabulary import Vocabulary
from ..tables import SymmetryTables
from .metadata import FORMAT_VERSION, METADATA_KEY, CheckpointLike, open_checkpoint, resolve_checkpoint
from .migrations import flatten_fields, pop_fields, to_python_keys, to_stored_keys

FILE_MODE = 0o644
VOCABULARY_DTYPES = {
    "keys": torch.int64,
    "groups": torch.uint8,
    "orbit_counts": torch.uint8,
    "roles": torch.uint8,
    "sites": torch.int16,
}


def write_tensors(path: Path, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
    """Write `tensors`, whose keys are stored keys, and the JSON `description` atomically to `path`."""
    with atomic_write(path) as temporary_path:
        contiguous = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
        header = {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **description})}
        save_file(contiguous, temporary_path, metadata=header)
        temporary_path.chmod(FILE_MODE)


def read_tensors(file: Any) -> dict[str, Tensor]:
    """Return copies of all tensors of `file`, a handle from `open_checkpoint`, by stored key."""
    keys = file.keys()
    return {key: file.get_tensor(key).clone() for key in keys}


def save_model(model: Model, path: Path) -> None:
    """Write `model` to `path`, with its weights in half precision."""
    tensors = {key: tensor.half() for key, tensor in model.state_dict().items()}
    tensors |= {key: torch.tensor(array) for key, array in flatten_fields("tables", model.tables).items()}
    if len(model.vocabulary):
        tensors |= {
            f"vocabulary.{name}": torch.tensor(getattr(model.vocabulary, name), dtype=dtype)
            for name, dtype in VOCABULARY_DTYPES.items()
        }
    description = {
        "architecture": asdict(model.architecture),
        "max_atoms": model.max_atoms,
        "history": model.history,
        "ranking": model.ranking,
        "ranking_potential": model.ranking_potential,
    }
    write_tensors(path, to_stored_keys(tensors), description)


def _pop_tables(tensors: dict[str, Tensor]) -> SymmetryTables:
    columns = pop_fields(tensors, "tables", SymmetryTables)
    return SymmetryTables(**{name: tensor.numpy() for name, tensor in columns.items()})


def _pop_vocabulary(tensors: dict[str, Tensor]) -> Vocabulary:
    if "vocabulary.keys" not in tensors:
        return Vocabulary.create_empty()
    columns = pop_fields(tensors, "vocabulary", Vocabulary)
    return Vocabulary(**{name: tensor.long().numpy() for name, tensor in columns.items()})


def load_model(checkpoint: CheckpointLike, device: torch.device, backbones: Backbones = BACKBONES) -> Model:
    """Load `checkpoint` onto `device`, in float32 and in evaluation mode. Raise `ValueError` if it is invalid."""
    path = resolve_checkpoint(checkpoint)
    with open_checkpoint(path, "pt") as (file, description):
        stored = read_tensors(file)
        for key, tensor in stored.items():
            if not tensor.isfinite().all():
                raise ValueError(f"{path}: tensor {key!r} has values that are not finite")
        tensors = to_python_keys(stored)
        tables, vocabulary = _pop_tables(tensors), _pop_vocabulary(tensors)
        architecture = Architecture(**description["architecture"])
        with torch.random.fork_rng(devices=[]):  # initialising layers would advance the caller's random state
            model = Model(architecture, tables, vocabulary, description["max_atoms"], backbones)
        model.history, model.ranking = description["history"], description["ranking"]
        model.ranking_potential = description["ranking_potential"]
        model.load_state_dict(tensors)
    return model.to(device, torch.float32).eval()
