"""The reduced graph and its base class, tested with a minimal equivariant network."""

import numpy as np
import pytest
import torch
from ase.build import bulk
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress

from ase_uflow import relax
from ase_uflow.calculators import by_name
from ase_uflow.potentials.registry import PBE_DAMPING, POTENTIALS, RegistryEntry
from ase_uflow.potentials.symmetry_graph import SymmetryGraph
from ase_uflow.potentials.symmetry_reduced import GraphOutput, SymmetryReducedCalculator
from tests.helpers import build_quartz, build_random_crystal, build_rutile
from tests.potentials.helpers import build_configuration


class DipoleCalculator(SymmetryReducedCalculator):
    """Computes a polar vector at each node, and an energy from the vectors at both ends of each edge."""

    cutoff_angstrom = 6.0

    def compute_energy_and_edge_gradients(self, graphs):
        return [self._evaluate_graph(graph) for graph in graphs]

    def _evaluate_graph(self, graph):
        vectors = torch.tensor(graph.edges.vectors, requires_grad=True)
        centres, node_count = torch.tensor(graph.centre_nodes), len(graph.numbers)
        weights = (1 - vectors.norm(dim=1) / self.cutoff_angstrom) ** 3
        weights = weights * torch.tensor(graph.numbers[graph.neighbour_nodes] / 10)
        dipoles = vectors.new_zeros(node_count, 3).index_add(0, centres, weights[:, None] * vectors)
        rotations = torch.tensor(graph.rotations[graph.neighbour_operations])
        neighbour_dipoles = (dipoles[graph.neighbour_nodes][:, None] @ rotations)[:, 0]
        edge_energies = weights * (neighbour_dipoles * (dipoles[centres] + vectors)).sum(dim=1)
        energies = vectors.new_zeros(node_count).index_add(0, centres, edge_energies)
        (gradients,) = torch.autograd.grad(energies @ torch.tensor(graph.orbit_sizes, dtype=torch.float64), vectors)
        return GraphOutput(energies.detach().numpy(), gradients.numpy())


@pytest.fixture
def calculator(monkeypatch):
    monkeypatch.setitem(POTENTIALS, "dipole", RegistryEntry(f"{__name__}:DipoleCalculator"))
    return by_name("dipole", device="cpu")


@pytest.fixture(scope="module")
def configurations():
    rng = np.random.default_rng(0)
    structures = [build_quartz(), build_rutile(), bulk("ZnO", "wurtzite", a=3.25, c=5.2, u=0.36).repeat((2, 1, 1))]
    structures += [build_random_crystal(group, rng) for group in (14, 82, 144, 161)]
    return [build_configuration(atoms) for atoms in structures]


def test_neighbour_operations_map_representatives_onto_neighbours(configurations):
    for configuration in configurations:
        graph = SymmetryGraph.from_configuration(configuration, 6.0)
        representatives = graph.symmetry.orbits.representatives[graph.neighbour_nodes]
        images = graph.symmetry.images[graph.neighbour_operations, representatives]
        np.testing.assert_array_equal(images, graph.edges.neighbours)


def test_evaluate_gives_same_result_on_reduced_and_full_graphs(calculator, configurations):
    reduced_evaluations = calculator.evaluate(configurations)
    full_evaluations = calculator.evaluate_structures(configuration.atoms for configuration in configurations)
    for reduced, full in zip(reduced_evaluations, full_evaluations, strict=True):
        assert np.abs(full.forces).max() > 1e-3
        assert reduced.energy == pytest.approx(full.energy, abs=1e-9)
        np.testing.assert_allclose(reduced.forces, full.forces, atol=1e-9)
        np.testing.assert_allclose(reduced.stress, full.stress, atol=1e-9)


def test_evaluate_matches_numerical_gradients(calculator):
    configuration = build_configuration(build_rutile())
    (evaluation,) = calculator.evaluate([configuration])
    atoms = configuration.atoms
    atoms.calc = calculator
    np.testing.assert_allclose(evaluation.forces, calculate_numerical_forces(atoms, 1e-5), atol=1e-6)
    np.testing.assert_allclose(evaluation.stress, calculate_numerical_stress(atoms, 1e-5, voigt=False), atol=1e-6)


def test_relax_accepts_new_registry_entry_with_dispersion(monkeypatch):
    entry = RegistryEntry(f"{__name__}:DipoleCalculator", dispersion=PBE_DAMPING)
    monkeypatch.setitem(POTENTIALS, "dipole-d3", entry)
    (result,) = relax(bulk("Cu"), calculator="dipole-d3", max_steps=1, workers=1, device="cpu")
    assert result.info["potential"] == "dipole-d3"
    assert result.get_potential_energy() < -0.1  # the dipoles vanish by symmetry, so this is the D3 energy
