"""`Surrogate`: a linear potential for one composition, fitted to the evaluations that a search has already paid for.

The energy of an atom is a sum of pair terms, and of quadratic forms in the monopoles, dipoles and quadrupoles of its
neighbours of each element. Those describe bond saturation, lone pairs and planar coordination. The surrogate only
prepares and selects trials, so its errors cost time but never enter a result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..potentials.base import Configuration, Evaluation
from .trial_batch import MIN_DIVISOR, Neighbours, TrialBatch


@dataclass(frozen=True)
class SurrogateConfig:
    """The basis and the fit of `Surrogate`. Distances are fractions of the cutoff.

    Attributes:
        max_element_count: With more elements there is no surrogate, because its size grows with their cube.
        pair_range: The centres of the first and the last Gaussian of a pair term.
        pair_basis_size: The number of those Gaussians, which are evenly spaced in the logarithm of the distance.
        pair_variance: Their variance, in squared spacings.
        moment_envelopes: The amplitude a and the exponent p of the weights a (1 - distance)^p in the moments.
        table_size: The distances at which the radial functions are tabulated for minimisation.
        wall_fraction: Below this fraction of the shortest fitted distance of two elements, they repel each other.
        wall_force_ev_per_angstrom: The force of that repulsion.
        direction_count: The random displacements and strains along which each sample's gradient is fitted.
        difference_angstrom: The step of the finite differences of the features along them.
        strain_per_angstrom: The strain of such a step relative to its displacements.
        force_scale_ev_per_angstrom: A sample with this largest force has half the weight of a relaxed one.
        energy_weight: The weight of a sample's energy per atom, relative to that of a gradient.
        pair_penalty: The ridge penalty on the pair coefficients.
        moment_penalty: That on the coefficients of the moments.
        retention: The fraction of their weight that earlier samples retain in each update.
        min_sample_count: With fewer samples there is no surrogate.
    """

    max_element_count: int = 6
    pair_range: tuple[float, float] = (0.14, 0.9)
    pair_basis_size: int = 14
    pair_variance: float = 0.8
    moment_envelopes: tuple[tuple[float, int], ...] = ((25.0, 6), (2.0, 2))
    table_size: int = 1024
    wall_fraction: float = 0.95
    wall_force_ev_per_angstrom: float = 10.0
    direction_count: int = 10
    difference_angstrom: float = 1e-5
    strain_per_angstrom: float = 0.1
    force_scale_ev_per_angstrom: float = 1.0
    energy_weight: float = 15.0
    pair_penalty: float = 0.003
    moment_penalty: float = 0.3
    retention: float = 0.98
    min_sample_count: int = 40


SURROGATE = SurrogateConfig()
# The angular components of the monopole, the dipole and the quadrupole, and the envelopes that each uses.
MULTIPOLES = ((slice(0, 1), 2), (slice(1, 4), 2), (slice(4, 13), 1))

type Sample = tuple[Configuration, Evaluation]


def _compute_pair_basis(distances: np.ndarray) -> np.ndarray:
    """Return the basis (..., pair_basis_size) at `distances`, which are fractions of the cutoff of at most 1."""
    first, last = map(math.log, SURROGATE.pair_range)
    centres, spacing = np.linspace(first, last, SURROGATE.pair_basis_size, retstep=True)
    offsets = (np.log(distances + MIN_DIVISOR)[..., None] - centres) / spacing
    return np.exp(-(offsets**2) / (2 * SURROGATE.pair_variance)) * ((1 - distances**2) ** 2)[..., None]


def _compute_moment_weights(distances: np.ndarray, is_element: np.ndarray) -> np.ndarray:
    """Return the weights (..., envelopes * elements) for `distances` (...) and the one-hot `is_element`."""
    envelopes = [amplitude * (1 - distances) ** exponent for amplitude, exponent in SURROGATE.moment_envelopes]
    return np.concatenate([envelope[..., None] * is_element for envelope in envelopes], axis=-1)


def _compute_angular_basis(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lengths (orbits, neighbours) of `vectors`, and the basis (orbits, 13, neighbours) of `MULTIPOLES`."""
    lengths = np.sqrt(np.einsum("oni,oni->on", vectors, vectors)) + MIN_DIVISOR
    basis = np.empty((len(vectors), 13, vectors.shape[1]), dtype=vectors.dtype)
    basis[:, 0], basis[:, 1:4] = 1, vectors.mT / lengths[:, None]
    basis[:, 4:] = (basis[:, 1:4, None] * basis[:, None, 1:4]).reshape(len(vectors), 9, -1)
    basis[:, 4::4] -= 1 / 3
    return lengths, basis


