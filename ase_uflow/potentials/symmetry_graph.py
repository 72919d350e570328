"""The symmetry-reduced neighbour graph: one node per orbit of atoms, and the edges around one atom of each orbit.

Equivalent atoms have equal invariant features, and equivariant features that differ by a rotation. Computing them once
per orbit divides the work by up to the order of the space group. With the identity alone, this is the full graph.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..crystal.neighbours import NeighbourList, find_neighbours
from ..crystal.symmetry.operations import SymmetryOperations
from ..errors import FailureKind, StructureError
from .base import Configuration


def find_atom_operations(symmetry: SymmetryOperations) -> np.ndarray:
    """Return for each atom (atoms,) the index of the first operation that maps its orbit's representative onto it."""
    representatives, orbit_indices, _ = symmetry.orbits
    return (symmetry.images[:, representatives[orbit_indices]] == np.arange(len(orbit_indices))).argmax(axis=0)


@dataclass(frozen=True, eq=False)
class SymmetryGraph:
    """The graph of one structure. Node k is orbit k of `symmetry`, at the position of that orbit's representative.

    Attributes:
        numbers: (nodes,) atomic numbers.
        edges: Every edge within the cutoff of a representative, sorted by centre. Its indices refer to the atoms of
            the cell; `centre_nodes` and `neighbour_nodes` refer to nodes.
        symmetry: The structure's symmetry operations.
        cell: (3, 3) lattice vectors as rows, in Å.
    """

    numbers: np.ndarray
    edges: NeighbourList
    symmetry: SymmetryOperations
    cell: np.ndarray

    @classmethod
    def from_configuration(cls, configuration: Configuration, cutoff: float) -> Self:
        """Build the graph for `cutoff` (Å). Raise `StructureError` if an atom has no neighbour within it."""
        atoms, symmetry = configuration.atoms, configuration.symmetry
        representatives = symmetry.orbits.representatives
        edges = find_neighbours(atoms.cell.array, atoms.positions, cutoff, representatives)
        if np.count_nonzero(np.bincount(edges.centres)) < len(representatives):
            raise StructureError(FailureKind.EXPLODED, f"an atom has no neighbour within {cutoff:g} Å")
        return cls(atoms.numbers[representatives], edges, symmetry, atoms.cell.array)

    @property
    def orbit_sizes(self) -> np.ndarray:
        """(nodes,) the number of atoms that each node represents."""
        return self.symmetry.orbits.sizes

    @property
    def centre_nodes(self) -> np.ndarray:
        """(edges,) the node at which each edge starts."""
        return self.symmetry.orbits.orbit_indices[self.edges.centres]

    @property
    def neighbour_nodes(self) -> np.ndarray:
        """(edges,) the node whose orbit contains each edge's neighbour."""
        return self.symmetry.orbits.orbit_indices[self.edges.neighbours]

    @cached_property
    def neighbour_operations(self) -> np.ndarray:
        """(edges,) the index of an operation that maps the representative of `neighbour_nodes` onto the neighbour."""
        return find_atom_operations(self.symmetry)[self.edges.neighbours]

    @cached_property
    def rotations(self) -> np.ndarray:
        """(operations, 3, 3) Cartesian rotations, proper or improper, that act on row vectors.

        If `features` (nodes, 3) is a polar vector at each node, its value at the neighbour of edge k is
        `features[neighbour_nodes[k]] @ rotations[neighbour_operations[k]]`.
        """
        return self.symmetry.compute_cartesian_rotations(self.cell)

    def compute_forces_and_stress(self, edge_gradients: np.ndarray, volume: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the forces (atoms, 3) in eV/Å and the stress (3, 3) in eV/Å³ of a cell of `volume` Å³.

        `edge_gradients` (edges, 3) is the gradient of the cell's energy with respect to `edges.vectors`. It is exact
        only for displacements that preserve the symmetry, so the result is averaged over the operations.
        """
        centres, neighbours, atom_count = self.edges.centres, self.edges.neighbours, self.symmetry.images.shape[1]
        forces = np.transpose(
            [
                np.bincount(centres, axis, atom_count) - np.bincount(neighbours, axis, atom_count)
                for axis in edge_gradients.T
            ]
        )
        virial = self.edges.vectors.T @ edge_gradients
        return self.symmetry.symmetrise_forces_and_stress(self.cell, forces, (virial + virial.T) / 2 / volume)
