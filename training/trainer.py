"""Train one network to a budget of epochs or minutes, with data parallelism and resumption."""

import copy
import json
import logging
import math
import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ase_uflow._utils.devices import make_autocast

from .optimizers import build_optimizers, compute_rate_factor
from .recipe import OptimizerConfig
from .state import TrainingProgress, restore_state, save_state
from .tasks.base import Task

logger = logging.getLogger(__name__)

LOG_FILE_NAME = "log.jsonl"


@dataclass(frozen=True)
class TrainerConfig:
    """The parameters that are the same for every recipe."""

    max_validation_count: int = 2048  # structures
    validation_batch_size: int = 256
    max_gradient_norm: float = 1.0
    ema_warmup_steps: int = 9  # the EMA decay is at most step / (step + ema_warmup_steps)


TRAINER = TrainerConfig()


def get_rank_and_world_size() -> tuple[int, int]:
    """Return the index of this process and the number of processes: (0, 1) without torchrun."""
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


@contextmanager
def log_progress_to_stdout() -> Generator[None]:
    """Send the trainer's progress lines to standard output, and to no other handler. For use by commands."""
    handler = logging.StreamHandler(sys.stdout)
    previous_level, previous_propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate


def _average_gradients(gradients: list[Tensor]) -> None:
    """Replace `gradients` in place with their means over all processes."""
    flat = torch.cat([gradient.flatten() for gradient in gradients]) / distributed.get_world_size()
    distributed.all_reduce(flat)
    for gradient, mean in zip(gradients, flat.split([gradient.numel() for gradient in gradients]), strict=True):
        gradient.copy_(mean.view_as(gradient))


