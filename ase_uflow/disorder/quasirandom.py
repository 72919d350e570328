"""Special quasirandom structures: arrangements whose pair correlations are those of a random solid solution.

The objective is the weighted sum of the squared covariances of the sites' species in each neighbour shell (Zunger et
al., Phys. Rev. Lett. 65, 353, 1990). It is minimised by exchanging the species of two sites of equal occupancy.
"""

from dataclasses import dataclass

import numpy as np
from ase.data import atomic_numbers, covalent_radii

from ..crystal.neighbours import find_pair_lengths

CATENATING_NUMBERS = [atomic_numbers[symbol] for symbol in ("H", "B", "C", "N")]


@dataclass(frozen=True)
class QuasirandomConfig:
    """The parameters of `arrange_species`.

    Attributes:
        cutoff_spacings: The longest pair, in mean spacings of the disordered sites.
        shell_width: The range of the logarithm of the distance that forms one shell.
        weight_exponent: A shell's weight decreases with this power of its distance.
        proposal_count: The exchanges that are compared in each iteration. The best is made, even if it is worse.
        min_iterations: The number of iterations, to which `iterations_per_site` is added for each site.
        iterations_per_site: See `min_iterations`.
        min_distance_ratio: Sites closer than this fraction of the covalent radii are never both occupied.
        min_like_distance_angstrom: The same for two sites of one element, which are then a split site.
        min_catenated_distance_angstrom: The same for the elements that form short bonds to themselves.
        conflict_weight: The cost of two such sites that are both occupied.
    """

    cutoff_spacings: float = 2.05
    shell_width: float = 0.06
    weight_exponent: float = 3.0
    proposal_count: int = 48
    min_iterations: int = 60
    iterations_per_site: int = 2
    min_distance_ratio: float = 0.7
    min_like_distance_angstrom: float = 1.9
    min_catenated_distance_angstrom: float = 1.05
    conflict_weight: float = 1000.0


QUASIRANDOM = QuasirandomConfig()


class _PairSums:
    """For each shell, the sum of the outer products of `values` (sites, k) over its directed pairs of sites."""

    def __init__(self, centres: np.ndarray, neighbours: np.ndarray, shells: np.ndarray, values: np.ndarray) -> None:
        self.values, self._shell_count = values.copy(), int(shells.max(initial=0)) + 1
        order = np.argsort(centres, kind="stable")
        centres, neighbours, shells = centres[order], neighbours[order], shells[order]
        columns = np.arange(len(centres)) - np.searchsorted(centres, centres)
        self._neighbours = np.full((len(values), columns.max(initial=0) + 1), -1)  # -1 pads the rows
        self._shells = np.zeros_like(self._neighbours)
        self._neighbours[centres, columns], self._shells[centres, columns] = neighbours, shells
        self.fields = np.zeros((len(values), self._shell_count, values.shape[1]))  # sums over each site's neighbours
        np.add.at(self.fields, (centres, shells), values[neighbours])
        self.sums = np.einsum("ia,isb->sab", values, self.fields)
        self._image_counts = self._count_pairs(np.arange(len(values)), np.arange(len(values)))

    def _count_pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return (n, shells) how often each of the sites `second` is a neighbour of the matching one of `first`."""
        rows, columns = np.nonzero(self._neighbours[first] == second[:, None])
        indices = rows * self._shell_count + self._shells[first[rows], columns]
        return np.bincount(indices, minlength=len(first) * self._shell_count).reshape(len(first), -1)

    def compute_exchanged_sums(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return `sums` (n, shells, k, k) after each of the n exchanges of a site of `first` with one of `second`."""
        changes = (self.values[second] - self.values[first])[:, None]
        pair_counts = self._image_counts[first] + self._image_counts[second] - 2 * self._count_pairs(first, second)
        fields = self.fields[first] - self.fields[second] + pair_counts[..., None] * changes / 2
        halves = changes[..., None] * fields[:, :, None]
        return self.sums + halves + halves.mT

    def exchange_sites(self, first: int, second: int, sums: np.ndarray) -> None:
        """Exchange the values of two sites. `sums` is the result of `compute_exchanged_sums` for them."""
        for site, change in zip(
            (first, second), self.values[[second, first]] - self.values[[first, second]], strict=True
        ):
            is_pair = self._neighbours[site] >= 0
            np.add.at(self.fields, (self._neighbours[site, is_pair], self._shells[site, is_pair]), change)
            self.values[site] += change
        self.sums = sums


