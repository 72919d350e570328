"""CHGNet's bonds and angles on the symmetry-reduced graph.

CHGNet is invariant, so symmetry-equivalent edges and angles have equal features and each is computed once. An arc is a
class of equivalent directed edges, and a bond is a class of equivalent undirected edges. Either is short if it is
within the cutoff for angles.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..._utils.ragged import ragged_arange
from ..symmetry_graph import SymmetryGraph


class CHGNetGraph[Array](NamedTuple):
    """The input of `CHGNetModel`, as numpy arrays or as tensors."""

    numbers: Array  # (nodes,) atomic numbers
    orbit_sizes: Array  # (nodes,) as floats
    vectors: Array  # (edges, 3) Å
    arc_nodes: Array  # (arcs, 2) centre and neighbour
    arc_bonds: Array  # (arcs,)
    arc_multiplicities: Array  # (arcs,) number of edges of the arc around its centre, as floats
    bond_edges: Array  # (bonds,) one edge of each bond
    short_bonds: Array  # (short bonds,) indices of bonds
    short_arcs: Array  # (short arcs,) indices of arcs
    short_arc_bonds: Array  # (short arcs,) indices into `short_bonds`
    angle_nodes: Array  # (angles,) the vertex
    angle_bonds: Array  # (angles, 2) indices into `short_bonds`
    angle_edges: Array  # (angles, 2)


# For each field that holds indices, a field whose rows they refer to.
_INDEX_TARGETS = {
    "arc_nodes": "numbers",
    "arc_bonds": "bond_edges",
    "bond_edges": "vectors",
    "short_bonds": "bond_edges",
    "short_arcs": "arc_bonds",
    "short_arc_bonds": "short_bonds",
    "angle_nodes": "numbers",
    "angle_bonds": "short_bonds",
    "angle_edges": "vectors",
}


def _encode_edge_classes(graph: SymmetryGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return an integer (edges,) for each edge and one for its reverse, such that equivalent edges get the same.

    An edge is encoded by its two atoms and its lattice translation. The result is the minimum over all operations.
    """
    edges, symmetry = graph.edges, graph.symmetry
    atom_count = symmetry.images.shape[1]
    max_translation = (
        3 * np.abs(edges.images).max() * np.abs(symmetry.rotations).max() + 2 * np.abs(symmetry.shifts).max()
    )
    radix = 2 * int(max_translation) + 1
    digit_weights = np.array([radix**2, radix, 1])
    shifts = symmetry.shifts @ digit_weights
    translations = (
        (symmetry.rotations @ digit_weights) @ edges.images.T + shifts[:, edges.neighbours] - shifts[:, edges.centres]
    )
    starts, ends = symmetry.images[:, edges.centres], symmetry.images[:, edges.neighbours]
    return (
        ((starts * atom_count + ends) * radix**3 + translations).min(axis=0),
        ((ends * atom_count + starts) * radix**3 - translations).min(axis=0),
    )


def _enumerate_angles(
    first_edges: np.ndarray, short_edges: np.ndarray, centre_nodes: np.ndarray, node_count: int
) -> np.ndarray:
    """Return the pairs (angles, 2) of each of `first_edges` with every other of `short_edges` that has its centre."""
    coordination = np.bincount(centre_nodes[short_edges], minlength=node_count)
    vertices = centre_nodes[first_edges]
    pair_counts, offsets = coordination[vertices], (np.cumsum(coordination) - coordination)[vertices]
    second_edges = short_edges[np.repeat(offsets, pair_counts) + ragged_arange(pair_counts)]
    pairs = np.stack([np.repeat(first_edges, pair_counts), second_edges], axis=1)
    return pairs[pairs[:, 0] != pairs[:, 1]]


def build_chgnet_graph(graph: SymmetryGraph, angle_cutoff: float) -> CHGNetGraph[np.ndarray]:
    """Group the edges of `graph` into arcs and bonds, and list the angles between bonds below `angle_cutoff` (Å)."""
    codes, reverse_codes = _encode_edge_classes(graph)
    _, arc_edges, arc_multiplicities = np.unique(codes, return_index=True, return_counts=True)
    _, bond_edges, edge_bonds = np.unique(np.minimum(codes, reverse_codes), return_index=True, return_inverse=True)
    centre_nodes = graph.centre_nodes

    is_short_bond = graph.edges.lengths[bond_edges] < angle_cutoff
    is_short_edge, short_bond_indices = is_short_bond[edge_bonds], np.cumsum(is_short_bond) - 1
    short_arcs = np.flatnonzero(is_short_edge[arc_edges])
    short_arc_edges = arc_edges[short_arcs]
    # A bond sums over the angles at both of its ends. If the ends are equivalent, its only arc counts twice.
    reversible_edges = short_arc_edges[codes[short_arc_edges] == reverse_codes[short_arc_edges]]
    angle_edges = _enumerate_angles(
        np.concatenate([short_arc_edges, reversible_edges]),
        np.flatnonzero(is_short_edge),
        centre_nodes,
        len(graph.numbers),
    )
    return CHGNetGraph(
        numbers=graph.numbers,
        orbit_sizes=graph.orbit_sizes.astype(float),
        vectors=graph.edges.vectors,
        arc_nodes=np.stack([centre_nodes[arc_edges], graph.neighbour_nodes[arc_edges]], axis=1),
        arc_bonds=edge_bonds[arc_edges],
        arc_multiplicities=arc_multiplicities.astype(float),
        bond_edges=bond_edges,
        short_bonds=np.flatnonzero(is_short_bond),
        short_arcs=short_arcs,
        short_arc_bonds=short_bond_indices[edge_bonds[short_arc_edges]],
        angle_nodes=centre_nodes[angle_edges[:, 0]],
        angle_bonds=short_bond_indices[edge_bonds[angle_edges]],
        angle_edges=angle_edges,
    )


def concatenate_graphs(graphs: Sequence[CHGNetGraph[np.ndarray]]) -> CHGNetGraph[np.ndarray]:
    """Return the disjoint union of `graphs`, with their indices offset."""
    if len(graphs) == 1:
        return graphs[0]
    fields = dict(zip(CHGNetGraph._fields, zip(*graphs, strict=True), strict=True))
    for name, target in _INDEX_TARGETS.items():
        offsets = accumulate(map(len, fields[target][:-1]), initial=0)
        fields[name] = tuple(indices + offset for indices, offset in zip(fields[name], offsets, strict=True))
    return CHGNetGraph(**{name: np.concatenate(arrays) for name, arrays in fields.items()})
