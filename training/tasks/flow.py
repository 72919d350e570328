"""Batches, loss and match rate of the flow network."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ase_uflow._utils.devices import to_tensor
from ase_uflow.crystal.constants import get_crystal_system
from ase_uflow.model.batch import OrbitBatch
from ase_uflow.model.dataset import DatasetSplit
from ase_uflow.model.element_similarity import get_element_roles
from ase_uflow.model.network import VelocityNetwork
from ase_uflow.model.sampler import LOW_TEMPERATURE, sample_structures
from ase_uflow.model.tokens import Tokens

from ..data.structure_types import TypeAssignment
from ..data.substitution import ElementSubstitution
from ..evaluation.approximate_matching import match_approximately
from ..recipe import FlowRecipe
from .objective import compute_adaptive_loss, compute_mean_velocity_target, sample_times

TYPICAL_ORBIT_COUNT = 8  # with `spare_large`, structures with more orbits are sampled less often
TYPICAL_MEMBER_COUNT = 6  # of a structure type, for `substitution_balance`
MAX_MEMBER_COUNT = 40
VALIDATION_STEP_COUNTS = (1, 5)


class FlowTask:
    """The `Task` of the flow.

    Example k is structure k with one token for each atom. With Wyckoff labels, example `len(split) + k` is the same
    structure with one token for each orbit.
    """

    def __init__(
        self, network: VelocityNetwork, split: DatasetSplit, assignment: TypeAssignment, recipe: FlowRecipe
    ) -> None:
        self.recipe = recipe
        self.split = split
        self.types = assignment.types
        self.architecture = network.architecture
        self.representation = network.representation
        self.tables = self.representation.tables
        self.substitution = ElementSubstitution(split.orbits, self.tables)
        member_counts = np.minimum(np.bincount(self.types + 1)[self.types + 1], MAX_MEMBER_COUNT)
        self.substitution_factors = (TYPICAL_MEMBER_COUNT / member_counts) ** recipe.substitution_balance
        encode = self.representation.encode
        if self.architecture.representation == "cartesian":
            states = [encode(split.atoms, split.niggli_positions, split.niggli_cells)]
        else:
            states = [encode(split.atoms, split.fractional - self.tables.origin[0], split.cells)]
        self.examples = split.atoms
        if self.architecture.symmetry == "wyckoff":
            states.append(encode(split.orbits, split.orbit_offsets, split.cells))
            self.examples = OrbitBatch.concatenate([split.atoms, replace(split.orbits, codes=assignment.codes)])
        self.states = np.concatenate(states, dtype=np.float32)  # (tokens of all examples, channels)

    def compute_sample_weights(self) -> np.ndarray:
        """Return (frequency × cost) ** -`balance`, as frequent labels are learnt early and large ones cost most."""
        labels = [
            (type_index, *sorted(roles.values()))
            for type_index, roles in zip(self.types.tolist(), get_element_roles(self.split.orbits), strict=True)
        ]
        frequencies = Counter(labels)
        costs = np.maximum(self.split.orbit_counts / TYPICAL_ORBIT_COUNT, 1) ** 2 if self.recipe.spare_large else 1
        return (np.array([frequencies[label] for label in labels]) * costs) ** -self.recipe.balance

    def _load_batch(
        self, indices: np.ndarray, substitution_probability: float, rng: np.random.Generator
    ) -> tuple[OrbitBatch, np.ndarray, np.ndarray]:
        """Return the batch, its clean states (tokens, channels), and its crystal systems (0 for a dropped label)."""
        has_label = (rng.random(len(indices)) >= self.recipe.label_dropout) & (self.architecture.symmetry != "none")
        has_label |= self.split.atom_counts[indices] > self.architecture.max_orbits  # too many atoms to be tokens
        example_indices = indices + len(self.split) * (has_label & (self.architecture.symmetry == "wyckoff"))
        batch, token_order = self.substitution.substitute_elements(
            self.examples.take(example_indices), substitution_probability * self.substitution_factors[indices], rng
        )
        if self.architecture.code_width:
            has_code = rng.random(len(indices)) >= self.recipe.code_dropout
            batch = replace(batch, codes=batch.codes * has_code[batch.batch_index])
            if substitution_probability and self.recipe.orbit_substitution:
                probabilities = self.recipe.orbit_substitution * has_code * has_label
                batch, orbit_order = self.substitution.substitute_orbits(batch, probabilities, rng)
                token_order = token_order[orbit_order]
        if not self.architecture.ordering:
            permutation = np.lexsort((rng.random(len(token_order)), batch.batch_index))
            batch = OrbitBatch.from_atoms(batch.numbers[permutation], batch.token_counts)
            token_order = token_order[permutation]
        states = self.states[self.examples.get_token_indices(example_indices)[token_order]]
        return batch, states, get_crystal_system(self.split.groups[indices]) * has_label

    def compute_match_rate(self, network: VelocityNetwork, indices: np.ndarray, rng: np.random.Generator) -> float:
        """Return the fraction of structures that one sample matches, given their true label and structure type.

        The result is the mean over `VALIDATION_STEP_COUNTS`.
        """
        example_indices = indices + len(self.split) * (self.architecture.symmetry == "wyckoff")
        batch = self.examples.take(example_indices)
        states = self.states[self.examples.get_token_indices(example_indices)]
        targets = self.representation.decode(batch, states.astype(float))
        gaussian = LOW_TEMPERATURE * rng.standard_normal((len(batch.sites), self.representation.channels))
        samples = (sample_structures(network, batch, gaussian, steps) for steps in VALIDATION_STEP_COUNTS)
        return float(np.mean([match_approximately(generated, targets) for generated in samples]))

    def compute_loss(
        self,
        network: VelocityNetwork,
        ema_network: VelocityNetwork,
        indices: np.ndarray,
        progress: float,
        substitution_probability: float,
        rng: np.random.Generator,
    ) -> Tensor:
        """Return the MeanFlow loss. Before `meanflow_from` it is the flow-matching loss, as every example has r = t."""
        recipe, device = self.recipe, network.device
        batch, states, systems = self._load_batch(indices, substitution_probability, rng)
        tokens = Tokens.from_batch(batch, self.tables, device, systems)
        interval_count = rng.binomial(len(indices), 1 - recipe.flow_ratio) if progress >= recipe.meanflow_from else 0
        r, t = (to_tensor(times, device) for times in sample_times(len(indices), interval_count, recipe, rng))
        clean = to_tensor(states, device)
        noise = self.representation.project_noise(tokens, to_tensor(rng.standard_normal(states.shape), device))
        target = self.representation.compute_velocity(tokens, clean, noise)
        z = clean + t[tokens.batch_index, None] * target

        with torch.no_grad():
            if recipe.guidance != 1 and self.architecture.symmetry == "system":
                unlabelled = Tokens.from_batch(batch, self.tables, device)
                unconditional = ema_network(unlabelled, ema_network.conditioning(unlabelled), z, t, t)
                guided = unconditional.lerp(target, recipe.guidance)
                target = torch.where(tokens.systems[tokens.batch_index, None] > 0, guided, target)
            if interval_count:  # the other examples have r = t and need no derivative
                interval_tokens = Tokens.from_batch(
                    batch.take(np.arange(interval_count)), self.tables, device, systems[:interval_count]
                )
                field = partial(network, interval_tokens, network.conditioning(interval_tokens))
                rows = slice(len(interval_tokens.batch_index))
                start, end = t[:interval_count], r[:interval_count]
                tangent = field(z[rows], start, start) if recipe.tangent == "network" else target[rows]
                target[rows] = compute_mean_velocity_target(
                    field, z[rows], end, start, target[rows], tangent, interval_tokens.batch_index
                )

        residual = network(tokens, network.conditioning(tokens), z, r, t) - target
        return compute_adaptive_loss(self.representation.compute_squared_error(tokens, residual), recipe.weight_power)