class Trainer:
    """Trains `network`, resuming from `state_path` if that file exists.

    Batches and noise are functions of `seed` and the step, so the state needs no random generator.

    Attributes:
        ema_network: The exponential moving average of the weights.
        best_network: The `ema_network` that had the best validation match rate.
    """

    def __init__(
        self,
        network: nn.Module,
        train_task: Task,
        val_task: Task,
        config: OptimizerConfig,
        seed: int,
        state_path: Path,
        *,
        bf16: bool,
    ) -> None:
        self.network = network.train()
        self.train_task = train_task
        self.val_task = val_task
        self.config = config
        self.seed = seed
        self.state_path = state_path
        self.bf16 = bf16
        self.ema_network = copy.deepcopy(network).eval().requires_grad_(False)
        self.best_network = copy.deepcopy(self.ema_network)
        self.optimizers = build_optimizers(network, config, bf16=bf16)
        self.device = next(network.parameters()).device
        self.progress = TrainingProgress()
        weights = train_task.compute_sample_weights()
        self._cumulative_weights = np.cumsum(weights / weights.mean())
        self._val_count = len(val_task.compute_sample_weights())
        self._cached_epoch = -1
        self._cached_epoch_order = np.empty(0, dtype=np.int64)
        self._stored_networks = {"network": self.network, "average": self.ema_network, "best": self.best_network}
        if state_path.exists():
            self.progress = restore_state(state_path, self._stored_networks, self.optimizers)

    def _get_epoch_order(self, epoch: int) -> np.ndarray:
        """Return the shuffled structure indices of `epoch`. Systematic sampling keeps each count near its weight."""
        if self._cached_epoch != epoch:
            rng, count = np.random.default_rng([self.seed, epoch]), len(self._cumulative_weights)
            indices = np.searchsorted(self._cumulative_weights, np.arange(count) + rng.random()).clip(max=count - 1)
            self._cached_epoch, self._cached_epoch_order = epoch, rng.permutation(indices)
        return self._cached_epoch_order

    def _get_batch_indices(self, rank: int, world_size: int) -> np.ndarray:
        """Return the structure indices of process `rank` in the current step. Each process gets at least one."""
        batch_size = self.config.batch
        positions = self.progress.step * batch_size + np.arange(rank, max(batch_size, world_size), world_size)
        epochs, offsets = np.divmod(positions, len(self._cumulative_weights))
        return np.concatenate(
            [self._get_epoch_order(epoch)[offsets[epochs == epoch]] for epoch in np.unique(epochs).tolist()]
        )

    def _run_step(self) -> float:
        """Update the weights and their moving average on one batch, and return its loss."""
        progress, config = self.progress, self.config
        rank, world_size = get_rank_and_world_size()
        indices = self._get_batch_indices(rank, world_size)
        rng = np.random.default_rng([self.seed, progress.step, rank, 1])
        torch.manual_seed(rng.integers(2**62))  # for dropout
        substitution_probability = config.substitution if progress.progress < config.substitution_until else 0
        with make_autocast(self.device, self.bf16):
            loss = self.train_task.compute_loss(
                self.network, self.ema_network, indices, progress.progress, substitution_probability, rng
            )
        self.network.zero_grad()
        loss.backward()
        parameters: list[Tensor] = list(self.network.parameters())
        if world_size > 1:
            _average_gradients([parameter.grad for parameter in parameters if parameter.grad is not None])
        nn.utils.clip_grad_norm_(parameters, TRAINER.max_gradient_norm, error_if_nonfinite=True)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * compute_rate_factor(config, progress.progress)
            optimizer.step()
        ema_decay = min(config.ema, progress.step / (progress.step + TRAINER.ema_warmup_steps))
        get_ema_multi_avg_fn(ema_decay)(list(self.ema_network.parameters()), parameters, None)
        progress.step += 1
        progress.epochs = progress.step * config.batch / len(self._cumulative_weights)
        return loss.item()

    @torch.no_grad()
    def run_validation(self) -> tuple[float, float]:
        """Return the loss and the match rate of `ema_network`. Every call uses the same structures and noise."""
        rng, network = np.random.default_rng(0), self.ema_network
        indices = rng.permutation(self._val_count)[: TRAINER.max_validation_count]
        total_loss = match_count = 0.0
        for batch in np.array_split(indices, math.ceil(len(indices) / TRAINER.validation_batch_size)):
            with make_autocast(self.device, self.bf16):
                total_loss += len(batch) * self.val_task.compute_loss(network, network, batch, 0.0, 0.0, rng).item()
            match_count += len(batch) * self.val_task.compute_match_rate(network, batch, rng)
        return total_loss / len(indices), match_count / len(indices)

    def _update_best_network(self, match_rate: float) -> None:
        """Keep `ema_network` unless `match_rate` is over one standard error below the best, as it is trained longer."""
        standard_error = (match_rate * (1 - match_rate) / min(self._val_count, TRAINER.max_validation_count)) ** 0.5
        if match_rate + standard_error >= self.progress.best_match:
            self.best_network.load_state_dict(self.ema_network.state_dict())
            self.progress.best_match = max(match_rate, self.progress.best_match)

    def train_network(self, minutes: float | None, save_interval_seconds: float, on_save: Callable[[], None]) -> None:
        """Train for `minutes` in total, including earlier runs, or for `config.epochs` if `minutes` is None.

        Every `save_interval_seconds` and at the end, process 0 validates, saves the state, calls `on_save` and logs.
        """
        progress = self.progress
        rank, world_size = get_rank_and_world_size()
        last_save_time = time.monotonic()
        start_time = last_save_time - progress.seconds
        losses = []
        while progress.progress < 1:
            losses.append(self._run_step())
            progress.seconds = time.monotonic() - start_time
            if world_size > 1:  # every process must stop at the same step
                seconds = torch.tensor(progress.seconds, dtype=torch.float64, device=self.device)
                distributed.broadcast(seconds, src=0)
                progress.seconds = seconds.item()
            progress.progress = progress.seconds / 60 / minutes if minutes else progress.epochs / self.config.epochs
            if rank == 0 and (progress.progress >= 1 or time.monotonic() - last_save_time >= save_interval_seconds):
                val_loss, match_rate = self.run_validation()
                self._update_best_network(match_rate)
                save_state(self.state_path, self._stored_networks, self.optimizers, progress)
                on_save()
                self._log_metrics(float(np.mean(losses)), val_loss, match_rate)
                last_save_time, losses = time.monotonic(), []

    def _log_metrics(self, train_loss: float, val_loss: float, match_rate: float) -> None:
        progress, name = self.progress, self.state_path.stem
        record = {"network": name, **asdict(progress), "train": train_loss, "val": val_loss, "match": match_rate}
        with self.state_path.with_name(LOG_FILE_NAME).open("a") as log_file:
            log_file.write(json.dumps(record) + "\n")
        logger.info(
            f"{name} {min(progress.progress, 1):4.0%}  step {progress.step}  epoch {progress.epochs:.1f}"
            f"  {progress.seconds / 60:.1f} min  train loss {train_loss:.4f}  val loss {val_loss:.4f}"
            f"  val match {match_rate:.1%}"
        )
