"""The `.state` file from which the training of one network resumes.

It is a safetensors file with the keys `<network name>.<tensor key>` and `optimizer<i>.<parameter index>.<state key>`,
and with the `TrainingProgress` under `position` in its JSON description.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor, nn
from torch.optim import Optimizer

from ase_uflow.model.checkpoint.metadata import open_checkpoint
from ase_uflow.model.checkpoint.migrations import to_python_keys, to_stored_keys
from ase_uflow.model.checkpoint.serialization import read_tensors, write_tensors

PROGRESS_KEY = "position"
# Python name: stored name. Files from version 0.3.0 have either name, depending on the hardware, and both load.
STORED_OPTIMIZER_KEYS = {"momentum_buffer": "momentum"}


@dataclass
class TrainingProgress:
    """The field names are stored in the state file, in `log.jsonl` and in a checkpoint's history."""

    step: int = 0
    seconds: float = 0.0
    epochs: float = 0.0
    progress: float = 0.0  # completed fraction of the budget
    best_match: float = -1.0  # highest match rate on the validation split


def save_state(
    path: Path, networks: Mapping[str, nn.Module], optimizers: Sequence[Optimizer], progress: TrainingProgress
) -> None:
    """Write the state to `path` atomically. The keys of `networks` are the prefixes of their tensors."""
    tensors = {
        f"{prefix}.{key}": tensor
        for prefix, network in networks.items()
        for key, tensor in to_stored_keys(network.state_dict()).items()
    }
    for optimizer_index, optimizer in enumerate(optimizers):
        for parameter_index, state in optimizer.state_dict()["state"].items():
            for key, tensor in state.items():
                tensors[f"optimizer{optimizer_index}.{parameter_index}.{STORED_OPTIMIZER_KEYS.get(key, key)}"] = tensor
    write_tensors(path, tensors, {PROGRESS_KEY: asdict(progress)})


def _select_by_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def restore_state(path: Path, networks: Mapping[str, nn.Module], optimizers: Sequence[Optimizer]) -> TrainingProgress:
    """Load the state in `path` into `networks` and `optimizers`, and return its progress."""
    with open_checkpoint(path, "pt") as (file, description):
        tensors = read_tensors(file)
        progress = TrainingProgress(**description[PROGRESS_KEY])
    for prefix, network in networks.items():
        network.load_state_dict(to_python_keys(_select_by_prefix(tensors, f"{prefix}.")))
    python_keys = {stored: python for python, stored in STORED_OPTIMIZER_KEYS.items()}
    for optimizer_index, optimizer in enumerate(optimizers):
        state: dict[int, dict[str, Tensor]] = {}
        for name, tensor in _select_by_prefix(tensors, f"optimizer{optimizer_index}.").items():
            parameter_index, key = name.split(".")
            state.setdefault(int(parameter_index), {})[python_keys.get(key, key)] = tensor
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return progress
