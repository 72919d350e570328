"""The average crystal of a parent's structure, and the comparison of average crystals."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from ase.atoms import Atoms

from ..crystal.average import AverageCrystal
from ..crystal.composition import NominalComposition
from ..crystal.constants import get_enantiomorph_representative
from ..crystal.matching import MatchTolerances, iter_mismatches, reduce_cell
from ..crystal.symmetry.detection import find_primitive_cell, find_symmetry_dataset
from ..crystal.symmetry.tolerances import EXACT_SYMPREC, REPORTED_SYMPREC
from .parents import Parent


@dataclass(frozen=True)
class AveragingConfig:
    """The thresholds for raising the symmetry of a parent. Distances are those of `compute_element_distances`.

    Attributes:
        merge_symprec_angstrom: The tolerance at which the sites of two hosts count as equivalent.
        max_merge_distance: Hosts that are more alike share their sites, if that raises the symmetry.
        max_fractional_merge_distance: The same for two hosts whose written amounts are both fractional.
        tolerances: Average crystals of one space group that match within these are the same.
    """

    merge_symprec_angstrom: float = 0.3
    max_merge_distance: float = 0.5
    max_fractional_merge_distance: float = 0.8
    tolerances: MatchTolerances = MatchTolerances(
        length_fraction=0.12, angle_degrees=5, rms_displacement=0.15, max_displacement=0.3
    )


AVERAGING = AveragingConfig()


def apply_occupancies(parent: Parent, atoms: Atoms, nominal: NominalComposition) -> AverageCrystal:
    """Return the structure `atoms` of `parent` with each host replaced by the occupancy of its sites."""
    sites = [parent.occupancies[number] for number in atoms.numbers.tolist()]
    return AverageCrystal.from_sites(atoms.cell.array, atoms.get_scaled_positions(), sites, list(nominal.amounts))


def estimate_log_volume_change(parent: Parent, log_volumes: np.ndarray) -> float:
    """Return the change of log volume that the guests cause in `parent`, from the elements' `log_volumes` (119,)."""
    total = sum(
        parent.composition.counts[host] * occupancy * (log_volumes[number] - log_volumes[host])
        for host, site in parent.occupancies.items()
        for number, occupancy in site.items()
    )
    return float(total / parent.composition.atom_count)


def find_orbits(average: AverageCrystal) -> np.ndarray:
    """Return (sites,) the index of the first site of each site's orbit."""
    dataset = find_symmetry_dataset(average.spglib_cell, EXACT_SYMPREC)
    return np.arange(len(average)) if dataset is None else dataset.equivalent_atoms


def symmetrise_average(average: AverageCrystal, labels: np.ndarray, symprec: float) -> AverageCrystal:
    """Return the ideal primitive cell at `symprec` Å, with the mean occupancy on each orbit.

    Sites with equal `labels` (sites,) can be equivalent. The result has a reduced lattice.
    """
    dataset = find_symmetry_dataset((average.cell, average.fractional, labels), symprec)
    if dataset is not None:
        orbits = dataset.equivalent_atoms
        if primitive := find_primitive_cell((average.cell, average.fractional, orbits), symprec, idealise=True):
            is_equivalent = orbits[:, None] == orbits
            occupancies = is_equivalent @ average.occupancies / is_equivalent.sum(axis=1, keepdims=True)
            return replace(average, occupancies=occupancies).replace_sites(reduce_cell(primitive))
    return average.replace_sites(reduce_cell((average.cell, average.fractional, np.arange(len(average)))))


def _label_similar_hosts(parent: Parent, nominal: NominalComposition, distances: np.ndarray) -> dict[int, int]:
    """Map each host of `parent` to a label that it has in common with the hosts that may share its sites."""
    labels = {host: host for host in parent.occupancies}
    for pair in combinations(sorted(labels), 2):
        is_fractional = all(nominal.amounts[host].denominator > 1 for host in pair)
        if distances[pair] < (
            AVERAGING.max_fractional_merge_distance if is_fractional else AVERAGING.max_merge_distance
        ):
            first, second = (labels[host] for host in pair)
            labels = {host: first if label == second else label for host, label in labels.items()}
    return labels


def build_average_crystal(
    parent: Parent, atoms: Atoms, nominal: NominalComposition, distances: np.ndarray | None
) -> AverageCrystal:
    """Return the average crystal for the structure `atoms` of `parent`, without its interstitials.

    Where `atoms` is an ordering of similar hosts on one orbit of a more symmetric crystal, that crystal is returned.
    `distances` (119, 119) defines the similarity. With None, `atoms` keeps its exact symmetry.
    """
    average = apply_occupancies(parent, atoms, nominal)
    if distances is None:
        return symmetrise_average(average, atoms.numbers, EXACT_SYMPREC)
    label_by_host = _label_similar_hosts(parent, nominal, distances)
    labels = np.array([label_by_host[number] for number in atoms.numbers.tolist()])
    if (labels != atoms.numbers).any():
        symprec = AVERAGING.merge_symprec_angstrom
        dataset = find_symmetry_dataset((average.cell, average.fractional, labels), symprec)
        if dataset is not None and (atoms.numbers[dataset.equivalent_atoms] != atoms.numbers).any():
            return symmetrise_average(average, labels, symprec)
    return symmetrise_average(average, atoms.numbers, REPORTED_SYMPREC)


class AverageFingerprint:
    """The properties of a primitive `average` with a reduced lattice by which duplicates are recognised."""

    def __init__(self, average: AverageCrystal) -> None:
        self._crystal = average.cell, average.fractional, average.majority_numbers
        self._key = get_enantiomorph_representative(average.spacegroup[0]), sorted(self._crystal[2].tolist())

    def is_duplicate_of(self, other: AverageFingerprint) -> bool:
        """Return whether both have the same space group, sites and majority elements, up to scale."""
        mismatches = iter_mismatches(self._crystal, other._crystal, AVERAGING.tolerances)
        return self._key == other._key and next(mismatches, None) is not None
