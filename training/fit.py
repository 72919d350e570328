"""Train a checkpoint from a prepared data set and a recipe."""

import copy
import hashlib
import json
import os
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed, nn

from ase_uflow._utils.atomic_write import atomic_write
from ase_uflow._utils.devices import resolve_bf16, resolve_device
from ase_uflow._utils.resume import check_resumable
from ase_uflow._utils.validation import make_value_error, validate_choice, validate_positive_number
from ase_uflow.model.checkpoint.serialization import save_model
from ase_uflow.model.dataset import Dataset
from ase_uflow.model.model import Model

from .data.structure_types import TypeAssignment
from .initialisation import initialise_model
from .recipe import OptimizerConfig, Recipe
from .tasks.base import Task
from .tasks.flow import FlowTask
from .tasks.proposer import ProposerTask
from .tasks.scorer import ScorerTask
from .trainer import Trainer, get_rank_and_world_size

NETWORK_NAMES = ("proposer", "scorer", "flow")  # in training order
CHECKPOINT_FILE_NAME = "model.safetensors"
SETTINGS_FILE_NAME = "run.json"


@contextmanager
def _join_process_group(device: torch.device) -> Generator[torch.device]:
    """Under torchrun, join the process group. Yield the device of this process."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def _prepare_output_directory(directory: Path, settings: dict[str, Any]) -> None:
    """Store `settings` in a new run's `directory`, or check that they equal those of the run that it holds."""
    path = directory / SETTINGS_FILE_NAME
    advice = "Choose a new output directory"
    if path.exists():
        check_resumable(directory, json.loads(path.read_text()), settings, advice=advice)
    elif get_rank_and_world_size()[0] == 0:
        if (directory / CHECKPOINT_FILE_NAME).exists():
            raise ValueError(f"{directory}: a new run must not replace an existing {CHECKPOINT_FILE_NAME}. {advice}")
        directory.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(json.dumps(settings, indent=2))


def _create_tasks(
    name: str, model: Model, dataset: Dataset, train_types: TypeAssignment, val_types: TypeAssignment, recipe: Recipe
) -> tuple[Task, Task]:
    """Return the training and validation tasks of the network `name`."""
    if name == "flow":
        return (
            FlowTask(model.flow, dataset.train, train_types, recipe.flow),
            FlowTask(model.flow, dataset.val, val_types, recipe.flow),
        )
    if name == "scorer":
        assert model.scorer is not None
        train_task = ScorerTask(model.scorer, dataset.train, train_types, recipe.scorer)
        return train_task, ScorerTask(model.scorer, dataset.val, val_types, recipe.scorer, support_task=train_task)
    assert model.proposer is not None
    return (
        ProposerTask(model.proposer, dataset.train, recipe.proposer),
        ProposerTask(model.proposer, dataset.val, recipe.proposer),
    )


def _set_dropout(network: nn.Module, probability: float) -> None:
    for module in network.modules():
        if isinstance(module, nn.Dropout):
            module.p = probability


def _allocate_minutes(minutes: float | None, name: str, names: list[str], recipe: Recipe) -> float | None:
    """Return the part of `minutes` for the network `name`, when the networks in `names` are trained."""
    if minutes is None:
        return None
    fractions = {"proposer": recipe.proposer.time_share, "scorer": recipe.scorer.time_share}
    fractions["flow"] = 1 - sum(fractions.values())
    return minutes * fractions[name] / sum(fractions[other] for other in names)


def _export_checkpoint(
    model: Model, name: str, trainer: Trainer, previous_runs: list[Any], structure_count: int, path: Path
) -> None:
    """Save `model`, whose network `name` is `trainer.best_network`, with this run appended to its history."""
    if isinstance(trainer.train_task, ScorerTask):
        trainer.train_task.update_type_statistics(getattr(model, name))
    run = {"crystals": structure_count, **asdict(trainer.config), **asdict(trainer.progress)}
    model.history[name] = [*previous_runs, run]
    save_model(model, path)


def fit_model(
    dataset_path: Path,
    recipe: Recipe,
    output_directory: Path,
    *,
    epochs: float | None = None,
    minutes: float | None = None,
    init: str | None = None,
    only: str | None = None,
    device: str | None = None,
    compile_blocks: bool = False,
    bf16: bool | None = None,
    save_interval_seconds: float = 60,
) -> Path:
    """Train the proposer, the type scorer and the flow in turn, and return the path of the checkpoint.

    Args:
        dataset_path: A data set from `prepare_dataset`.
        recipe: The architecture and the training parameters.
        output_directory: Receives the checkpoint, the states and the log. A call with the same settings resumes.
        epochs: The budget of each network, in place of the recipe's.
        minutes: The budget of the whole run, in place of epochs.
        init: A checkpoint to fine-tune. Its architecture replaces the recipe's, apart from larger size limits.
        only: The name of the one network to train. By default, all that the architecture has.
        device: By default CUDA, if it is available.
        compile_blocks: Whether to apply `torch.compile` to the flow's blocks.
        bf16: Whether to use bfloat16 autocast. By default, if the hardware supports it.
        save_interval_seconds: The time between validations, each of which is saved and logged.
    """
    if epochs is not None and minutes is not None:
        raise make_value_error("minutes", f"be omitted when epochs={epochs!r} is given", minutes)
    for name, budget in ("epochs", epochs), ("minutes", minutes):
        if budget is not None:
            validate_positive_number(name, budget)
    dataset = Dataset.load(dataset_path)
    checkpoint_path = output_directory / CHECKPOINT_FILE_NAME
    with _join_process_group(resolve_device(device)) as local_device:
        model, train_types, val_types = initialise_model(dataset, recipe, init)
        model.to(local_device)
        names = [name for name in NETWORK_NAMES if getattr(model, name) is not None]
        if only is not None:
            names = [validate_choice("only", only, names)]
        digest = hashlib.sha256(dataset_path.read_bytes()).hexdigest()
        run_options = {"epochs": epochs, "minutes": minutes, "init": init, "only": only}
        _prepare_output_directory(output_directory, {"data": digest, "recipe": asdict(recipe), **run_options})
        if model.scorer is not None and init is not None:
            ScorerTask(model.scorer, dataset.train, train_types, recipe.scorer).update_type_statistics(model.scorer)
        if len(np.unique(train_types.types)) < len(model.vocabulary):
            # The statistics of types that the data lack cannot be recomputed, so the scorer's weights must not change.
            names = [name for name in names if name != "scorer"]
        exported = copy.deepcopy(model)
        for name in names:
            network = getattr(model, name)
            config: OptimizerConfig = getattr(recipe, name)
            if name == "proposer":
                _set_dropout(network, recipe.proposer.dropout)
            trainer = Trainer(
                network,
                *_create_tasks(name, model, dataset, train_types, val_types, recipe),
                replace(config, epochs=epochs or config.epochs),
                recipe.seed,
                output_directory / f"{name}.state",
                bf16=resolve_bf16(local_device, bf16),
            )
            setattr(exported, name, trainer.best_network)
            if compile_blocks and name == "flow":
                for block in model.flow.blocks:
                    block.compile(dynamic=True)
            previous_runs = model.history.get(name, [])
            export = partial(
                _export_checkpoint, exported, name, trainer, previous_runs, len(dataset.train), checkpoint_path
            )
            trainer.train_network(_allocate_minutes(minutes, name, names, recipe), save_interval_seconds, export)
            if get_rank_and_world_size()[0] == 0:
                export()  # a resumed run may have had no steps left
    return checkpoint_path
