"""`EnvironmentModel`: measures how far the coordination of a structure is from that of good ones.

An atom's *environment* is its number of neighbours of each element within each of several radii. The model is one
Gaussian per element, fitted to the environments in relaxed structures. It is narrow where those agree, such as in the
four O of a phosphate, and wide elsewhere. The *mismatch* has a lower bound and pulls on distant atoms, so minimising it
builds polyhedra from any start.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit

from ..potentials.base import Configuration
from .trial_batch import MIN_DIVISOR, Neighbours, TrialBatch


@dataclass(frozen=True)
class EnvironmentConfig:
    """The parameters of `EnvironmentModel`. A *spacing* is the cube root of the volume per atom.

    Attributes:
        cutoff_spacings: The distance of the last bin of the histograms.
        log_bin_width: The width of a bin in the logarithm of the distance.
        bin_count: The number of bins for each neighbour element.
        edge_bin_count: The outermost bins, in which no radius lies, so that counts fall smoothly to zero.
        smoothing_bins: The width of the step with which a neighbour enters a count.
        count_deviation: The standard deviation that is added to a count at a radius of one spacing.
        deviation_exponent: That deviation grows with this power of the radius.
        distance_deviation_bins: The standard deviation that is added to each distance.
    """

    cutoff_spacings: float = 2.0
    log_bin_width: float = 0.08
    bin_count: int = 22
    edge_bin_count: int = 2
    smoothing_bins: float = 0.5
    count_deviation: float = 0.3
    deviation_exponent: float = 2.0
    distance_deviation_bins: float = 0.5


ENVIRONMENTS = EnvironmentConfig()


class _Histograms(NamedTuple):
    """The distances of `Neighbours`, each divided linearly between two bins."""

    counts: np.ndarray  # (orbits, elements * bins)
    lower_bins: np.ndarray  # (orbits, neighbours) flat indices into `counts`
    slopes: np.ndarray  # (orbits, neighbours) times a neighbour's vector, the gradient of its position in bins


def _bin_distances(batch: TrialBatch, neighbours: Neighbours) -> _Histograms:
    """Return the histograms of `neighbours`. The last bin of each element is at the cutoff, and is left empty."""
    bin_count, width = ENVIRONMENTS.bin_count, ENVIRONMENTS.log_bin_width
    squares = np.einsum("oni,oni->on", neighbours.vectors, neighbours.vectors) + MIN_DIVISOR
    coordinates = (np.log(squares / batch.cutoff**2) / (2 * width) + (bin_count - 1)).clip(0, bin_count - 1)
    lower = np.minimum(coordinates.astype(np.intp), bin_count - 2)
    upper_weights = (coordinates - lower).ravel()
    lower += (neighbours.species + batch.species_count * np.arange(len(lower))[:, None]) * bin_count
    size = len(lower) * batch.species_count * bin_count
    upper_counts = np.bincount(lower.ravel(), upper_weights, size)
    counts = np.bincount(lower.ravel(), minlength=size) - upper_counts
    counts[1:] += upper_counts[:-1]
    counts[bin_count - 1 :: bin_count] = 0
    slopes = (coordinates < bin_count - 1) / (width * squares)
    return _Histograms(counts.reshape(len(lower), -1).astype(np.float32), lower, slopes)


def compute_cutoff(volume_per_atom: float) -> float:
    """Return the cutoff in Å for structures of about `volume_per_atom` Å³."""
    return ENVIRONMENTS.cutoff_spacings * float(np.cbrt(volume_per_atom))


def compute_descriptors(configurations: Sequence[Configuration], cutoff: float) -> np.ndarray:
    """Return the mean histogram around each element (structures, elements, elements * bins), for `cutoff` Å."""
    batch = TrialBatch(configurations, cutoff)
    counts = _bin_distances(batch, batch.find_neighbours()).counts
    is_element = np.eye(batch.species_count)[batch.orbit_species, :, None]
    means = batch.average_over_atoms(is_element * counts[:, None]) / batch.average_over_atoms(is_element)
    return means.astype(np.float16)


@dataclass(frozen=True, eq=False)
class EnvironmentModel:
    """The Gaussians of the elements, by ascending atomic number.

    Attributes:
        fractions: (elements,) the fraction of the atoms of each element.
        means: (elements, elements * bins) the mean histogram around each element.
        whitenings: (elements, elements * bins, k) map a deviation from `means` to k independent standard scores. An
            atom's mismatch is half the sum of their squares.
    """

    fractions: np.ndarray
    means: np.ndarray
    whitenings: np.ndarray

    @classmethod
    def from_structures(cls, references: Sequence[Configuration], weights: np.ndarray, cutoff: float) -> Self:
        """Fit the model for `cutoff` Å to the relaxed `references` of one composition, with their `weights`."""
        config, batch = ENVIRONMENTS, TrialBatch(references, cutoff)
        counts = _bin_distances(batch, batch.find_neighbours()).counts
        bins = np.arange(config.bin_count)
        radii = bins[: -config.edge_bin_count]
        steps = expit((radii - bins[:, None]) / config.smoothing_bins)
        steps -= steps[-1]
        to_counts = np.kron(np.eye(batch.species_count), steps)
        to_slopes = np.kron(np.eye(batch.species_count), steps * (1 - steps) / config.smoothing_bins)
        relative_radii = config.cutoff_spacings * np.exp((radii - bins[-1]) * config.log_bin_width)
        min_deviations = np.tile(
            config.count_deviation * relative_radii**config.deviation_exponent, batch.species_count
        )

        means, whitenings = [], []
        for index in range(batch.species_count):
            orbit_weights = (batch.orbit_species == index) * batch.orbit_fractions * weights[batch.orbit_structures]
            orbit_weights /= orbit_weights.sum()
            means.append(orbit_weights @ counts)
            deviations = (counts - means[-1]) @ to_counts
            variances = min_deviations**2 + (config.distance_deviation_bins * means[-1] @ to_slopes) ** 2
            covariance = (deviations.T * orbit_weights) @ deviations + np.diag(variances)
            whitenings.append(solve_triangular(np.linalg.cholesky(covariance), to_counts.T, lower=True).T)
        fractions = np.bincount(batch.species) / len(batch.species)
        return cls(*(np.array(values, dtype=np.float32) for values in (fractions, means, whitenings)))

    def compute_mismatches(self, batch: TrialBatch, neighbours: Neighbours) -> tuple[np.ndarray, np.ndarray]:
        """Return the mismatches and their gradients, as an `Objective`."""
        histograms = _bin_distances(batch, neighbours)
        deviations = histograms.counts - self.means[batch.orbit_species]
        gradients = np.empty_like(deviations)
        for index, whitening in enumerate(self.whitenings):
            rows = np.flatnonzero(batch.orbit_species == index)
            gradients[rows] = deviations[rows] @ whitening @ whitening.T
        slopes = np.diff(gradients.ravel()).take(histograms.lower_bins) * histograms.slopes
        return np.vecdot(deviations, gradients) / 2, slopes[..., None] * neighbours.vectors

    def whiten_descriptors(self, descriptors: np.ndarray) -> np.ndarray:
        """Map results of `compute_descriptors` to vectors (structures, k) with distances in standard deviations."""
        whitened = descriptors.astype(np.float32).swapaxes(0, 1) @ self.whitenings
        return np.hstack(list(whitened * np.sqrt(self.fractions)[:, None, None]))
