"""Detection of duplicate structures and of polytypes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ase.atoms import Atoms
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Structure

from .constants import get_enantiomorph_representative
from .lattice import reduce_lattice
from .matching import reduce_cell
from .neighbours import find_neighbours
from .symmetry.detection import SpglibCell, find_primitive_cell, find_spacegroup, is_possible_supercell, to_spglib_cell
from .symmetry.tolerances import REPORTED_SYMPREC


@dataclass(frozen=True)
class SimilarityConfig:
    """Thresholds of `StructureFingerprint`."""

    duplicate_enthalpy_ev_per_atom: float = 0.005  # the spread of separately relaxed copies of one structure
    degenerate_enthalpy_ev_per_atom: float = 0.002  # the same, for copies whose space groups differ
    volume_fraction: float = 0.04
    polytype_enthalpy_ev_per_atom: float = 0.04
    layer_distance_fraction: float = 0.04
    layer_neighbour_count: int = 8  # the distances to this many neighbours do not depend on the stacking
    layer_cutoff_margin_angstrom: float = 1.0  # added to twice the mean atomic spacing


SIMILARITY = SimilarityConfig()
# pymatgen's default tolerances merge distinct framework polymorphs.
DUPLICATE_MATCHER = StructureMatcher(ltol=0.1, stol=0.15, angle_tol=3)


def to_pymatgen(atoms: Atoms) -> Structure:
    """Return the cell, elements and coordinates of `atoms` as a pymatgen structure."""
    return Structure(atoms.cell.array, atoms.numbers.tolist(), atoms.get_scaled_positions())


def find_reduced_cell(atoms: Atoms) -> SpglibCell:
    """Return the reduced primitive cell at `REPORTED_SYMPREC`, which is consistent with the reported space group."""
    cell = to_spglib_cell(atoms)
    if is_possible_supercell(cell):
        cell = find_primitive_cell(cell, REPORTED_SYMPREC) or cell
    return reduce_cell(cell)


def to_reduced_pymatgen(atoms: Atoms) -> Structure:
    """Return `find_reduced_cell` of `atoms` as a pymatgen structure."""
    lattice, fractional, numbers = find_reduced_cell(atoms)
    return Structure(lattice, numbers.tolist(), fractional)


class StructureFingerprint:
    """`atoms` with its `enthalpy` in eV/atom. The expensive inputs of comparisons are computed lazily and cached."""

    def __init__(self, atoms: Atoms, enthalpy: float) -> None:
        self.atoms = atoms
        self.enthalpy = enthalpy
        self.volume_per_atom = atoms.cell.volume / len(atoms)
        self._match_cache: dict[StructureFingerprint, bool] = {}

    @cached_property
    def spacegroup(self) -> tuple[int, str]:
        """The number and symbol at `REPORTED_SYMPREC`."""
        return find_spacegroup(self.atoms)

    @property
    def _group_key(self) -> int:
        return get_enantiomorph_representative(self.spacegroup[0])

    @cached_property
    def _primitive(self) -> Structure:
        return to_reduced_pymatgen(self.atoms)

    @cached_property
    def _layer_distances(self) -> np.ndarray:
        """The triangle of the two shortest lattice vectors, then each element's mean neighbour distances, in Å."""
        cell, numbers = self.atoms.cell.array, self.atoms.numbers
        reduced = reduce_lattice(cell)
        first, second, _ = reduced[np.argsort(np.linalg.norm(reduced, axis=1), kind="stable")]
        diagonal = min(first + second, first - second, key=np.linalg.norm)
        cutoff = 2 * self.volume_per_atom ** (1 / 3) + SIMILARITY.layer_cutoff_margin_angstrom
        pairs = find_neighbours(cell, self.atoms.positions, cutoff)
        lengths_by_atom = np.split(pairs.lengths, np.searchsorted(pairs.centres, np.arange(1, len(numbers))))
        shells = np.array(
            [np.resize(np.sort(lengths), SIMILARITY.layer_neighbour_count) for lengths in lengths_by_atom]
        )
        mean_shells = [shells[numbers == number].mean(axis=0) for number in np.unique(numbers)]
        return np.concatenate([np.linalg.norm([first, second, diagonal], axis=1), *mean_shells])

    def is_polytype_of(self, other: StructureFingerprint) -> bool:
        """Return whether this and `other` are stackings of the same layer. Both cells must be primitive."""
        return abs(self.enthalpy - other.enthalpy) < SIMILARITY.polytype_enthalpy_ev_per_atom and np.allclose(
            self._layer_distances, other._layer_distances, rtol=SIMILARITY.layer_distance_fraction
        )

    def is_duplicate_of(self, other: StructureFingerprint) -> bool:
        """Return whether this and `other` are the same crystal or mirror images. The cheapest tests run first."""
        enthalpy_difference = abs(self.enthalpy - other.enthalpy)
        if enthalpy_difference > SIMILARITY.duplicate_enthalpy_ev_per_atom:
            return False
        if abs(self.volume_per_atom / other.volume_per_atom - 1) > SIMILARITY.volume_fraction:
            return False
        if len(self._primitive) != len(other._primitive):
            return False
        if enthalpy_difference > SIMILARITY.degenerate_enthalpy_ev_per_atom and self._group_key != other._group_key:
            return False
        if other not in self._match_cache:
            is_match = DUPLICATE_MATCHER.fit(self._primitive, other._primitive, skip_structure_reduction=True)
            self._match_cache[other] = is_match
        return self._match_cache[other]
