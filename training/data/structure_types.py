"""Cluster structures into structure types.

A structure belongs to a type if it has the type's symmetry label, and its cell shape and coordinates are close to those
of the type's representative, which is its first member. A *role* is the set of sites that one element occupies.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ase_uflow._utils.permutations import enumerate_tied_permutations
from ase_uflow._utils.ragged import mark_run_starts
from ase_uflow.crystal.strain import compute_deviatoric_strain, compute_strain, compute_stretch
from ase_uflow.model.dataset import Dataset, DatasetSplit
from ase_uflow.model.proposer.vocabulary import Vocabulary
from ase_uflow.model.tables import SymmetryTables

TYPE_KEY_BYTES = 7  # fits a positive int64

type RoleSites = tuple[tuple[int, ...], ...]  # the sites of each role


@dataclass(frozen=True)
class StructureTypeConfig:
    """The limits within which a structure belongs to the type of a representative."""

    max_strain: float = 0.25  # between the two cells at equal volume
    max_normalised_rms: float = 0.27  # RMS displacement, divided by the cube root of the volume per atom
    max_role_orders: int = 24  # permutations of elements that have the same sites


STRUCTURE_TYPES = StructureTypeConfig()


class TypeAssignment(NamedTuple):
    """The structure type of each structure of a split."""

    types: np.ndarray  # (structures,) index in the vocabulary, or -1 for an unknown type
    codes: np.ndarray  # (orbits,) as in `Vocabulary.orbits`, or 0 for an unknown type

    @classmethod
    def create_unknown(cls, split: DatasetSplit) -> TypeAssignment:
        """Return the assignment in which every type is unknown."""
        return cls(np.full(len(split), -1), np.zeros_like(split.orbit_sites))


@dataclass
class _TypeRepresentatives:
    """The representatives of the types that share one symmetry label."""

    types: list[int] = field(default_factory=list)
    offsets: list[np.ndarray] = field(default_factory=list)  # each (orbits, 3), in role order
    shapes: list[np.ndarray] = field(default_factory=list)  # deviatoric strains


def _enumerate_role_orders(
    numbers: np.ndarray, sites: np.ndarray, tables: SymmetryTables
) -> tuple[RoleSites, np.ndarray]:
    """Return the sites of each role, and the orbit indices in role order (orders, orbits).

    There is one order for each permutation of the elements that have the same sites.
    """

    def get_role(orbits: np.ndarray) -> tuple[int, tuple[int, ...]]:
        return int(tables.multiplicity[sites[orbits]].sum()), tuple(sites[orbits].tolist())

    element_starts = np.flatnonzero(mark_run_starts(numbers))
    orbits_by_element = sorted(np.split(np.arange(len(sites)), element_starts[1:]), key=get_role)
    permutations = enumerate_tied_permutations(orbits_by_element, get_role, STRUCTURE_TYPES.max_role_orders)
    orders = np.array([np.concatenate(permutation) for permutation in permutations])
    return tuple(get_role(orbits)[1] for orbits in orbits_by_element), orders


class _TypeClassifier:
    """Greedy clustering: a structure joins the nearest representative within the limits, or becomes a new one."""

    def __init__(self, tables: SymmetryTables) -> None:
        self.tables = tables
        self.labels: list[RoleSites] = []  # of each type
        self.group_by_key: dict[int, int] = {}  # in type order
        self.representatives_by_label: dict[RoleSites, _TypeRepresentatives] = defaultdict(_TypeRepresentatives)

    def _create_key(self, numbers: np.ndarray, sites: np.ndarray) -> int:
        """Return an unused key that depends only on the representative's elements and sites, and on earlier keys."""
        key = np.array([numbers, sites], dtype="<i8").tobytes()
        while True:  # polymorphs can have the same elements and sites
            key = hashlib.sha256(key).digest()[:TYPE_KEY_BYTES]
            if int.from_bytes(key) not in self.group_by_key:
                return int.from_bytes(key)

    def classify_split(self, split: DatasetSplit, *, add_types: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each structure's type or -1 (structures,), and each orbit's index within that type (orbits,)."""
        orbits, tables, config = split.orbits, self.tables, STRUCTURE_TYPES
        shapes = compute_deviatoric_strain(compute_strain(np.linalg.solve(tables.basis[split.groups], split.cells)))
        unit_lengths = np.cbrt(np.linalg.det(tables.basis[split.groups]) / split.atom_counts)
        stretches = compute_stretch(shapes) / unit_lengths[:, None, None]
        types = np.full(len(split), -1)
        orbit_indices = np.zeros(len(orbits.sites), dtype=np.int64)
        for index, (start, size) in enumerate(zip(orbits.starts.tolist(), orbits.token_counts.tolist(), strict=True)):
            numbers, sites = orbits.numbers[start : start + size], orbits.sites[start : start + size]
            label, orders = _enumerate_role_orders(numbers, sites, tables)
            representatives = self.representatives_by_label[label]
            offsets = split.orbit_offsets[start + orders]
            order_index = 0
            if representatives.types:
                displacements = (np.array(representatives.offsets)[:, None] - offsets) @ stretches[index]
                atom_fractions = tables.multiplicity[sites[orders[0]]] / split.atom_counts[index]
                position_errors = (displacements**2).sum(axis=-1) @ atom_fractions / config.max_normalised_rms**2
                strains = np.array(representatives.shapes) - shapes[index]
                shape_errors = (strains**2).sum(axis=1, keepdims=True) / config.max_strain**2
                is_within_limits = np.maximum(position_errors, shape_errors) < 1
                distances = np.where(is_within_limits, position_errors + shape_errors, np.inf)
                if np.isfinite(distances.min()):
                    nearest, order_index = divmod(int(distances.argmin()), len(orders))
                    types[index] = representatives.types[nearest]
            if types[index] < 0 and add_types:
                types[index] = len(self.labels)
                representatives.types.append(len(self.labels))
                representatives.offsets.append(offsets[0])
                representatives.shapes.append(shapes[index])
                self.labels.append(label)
                self.group_by_key[self._create_key(numbers, sites)] = int(split.groups[index])
            orbit_indices[start + orders[order_index]] = np.arange(size)
        return types, orbit_indices

    def build_vocabulary(self) -> Vocabulary:
        orbits = [(role, site) for label in self.labels for role, sites in enumerate(label) for site in sites]
        roles, sites = np.array(orbits).T
        orbit_counts = np.array([sum(map(len, label)) for label in self.labels])
        keys, groups = np.array(list(self.group_by_key)), np.array(list(self.group_by_key.values()))
        return Vocabulary(keys, groups, orbit_counts, roles, sites)


def assign_structure_types(dataset: Dataset, existing: Vocabulary) -> tuple[Vocabulary, TypeAssignment, TypeAssignment]:
    """Return `existing` extended by the training split's types, and the training and validation assignments."""
    classifier = _TypeClassifier(dataset.tables)
    train = classifier.classify_split(dataset.train, add_types=True)
    val = classifier.classify_split(dataset.val, add_types=False)
    dataset_vocabulary = classifier.build_vocabulary()
    vocabulary = existing.merge(dataset_vocabulary)
    merged_indices = vocabulary.find_indices(dataset_vocabulary)

    def build_assignment(split: DatasetSplit, types: np.ndarray, orbit_indices: np.ndarray) -> TypeAssignment:
        types = np.where(types < 0, -1, merged_indices[types])
        orbit_types = types[split.orbits.batch_index]
        codes = np.where(orbit_types < 0, 0, 1 + vocabulary.orbits.starts[orbit_types] + orbit_indices)
        return TypeAssignment(types, codes)

    return vocabulary, build_assignment(dataset.train, *train), build_assignment(dataset.val, *val)
