"""Batched sampling of primitive cells from the flow network."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from .._utils.devices import resolve_bf16
from ..crystal.symmetry.detection import SpglibCell
from ..errors import GenerationError
from ..model.checkpoint.metadata import open_checkpoint
from ..model.network import VelocityNetwork
from ..model.proposer.beam_search import batch_labels
from ..model.sampler import LOW_TEMPERATURE, sample_structures
from .fused_flow import select_inference_network
from .request import GenerationRequest
from .sampling_order import SampleSpec


@dataclass(frozen=True)
class FlowSamplingConfig:
    """Batch limits, and the parameters of sampling from templates and in an input cell."""

    max_tokens_on_cpu: int = 1500  # approximate tokens in one network call, which bounds the memory
    max_tokens_on_gpu: int = 200_000
    template_start_time: float = 0.05  # a larger time adds enough noise to distort close templates
    typed_step_fraction: float = 0.4  # of `steps`; a structure type nearly determines its most typical sample
    min_typed_step_format: int = 3  # checkpoints of earlier formats take all steps, and reproduce their results
    cell_trial_count: int = 100  # samples in each round of fitting to an input cell
    max_rounds_without_fit: int = 5  # consecutive rounds
    unsampled_cell_evidence: float = 0.002  # prior times cell likelihood of all structures outside the first round


FLOW_SAMPLING = FlowSamplingConfig()


def get_typed_step_count(checkpoint_path: Path, steps: int) -> int:
    """Return how many of `steps` the most typical sample of a structure type takes with this checkpoint."""
    with open_checkpoint(checkpoint_path, "numpy") as (_, description):
        is_reduced = description["format_version"] >= FLOW_SAMPLING.min_typed_step_format
    return math.ceil(FLOW_SAMPLING.typed_step_fraction * steps) if is_reduced else steps


@dataclass(frozen=True)
class FlowSampler:
    """A flow network with the settings of `sample_structures`. `typed_steps` is from `get_typed_step_count`."""

    network: VelocityNetwork
    steps: int
    instantaneous: bool
    bf16: bool | None
    typed_steps: int | None = None

    def sample_crystals(self, specs: list[SampleSpec], rngs: list[np.random.Generator]) -> list[SpglibCell]:
        """Return the primitive cell for each of `specs`, with its noise drawn from the matching entry of `rngs`."""
        is_on_cpu, channels = self.network.device.type == "cpu", self.network.representation.channels
        max_tokens = FLOW_SAMPLING.max_tokens_on_cpu if is_on_cpu else FLOW_SAMPLING.max_tokens_on_gpu
        noises = [
            rng.normal(0, spec.temperature, (len(spec.label.sites), channels))
            for spec, rng in zip(specs, rngs, strict=True)
        ]
        step_counts, crystals = np.array([self._get_step_count(spec) for spec in specs]), {}
        for step_count in np.unique(step_counts).tolist():
            indices = np.flatnonzero(step_counts == step_count)
            batch_numbers = np.cumsum([len(noises[index]) for index in indices]) // max_tokens
            for batch in np.split(indices, np.flatnonzero(np.diff(batch_numbers)) + 1):
                gaussian = np.concatenate([noises[index] for index in batch])
                samples = self._sample_batch([specs[index] for index in batch], gaussian, step_count)
                crystals.update(zip(batch.tolist(), samples, strict=True))
        return [crystals[index] for index in range(len(specs))]

    def _get_step_count(self, spec: SampleSpec) -> int:
        """Return `steps`, or at most `typed_steps` for the most typical sample of a structure type."""
        is_typical = spec.label.codes.any() and spec.temperature <= LOW_TEMPERATURE
        if not is_typical or self.instantaneous or spec.template or spec.fit:
            return self.steps
        return min(self.steps, self.typed_steps or self.steps)

    def _sample_batch(self, specs: list[SampleSpec], gaussian: np.ndarray, step_count: int) -> Iterator[SpglibCell]:
        batch = batch_labels([spec.label for spec in specs])
        warm_start = None
        if template_states := [spec.template.state for spec in specs if spec.template]:
            has_template, clean = np.array([spec.template is not None for spec in specs]), np.zeros_like(gaussian)
            clean[has_template[batch.batch_index]] = np.concatenate(template_states)
            warm_start = np.where(has_template, FLOW_SAMPLING.template_start_time, 1.0), clean
        cells = [spec.fit.cell for spec in specs if spec.fit]
        structures = sample_structures(
            self.network if resolve_bf16(self.network.device, self.bf16) else select_inference_network(self.network),
            batch,
            gaussian,
            step_count,
            instantaneous=self.instantaneous,
            warm_start=warm_start,
            cells=np.array(cells) if cells else None,
            bf16=self.bf16,
        )
        ends = np.cumsum(structures.atom_counts)[:-1]
        fractional, numbers = np.split(structures.fractional, ends), np.split(structures.numbers, ends)
        return zip(structures.cells, fractional, numbers, strict=True)

    def fit_to_input_cell(
        self, specs: Iterator[SampleSpec], request: GenerationRequest, rng: np.random.Generator
    ) -> Iterator[SampleSpec]:
        """Yield the `specs` that fit the input cell of `request`, each with its fit and its posterior as `prior`.

        Each round samples `cell_trial_count` specs without the cell constraint, and sorts them by prior times the
        likelihood of the input cell. Raise `GenerationError` after `max_rounds_without_fit` rounds without a fit.
        """
        tables, evidence, rounds_without_fit = self.network.representation.tables, 0.0, 0
        while rounds_without_fit < FLOW_SAMPLING.max_rounds_without_fit:
            fitted, trials = [], list(islice(specs, FLOW_SAMPLING.cell_trial_count))
            for spec, (cell, _, _) in zip(trials, self.sample_crystals(trials, [rng] * len(trials)), strict=True):
                if fit := request.fit_cell(cell, spec.label.formula_units, spec.label.group, tables):
                    fitted.append(spec._replace(prior=spec.prior * fit.likelihood, fit=fit))
            evidence = evidence or sum(spec.prior for spec in fitted) + FLOW_SAMPLING.unsampled_cell_evidence
            rounds_without_fit = 0 if fitted else rounds_without_fit + 1
            for spec in sorted(fitted, key=lambda spec: -spec.prior):
                yield spec._replace(prior=spec.prior / evidence)
        raise GenerationError(f"no draw for {request.composition} has a symmetry that the cell allows")