def _find_conflicts(first: np.ndarray, second: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return whether atoms with the atomic numbers `first` and `second` would overlap at `lengths` Å."""
    config = QUASIRANDOM
    min_lengths = config.min_distance_ratio * (covalent_radii[first] + covalent_radii[second])
    like_lengths = np.where(
        np.isin(first, CATENATING_NUMBERS), config.min_catenated_distance_angstrom, config.min_like_distance_angstrom
    )
    return lengths < np.maximum(min_lengths, (first == second) * like_lengths)


def arrange_species(
    cell: np.ndarray,
    fractional: np.ndarray,
    majority_numbers: np.ndarray,
    class_indices: np.ndarray,
    counts: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return (sites,) the column of `counts` that occupies each site.

    Args:
        cell: (3, 3) lattice vectors in Å.
        fractional: (sites, 3) coordinates.
        majority_numbers: (sites,) the elements whose radii decide which partly empty sites exclude each other.
        class_indices: (sites,) the row of `counts` for each site.
        counts: (classes, species) the number of each species in each class. The last species is the vacancy.
        rng: The source of the initial arrangement and of the exchanges.
    """
    config, species = QUASIRANDOM, np.empty(len(fractional), dtype=int)
    for index, class_counts in enumerate(counts):
        species[class_indices == index] = rng.permutation(np.repeat(np.arange(len(class_counts)), class_counts))
    sites = np.flatnonzero(((counts > 0).sum(axis=1) > 1)[class_indices])
    if not len(sites):
        return species
    classes, numbers, current = class_indices[sites], majority_numbers[sites], species[sites]
    spacing = np.cbrt(abs(np.linalg.det(cell)) / len(sites))
    centres, neighbours, lengths = find_pair_lengths(
        cell, fractional[sites] % 1 @ cell, config.cutoff_spacings * spacing
    )
    is_conflict = _find_conflicts(numbers[centres], numbers[neighbours], lengths)
    is_conflict &= (counts[classes[centres], -1] > 0) | (counts[classes[neighbours], -1] > 0)
    is_occupied = (current < counts.shape[1] - 1)[:, None].astype(float)
    conflicts = _PairSums(centres[is_conflict], neighbours[is_conflict], np.zeros(is_conflict.sum(), int), is_occupied)

    centres, neighbours, lengths = centres[~is_conflict], neighbours[~is_conflict], lengths[~is_conflict].round(4)
    shell_keys = np.column_stack(
        [np.sort([classes[centres], classes[neighbours]], axis=0).T, np.log(lengths) // config.shell_width]
    )
    _, representatives, shells, sizes = np.unique(
        shell_keys, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    weights = (spacing / lengths[representatives]) ** config.weight_exponent / sizes / len(sites)
    deviations = np.eye(counts.shape[1])[current] - (counts / counts.sum(axis=1, keepdims=True))[classes]
    correlations = _PairSums(centres, neighbours, shells, deviations[:, deviations.any(axis=0)])

    best_cost = np.inf
    for _ in range(config.min_iterations + config.iterations_per_site * len(sites)):
        overlapping = np.flatnonzero(conflicts.values[:, 0] * conflicts.fields[:, 0, 0])
        first = rng.choice(overlapping if len(overlapping) else len(sites), config.proposal_count)
        is_partner = (classes[first, None] == classes) & (current[first, None] != current)
        second = (is_partner * rng.random(is_partner.shape)).argmax(axis=1)
        sums, conflict_sums = (pairs.compute_exchanged_sums(first, second) for pairs in (correlations, conflicts))
        costs = ((sums**2).sum(axis=(2, 3)) * weights).sum(axis=1) + config.conflict_weight * conflict_sums.ravel()
        index = costs.argmin()
        correlations.exchange_sites(first[index], second[index], sums[index])
        conflicts.exchange_sites(first[index], second[index], conflict_sums[index])
        current[[first[index], second[index]]] = current[[second[index], first[index]]]
        if costs[index] < best_cost:
            best_cost, species[sites] = costs[index], current
    return species
