"""CHGNet as a built-in potential."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch
from ase.units import GPa

from ..._utils.devices import to_tensor, use_deterministic_algorithms
from ..._utils.jit.compiler import is_compilation_permitted
from ..._utils.jit.operations import get_native_panel_width
from ...crystal.symmetry.detection import to_spglib_cell
from ...crystal.validation import MIN_DISTANCE_RATIO_TARGET, find_geometry_failure
from ...errors import Failure, FailureKind
from ..base import Configuration, Evaluation
from ..registry import CHGNET_R2SCAN_ELEMENTS
from ..symmetry_graph import SymmetryGraph
from ..symmetry_reduced import GraphOutput, SymmetryReducedCalculator
from .fused_model import FusedCHGNetModel
from .graph import CHGNetGraph, build_chgnet_graph, concatenate_graphs
from .model import load_model

CROSS_CHECK_VERSIONS = {"0.3.0": "r2scan", "r2scan": "0.3.0"}
MAX_CROSS_CHECK_FORCE_EV_PER_ANGSTROM = 6.0  # at real short bonds, the two versions differ by at most 2
MAX_CROSS_CHECK_ENERGY_EV_PER_ATOM = 2.0  # without `element_energies`, they differ by at most 1
MAX_CROSS_CHECK_PRESSURE_GPA = 10.0  # beyond this, both versions extrapolate and their energies are not compared


@cache
def _load_fused_model(version: str) -> FusedCHGNetModel:
    return FusedCHGNetModel(load_model(version, torch.device("cpu")), get_native_panel_width())


def _split_rows(values: np.ndarray, row_counts: list[int]) -> list[np.ndarray]:
    """Split `values` into float64 arrays of `row_counts` rows."""
    return [values[start:stop].astype(float) for start, stop in pairwise(accumulate(row_counts, initial=0))]


class CHGNetCalculator(SymmetryReducedCalculator):
    """CHGNet with the pretrained weights `version`, "0.3.0" or "r2scan"."""

    implemented_properties = [*SymmetryReducedCalculator.implemented_properties, "magmoms"]  # noqa: RUF012

    def __init__(self, registry_name: str, device: torch.device, *, version: str) -> None:
        super().__init__(registry_name, device, version=version)
        self.version = version
        self.model = load_model(version, device)
        self.cutoff_angstrom = self.model.cutoff_angstrom
        self.is_fused = device.type == "cpu" and is_compilation_permitted()

    def _run_model(self, graph: CHGNetGraph[np.ndarray]) -> Sequence[np.ndarray]:
        if self.is_fused:
            return _load_fused_model(self.version)(graph)
        with use_deterministic_algorithms(self.device):
            outputs = self.model(CHGNetGraph(*(to_tensor(array, self.device) for array in graph)))
        return [output.cpu().numpy() for output in outputs]

    def compute_energy_and_edge_gradients(self, graphs: Sequence[SymmetryGraph]) -> list[GraphOutput]:
        arrays = concatenate_graphs([build_chgnet_graph(graph, self.model.angle_cutoff_angstrom) for graph in graphs])
        energies, magmoms, gradients = self._run_model(arrays)
        node_counts = [len(graph.numbers) for graph in graphs]
        edge_counts = [len(graph.edges.vectors) for graph in graphs]
        return [
            GraphOutput(node_energies + self.model.element_energies[graph.numbers - 1], edge_gradients, node_magmoms)
            for graph, node_energies, edge_gradients, node_magmoms in zip(
                graphs,
                _split_rows(energies, node_counts),
                _split_rows(gradients, edge_counts),
                _split_rows(magmoms, node_counts),
                strict=True,
            )
        ]

    @cached_property
    def _cross_check_calculator(self) -> CHGNetCalculator:
        return CHGNetCalculator(self.registry_name, self.device, version=CROSS_CHECK_VERSIONS[self.version])

    def _compute_interaction_energy(self, numbers: np.ndarray, evaluation: Evaluation) -> float:
        """Return the energy in eV/atom without the elements' reference energies, which differ between the versions."""
        return evaluation.energy / len(numbers) - self.model.element_energies[numbers - 1].mean()

    def _is_contradicted(self, minimum: Configuration) -> bool:
        """Return whether the other version gives `minimum` large forces or a much higher energy."""
        other, numbers = self._cross_check_calculator, minimum.atoms.numbers
        (other_evaluation,) = other.evaluate([minimum])
        if np.linalg.norm(other_evaluation.forces, axis=1).max() > MAX_CROSS_CHECK_FORCE_EV_PER_ANGSTROM:
            return True
        (evaluation,) = self.evaluate([minimum])
        min_energy = other._compute_interaction_energy(numbers, other_evaluation) - MAX_CROSS_CHECK_ENERGY_EV_PER_ATOM
        is_compressed = -evaluation.stress.trace() / 3 > MAX_CROSS_CHECK_PRESSURE_GPA * GPa
        return not is_compressed and self._compute_interaction_energy(numbers, evaluation) < min_energy

    def detect_spurious_minimum(self, minimum: Configuration) -> Failure | None:
        """Return a failure if `minimum` has a short contact, and the other version's weights disagree about it.

        Each version has unphysical minima at short range, many eV deep, where the other is still repulsive. The
        check is skipped if the r2SCAN weights lack an element.
        """
        if not CHGNET_R2SCAN_ELEMENTS.issuperset(minimum.atoms.numbers):
            return None
        contact = find_geometry_failure(*to_spglib_cell(minimum.atoms), MIN_DISTANCE_RATIO_TARGET)
        if contact is not None and self._is_contradicted(minimum):
            return Failure(FailureKind.COLLAPSED, f"into a spurious minimum of the potential, with {contact.detail}")
        return None
