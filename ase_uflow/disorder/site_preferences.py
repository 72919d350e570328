"""The distribution of guests and vacancies over the orbits of their host, from the energies of ordered models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from ase.atoms import Atoms

from ..crystal.average import OCCUPANCY_EPSILON, AverageCrystal
from .averaging import find_orbits

# Returns the energy in eV of each structure as it is, or NaN where the evaluation fails.
type EnergyFunction = Callable[[Sequence[Atoms]], np.ndarray]


@dataclass(frozen=True)
class SitePreferenceConfig:
    """The parameters of `distribute_occupancies`.

    Attributes:
        temperature_ev: Higher than that of a synthesis, because unrelaxed models overestimate the differences.
        max_exponent: Bounds the logarithm of a preference, so that the scaling converges.
        min_relative_occupancy: A guest is removed from an orbit that has less than this fraction of its mean.
        min_guest_occupancy: A rarer guest is distributed evenly, without an evaluation.
        scaling_iterations: The iterations of the Sinkhorn scaling.
    """

    temperature_ev: float = 0.2
    max_exponent: float = 6.0
    min_relative_occupancy: float = 0.25
    min_guest_occupancy: float = 0.002
    scaling_iterations: int = 300


SITE_PREFERENCES = SitePreferenceConfig()


def _scale_table(weights: np.ndarray, orbit_sizes: np.ndarray, totals: np.ndarray) -> np.ndarray | None:
    """Scale the rows and columns of `weights` (orbits, species) to occupancies that give the species' `totals`.

    Return None if the zeros of `weights` make that impossible.
    """
    for _ in range(SITE_PREFERENCES.scaling_iterations):
        weights = weights * totals / (orbit_sizes @ weights)
        weights /= weights.sum(axis=1, keepdims=True)
        if np.abs(orbit_sizes @ weights - totals).max() < OCCUPANCY_EPSILON / 10:
            return weights
    return None


def _compute_site_energies(
    host_crystal: Atoms, orbits: Sequence[np.ndarray], number: int | None, compute_energies: EnergyFunction
) -> np.ndarray:
    """Return the energy (orbits,) per atom, up to a constant, of putting the element `number` on each of `orbits`.

    A guest fills the orbit, which preserves the symmetry and so is cheap. A vacancy, None, replaces one atom.
    """
    models = [host_crystal.copy() for _ in orbits]
    if number is None:
        for model, orbit in zip(models, orbits, strict=True):
            del model[orbit[0]]
        return compute_energies(models)
    for model, orbit in zip(models, orbits, strict=True):
        model.numbers[orbit] = number
    reference, *energies = compute_energies([host_crystal, *models])
    return (np.array(energies) - reference) / [len(orbit) for orbit in orbits]


def distribute_occupancies(average: AverageCrystal, compute_energies: EnergyFunction) -> AverageCrystal:
    """Return `average` with the contents of orbits of equal occupancy redistributed by their Boltzmann factors."""
    config, host_crystal, orbit_ids = SITE_PREFERENCES, average.build_majority_atoms(), find_orbits(average)
    table = np.column_stack([average.occupancies, 1 - average.occupancies.sum(axis=1)])  # the last column is vacant
    numbers: list[int | None] = [*average.elements.tolist(), None]
    for site in np.unique(average.species_ids[average.partial_mask]):
        orbits = [np.flatnonzero(orbit_ids == first) for first in np.unique(orbit_ids[average.species_ids == site])]
        if len(orbits) == 1:
            continue
        columns = np.flatnonzero(table[site] > OCCUPANCY_EPSILON)
        means, sizes = table[site, columns], np.array([len(orbit) for orbit in orbits])
        exponents = np.zeros((len(orbits), len(columns)))
        for index, column in enumerate(columns):
            if numbers[column] != host_crystal.numbers[site] and means[index] >= config.min_guest_occupancy:
                energies = _compute_site_energies(host_crystal, orbits, numbers[column], compute_energies)
                exponents[:, index] = np.nan_to_num((energies - energies.min()) / config.temperature_ev)
        totals = means / means.sum() * sizes.sum()
        scaled = _scale_table(np.exp(-exponents.clip(max=config.max_exponent)), sizes, totals)
        if scaled is None:
            continue
        is_retained = (scaled >= config.min_relative_occupancy * means) | (means == means.max())
        is_retained[:, host_crystal.numbers[site] == np.array(numbers)[columns]] = True  # no orbit becomes empty
        sparse = _scale_table(scaled * is_retained, sizes, totals)
        for orbit, row in zip(orbits, scaled if sparse is None else sparse, strict=True):
            table[np.ix_(orbit, columns)] = row
    return replace(average, occupancies=table[:, :-1])