@cache
def _get_upper_triangle(size: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(size)


def _compute_features(batch: TrialBatch, neighbours: Neighbours) -> np.ndarray:
    """Return the features per atom (structures, features): 1, the pair terms, and those of each of `MULTIPOLES`."""
    lengths, angular = _compute_angular_basis(neighbours.vectors)
    distances, one_hot = np.minimum(lengths / batch.cutoff, 1), np.eye(batch.species_count)
    is_neighbour, is_centre = one_hot[neighbours.species], one_hot[batch.orbit_species]
    pairs = batch.average_over_atoms(
        is_centre[..., None, None] * (is_neighbour.mT @ _compute_pair_basis(distances))[:, None]
    )
    rows, columns = _get_upper_triangle(batch.species_count)
    features = [np.ones(len(pairs)), pairs[:, rows, columns] + pairs[:, columns, rows]]
    moments = angular @ _compute_moment_weights(distances, is_neighbour)
    for components, envelope_count in MULTIPOLES:
        rows, columns = _get_upper_triangle(envelope_count * batch.species_count)
        products = (moments[:, components].mT @ moments[:, components])[:, rows, columns]
        features.append(batch.average_over_atoms(is_centre[..., None] * products[:, None]))
    return np.hstack([block.reshape(len(pairs), -1) for block in features])


class FitRows(NamedTuple):
    """The weighted linear equations of some samples, and their shortest distances (elements, elements) in Å."""

    sample_count: int
    features: np.ndarray  # (rows, features)
    targets: np.ndarray  # (rows,)
    min_distances: np.ndarray


def compute_fit_rows(samples: Sequence[Sample], cutoff: float, rng: np.random.Generator) -> FitRows | None:
    """Return the equations for the energies and gradients of `samples`, or None if they cannot give a surrogate."""
    config = SURROGATE
    if not samples or len(set(samples[0][0].atoms.numbers)) > config.max_element_count:
        return None
    configurations, evaluations = zip(*samples, strict=True)
    batch = TrialBatch(configurations, cutoff)
    neighbours, (directions, projectors) = batch.find_neighbours(), batch.compute_free_modes()
    neighbours = neighbours._replace(vectors=neighbours.vectors.astype(float))
    forces = np.concatenate([evaluation.forces for evaluation in evaluations])
    virials = np.array([evaluation.stress.ravel() for evaluation in evaluations]) * batch.volumes[:, None]
    max_forces = np.maximum.reduceat(np.linalg.norm(forces, axis=1), batch.atom_starts)
    weights = 1 / (1 + max_forces / config.force_scale_ev_per_angstrom)

    features = _compute_features(batch, neighbours)
    energies = np.array([evaluation.energy for evaluation in evaluations]) / batch.atom_counts
    rows = [config.energy_weight * weights[:, None] * np.column_stack([features, energies])]
    # A slope per atom is a mean over the orbits, so this factor makes it comparable with one force.
    weights *= np.sqrt(np.bincount(batch.orbit_structures))
    for _ in range(config.direction_count):
        displacements = (rng.normal(size=(len(batch.orbit_sizes), 1, 3))[batch.orbit_indices] @ directions)[:, 0]
        strains = config.strain_per_angstrom * (rng.normal(size=(len(samples), 1, 9)) @ projectors)[:, 0]
        deformations = np.eye(3) + config.difference_angstrom * strains.reshape(-1, 3, 3)
        displaced = batch.displace_neighbours(neighbours, config.difference_angstrom * displacements, deformations)
        feature_slopes = (_compute_features(batch, displaced) - features) / config.difference_angstrom
        slopes = np.vecdot(virials, strains) - np.bincount(batch.atom_structures, np.vecdot(forces, displacements))
        rows.append(weights[:, None] * np.column_stack([feature_slopes, slopes / batch.atom_counts]))

    min_distances = np.full((batch.species_count,) * 2, np.inf)
    pairs = batch.orbit_species[:, None], neighbours.species
    np.minimum.at(min_distances, pairs, np.linalg.norm(neighbours.vectors, axis=2))
    equations = np.vstack(rows)
    return FitRows(len(samples), equations[:, :-1], equations[:, -1], min_distances)


class Surrogate:
    """The potential with `coefficients` for the features, which repels atoms within `min_distances` of each other."""

    def __init__(self, coefficients: np.ndarray, min_distances: np.ndarray, cutoff: float) -> None:
        config, element_count = SURROGATE, len(min_distances)
        distances = np.linspace(0, 1, config.table_size)
        rows, columns = _get_upper_triangle(element_count)
        self._offset, end = coefficients[0], 1 + len(rows) * config.pair_basis_size
        pairs = np.zeros((element_count, element_count, config.table_size))
        pairs[rows, columns] = coefficients[1:end].reshape(len(rows), -1) @ _compute_pair_basis(distances).T
        pairs += pairs.swapaxes(0, 1).copy()
        walls = np.minimum(config.wall_fraction * min_distances / cutoff, config.pair_range[1])[..., None]
        wall_energies = np.take_along_axis(pairs, np.searchsorted(distances, walls), axis=2)
        repulsion = config.wall_force_ev_per_angstrom * cutoff * (walls - distances)
        pairs = np.where(distances < walls, wall_energies + repulsion, pairs)
        weights = _compute_moment_weights(distances, np.eye(element_count)[:, None])

        def tabulate(values: np.ndarray, axis: int) -> list[np.ndarray]:
            slopes = np.gradient(values, cutoff * distances[1], axis=axis)
            slopes.swapaxes(0, axis)[-1] = 0  # the padding
            return [table.astype(np.float32).reshape(-1, *values.shape[axis + 1 :]) for table in (values, slopes)]

        (self._pairs, self._pair_slopes), (self._weights, self._weight_slopes) = (
            tabulate(pairs, 2),
            tabulate(weights, 1),
        )
        self._forms = np.zeros((len(MULTIPOLES), element_count, *[weights.shape[2]] * 2), dtype=np.float32)
        for forms, (_, envelope_count) in zip(self._forms, MULTIPOLES, strict=True):
            rows, columns = _get_upper_triangle(envelope_count * element_count)
            start, end = end, end + element_count * len(rows)
            forms[:, rows, columns] = coefficients[start:end].reshape(element_count, -1)
        self._forms += self._forms.mT.copy()

    def compute_energies(self, batch: TrialBatch, neighbours: Neighbours) -> tuple[np.ndarray, np.ndarray]:
        """Return the energies in eV and their gradients, as an `Objective`."""
        size, (lengths, angular) = SURROGATE.table_size, _compute_angular_basis(neighbours.vectors)
        indices = np.minimum(lengths * ((size - 1) / batch.cutoff) + 0.5, size - 1).astype(np.intp)
        indices += size * neighbours.species
        pair_indices = indices + size * batch.species_count * batch.orbit_species[:, None]
        weights = self._weights.take(indices, axis=0)
        moments = angular @ weights
        moment_gradients = np.empty_like(moments)
        for forms, (components, _) in zip(self._forms, MULTIPOLES, strict=True):
            moment_gradients[:, components] = moments[:, components] @ forms[batch.orbit_species]
        energies = self._pairs.take(pair_indices).sum(axis=1) + (moments * moment_gradients).sum(axis=(1, 2)) / 2

        radial = np.einsum("ocn,ocn->on", moment_gradients @ self._weight_slopes.take(indices, axis=0).mT, angular)
        angular_gradients, units = moment_gradients @ weights.mT, angular[:, 1:4]
        quadrupole_gradients = angular_gradients[:, 4:].reshape(len(units), 3, 3, -1)
        unit_gradients = angular_gradients[:, 1:4] + 2 * np.einsum("oijn,ojn->oin", quadrupole_gradients, units)
        unit_gradients /= lengths[:, None]
        radial += self._pair_slopes.take(pair_indices) - np.einsum("oin,oin->on", unit_gradients, units)
        return self._offset + energies, np.ascontiguousarray((unit_gradients + radial[:, None] * units).mT)


class SurrogateFit:
    """The ridge regression over all samples so far, for `cutoff` Å."""

    def __init__(self, cutoff: float) -> None:
        self.cutoff = cutoff
        self._sample_count = 0
        self._matrix, self._vector, self._min_distances = np.zeros(()), np.zeros(()), np.full((), np.inf)

    def add_rows(self, rows: FitRows | None) -> None:
        """Add the equations of further samples, if there are any."""
        if rows is not None:
            self._sample_count += rows.sample_count
            self._matrix = SURROGATE.retention * self._matrix + rows.features.T @ rows.features
            self._vector = SURROGATE.retention * self._vector + rows.targets @ rows.features
            self._min_distances = np.minimum(self._min_distances, rows.min_distances)

    def create_surrogate(self) -> Surrogate | None:
        """Return the current best fit, or None if there are too few samples or the fit is singular."""
        config = SURROGATE
        if self._sample_count < config.min_sample_count:
            return None
        pair_count = len(_get_upper_triangle(len(self._min_distances))[0]) * config.pair_basis_size
        penalties = np.full(len(self._vector), config.moment_penalty)
        penalties[0], penalties[1 : 1 + pair_count] = 0, config.pair_penalty
        try:
            coefficients = cho_solve(cho_factor(self._matrix + np.diag(penalties), overwrite_a=True), self._vector)
        except np.linalg.LinAlgError:  # rounding in the sums of very dense samples can exceed the penalties
            return None
        return Surrogate(coefficients, self._min_distances, self.cutoff)
