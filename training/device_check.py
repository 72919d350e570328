"""Test and time generation and training on a device, in about a minute. Needs only torch, numpy and safetensors."""

import argparse
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from ase_uflow._utils.devices import has_fast_bf16, resolve_device
from ase_uflow.crystal.constants import ELEMENT_COUNT, GROUP_COUNT
from ase_uflow.model.batch import OrbitBatch
from ase_uflow.model.checkpoint.serialization import load_model
from ase_uflow.model.dataset import DatasetSplit
from ase_uflow.model.model import Model
from ase_uflow.model.proposer.beam_search import batch_labels
from ase_uflow.model.proposer.type_search import propose_labels
from ase_uflow.model.representation import StructureBatch
from ase_uflow.model.sampler import LOW_TEMPERATURE, sample_structures

from .data.structure_types import TypeAssignment
from .recipe import load_recipe
from .tasks.flow import FlowTask
from .trainer import Trainer, log_progress_to_stdout

COMPOSITIONS = [  # atomic number: count
    {38: 1, 22: 1, 8: 3},
    {14: 1, 8: 2},
    {3: 1, 26: 1, 15: 1, 8: 4},
    {28: 3, 13: 1},
]


@dataclass(frozen=True)
class DeviceCheckConfig:
    """The workload, and the tolerances of its comparison with the CPU."""

    labels_per_formula: int = 32
    sampling_steps: int = 5
    gpu_repeat_count: int = 128  # copies of the batch in the timed run on a GPU
    min_label_agreement: float = 0.9  # fraction of the labels that have the CPU's space group
    float32_tolerance_angstrom: float = 0.002  # median error of a cell vector
    bf16_tolerance_angstrom: float = 0.05
    learning_rate: float = 1e-3
    meanflow_from: float = 0.5  # so that both objectives run


DEVICE_CHECK = DeviceCheckConfig()


def _propose_batch(model: Model) -> OrbitBatch:
    """Return the most probable labels of `COMPOSITIONS`."""
    assert model.proposer is not None
    counts = np.zeros((len(COMPOSITIONS), ELEMENT_COUNT), dtype=np.int64)
    for row, composition in zip(counts, COMPOSITIONS, strict=True):
        row[list(composition)] = list(composition.values())
    cell_sizes = counts.sum(axis=1, keepdims=True) * np.arange(model.architecture.max_atoms + 1)
    allowed_units = (cell_sizes > 0) & (cell_sizes <= model.max_atoms)
    group_weights = np.repeat(allowed_units[..., None], GROUP_COUNT, axis=2).astype(float)
    labels_by_formula, _ = propose_labels(
        model.proposer, model.scorer, counts, allowed_units, group_weights, DEVICE_CHECK.labels_per_formula
    )
    return batch_labels([label for labels in labels_by_formula for label in labels])


def _sample_noise(model: Model, batch: OrbitBatch) -> np.ndarray:
    """Return the same noise (tokens, channels) in every call."""
    return np.random.default_rng(0).normal(0, LOW_TEMPERATURE, (len(batch.sites), model.flow.representation.channels))


def _generate_structures(model: Model, batch: OrbitBatch, bf16: bool | None = None) -> StructureBatch:
    return sample_structures(model.flow, batch, _sample_noise(model, batch), DEVICE_CHECK.sampling_steps, bf16=bf16)


def _measure_throughput(model: Model, batch: OrbitBatch, bf16: bool) -> float:
    """Return the number of structures generated per second."""
    noise = _sample_noise(model, batch)
    sample_structures(model.flow, batch, noise, DEVICE_CHECK.sampling_steps, bf16=bf16)  # selects the kernels
    start_time = time.perf_counter()
    sample_structures(model.flow, batch, noise, DEVICE_CHECK.sampling_steps, bf16=bf16)
    return len(batch) / (time.perf_counter() - start_time)


