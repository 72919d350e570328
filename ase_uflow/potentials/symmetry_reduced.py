"""The base class of potentials that run on the symmetry-reduced graph."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .base import BatchCalculator, Configuration, Evaluation
from .symmetry_graph import SymmetryGraph


class GraphOutput(NamedTuple):
    """A network's output for one `SymmetryGraph`, in float64."""

    node_energies: np.ndarray  # (nodes,) eV for one atom of each orbit
    edge_gradients: np.ndarray  # (edges, 3) eV/Å; of `node_energies @ orbit_sizes`, with respect to `edges.vectors`
    node_magmoms: np.ndarray | None = None  # (nodes,) Bohr magnetons


class SymmetryReducedCalculator(BatchCalculator):
    """Builds the graphs and assembles energies, forces and stresses.

    A subclass sets `cutoff_angstrom` and implements `compute_energy_and_edge_gradients`.
    """

    cutoff_angstrom: float

    @abstractmethod
    def compute_energy_and_edge_gradients(self, graphs: Sequence[SymmetryGraph]) -> list[GraphOutput]:
        """Return the output for each of `graphs`, which is not empty."""

    def evaluate(self, batch: Sequence[Configuration]) -> list[Evaluation]:
        graphs = [SymmetryGraph.from_configuration(configuration, self.cutoff_angstrom) for configuration in batch]
        outputs = self.compute_energy_and_edge_gradients(graphs)
        evaluations = []
        for configuration, graph, output in zip(batch, graphs, outputs, strict=True):
            orbit_indices = graph.symmetry.orbits.orbit_indices
            forces, stress = graph.compute_forces_and_stress(output.edge_gradients, configuration.atoms.cell.volume)
            magmoms = None if output.node_magmoms is None else output.node_magmoms[orbit_indices]
            evaluations.append(Evaluation(float(output.node_energies[orbit_indices].sum()), forces, stress, magmoms))
        return evaluations