def _check_generation(model: Model, cpu_model: Model, batch: OrbitBatch, bf16: bool) -> dict[str, bool]:
    """Return whether each check passed, by description."""
    expected = _generate_structures(cpu_model, batch, bf16=False)
    first, second = (_generate_structures(model, batch, bf16) for _ in range(2))
    error = float(np.median(np.linalg.norm(first.cells - expected.cells, axis=2)))
    tolerance = DEVICE_CHECK.bf16_tolerance_angstrom if bf16 else DEVICE_CHECK.float32_tolerance_angstrom
    return {
        f"cells match the CPU's within {error:.1e} Å": error < tolerance,
        "a second run is identical": np.array_equal(first.fractional, second.fractional),
    }


def _build_synthetic_split(model: Model, batch: OrbitBatch) -> DatasetSplit:
    generated = _generate_structures(model, batch)
    missing_labels = np.full(len(batch), np.nan)
    return DatasetSplit(
        groups=batch.groups,
        cells=generated.cells,
        orbit_counts=batch.token_counts,
        orbit_numbers=batch.numbers,
        orbit_sites=batch.sites,
        orbit_offsets=np.zeros((len(batch.sites), 3)),
        atom_counts=generated.atom_counts,
        numbers=generated.numbers,
        fractional=generated.fractional,
        niggli_cells=generated.cells,
        niggli_positions=generated.fractional,
        e_above_hull=missing_labels,
        observed=missing_labels,
        report_count=missing_labels,
    )


def _check_training(model: Model, batch: OrbitBatch, bf16: bool, seconds: float) -> dict[str, bool]:
    """Train the flow for `seconds` on synthetic structures, with the shipped recipe's optimisers."""
    recipe = replace(
        load_recipe("mp52").flow,
        meanflow_from=DEVICE_CHECK.meanflow_from,
        warmup=0.0,
        learning_rate=DEVICE_CHECK.learning_rate,
    )
    assignment = TypeAssignment(np.full(len(batch), -1), batch.codes)
    task = FlowTask(model.flow, _build_synthetic_split(model, batch), assignment, recipe)
    with TemporaryDirectory() as directory, log_progress_to_stdout():
        trainer = Trainer(model.flow, task, task, recipe, 0, Path(directory, "flow.state"), bf16=bf16)
        initial_loss, _ = trainer.run_validation()
        trainer.train_network(seconds / 60, np.inf, lambda: None)
    final_loss, _ = trainer.run_validation()
    throughput = trainer.progress.step * recipe.batch / trainer.progress.seconds
    return {f"training reduces the loss, at {throughput:,.0f} structures per second": final_loss < initial_loss}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="PyTorch device, such as cpu or cuda:1 (default: CUDA if available)")
    parser.add_argument("--checkpoint", help="shipped name or path (default: the one that predict uses)")
    parser.add_argument("--seconds", type=float, default=15, help="training time (default: %(default)s)")
    options = parser.parse_args()
    device = resolve_device(options.device)
    model = load_model(options.checkpoint, device)
    cpu_model = load_model(options.checkpoint, torch.device("cpu"))
    batch = _propose_batch(model)
    agreement = float(np.mean(batch.groups == _propose_batch(cpu_model).groups))
    checks = {"symmetry labels match the CPU's": agreement > DEVICE_CHECK.min_label_agreement}
    repeat_count = 1 if device.type == "cpu" else DEVICE_CHECK.gpu_repeat_count
    timed_batch = batch.take(np.tile(np.arange(len(batch)), repeat_count))
    for bf16 in [False, True] if has_fast_bf16(device) else [False]:
        precision = "bf16" if bf16 else "float32"
        for description, has_passed in _check_generation(model, cpu_model, batch, bf16).items():
            checks[f"{precision}: {description}"] = has_passed
        print(f"{precision} on {device}: {_measure_throughput(model, timed_batch, bf16):,.0f} structures per second")
    checks |= _check_training(model, batch, has_fast_bf16(device), options.seconds)
    for description, has_passed in checks.items():
        print("ok    " if has_passed else "FAILED", description)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
