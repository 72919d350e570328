"""CHGNet on a CPU, with compiled kernels for the arcs and angles, and numpy for the atoms and bonds.

The initial features of bonds and angles depend on one number each, so they and their projections are spline tables.
Only the updates that the layers add to those features are multiplied by matrices.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import expit

from ..._utils.jit.compiler import Arguments, allocate_aligned, copy_aligned
from ..splines import INTERVAL_COUNT, SAMPLE_FRACTIONS, compute_envelope, fit_spline
from .basis import COSINE_SCALE
from .fused_mlp import FusedMLP, Workspace
from .gated_mlp import FEATURE_WIDTH, LAYER_NORM_EPSILON
from .graph import CHGNetGraph
from .kernels import ANGLE_SIGNATURE, ARC_SIGNATURE, BOND_SIGNATURE, TILE_ROW_COUNT, Target, compile_bond_kernel
from .model import READOUT_LAYERS, CHGNetModel


def _tabulate_radial_basis(frequencies: np.ndarray, cutoff: float, exponent: int) -> np.ndarray:
    """Return the table of `expand_lengths` from 0 to `cutoff` (Å)."""
    bessel = math.sqrt(2 / cutoff**3) * frequencies * np.sinc(frequencies * SAMPLE_FRACTIONS / math.pi)
    return fit_spline(bessel * compute_envelope(SAMPLE_FRACTIONS, exponent))


def _tabulate_angular_basis(frequencies: np.ndarray) -> np.ndarray:
    """Return the table of `expand_angles` from 0 to π."""
    phases = frequencies * SAMPLE_FRACTIONS * math.pi
    constant_term = np.full((len(phases), 1), 0.5**0.5)
    return fit_spline(np.hstack([constant_term, np.sin(phases), np.cos(phases)]) * math.pi**-0.5)


def _allocate_zeros(row_count: int) -> np.ndarray:
    features = allocate_aligned(row_count, FEATURE_WIDTH)
    features.fill(0)
    return features


class FusedCHGNetModel:
    """Computes the same as `model`, which must be on the CPU, with the `panel_width` of `FusedMLP`."""

    def __init__(self, model: CHGNetModel, panel_width: int) -> None:
        self.weights = weights = {name: tensor.numpy() for name, tensor in model.weights.items()}
        self.cutoff_angstrom, self.angle_cutoff_angstrom = model.cutoff_angstrom, model.angle_cutoff_angstrom
        radial, short_radial = (
            _tabulate_radial_basis(
                weights[f"bond_basis_expansion.rbf_expansion_{name}.frequencies"], cutoff, model.envelope_exponent
            )
            for name, cutoff in [("ag", self.cutoff_angstrom), ("bg", self.angle_cutoff_angstrom)]
        )
        angular = _tabulate_angular_basis(weights["angle_basis_expansion.fourier_expansion.frequencies"])
        arc_weights, angles = (
            self.apply_linear("bond_weights_ag", radial),
            self.apply_linear("angle_embedding", angular),
        )
        self.bond_table = copy_aligned(self.apply_linear("bond_embedding", radial))
        self.bond_weight_table = copy_aligned(self.apply_linear("bond_weights_bg", short_radial))
        self.bond_kernel = compile_bond_kernel()
        self.atom_layers = [
            FusedMLP(mlp, Target.ATOMS, np.hstack([radial @ mlp.row_weight.numpy(), arc_weights]), panel_width)
            for mlp in model.atom_layers
        ]
        self.bond_layers, self.angle_layers = (
            [FusedMLP(mlp, target, angles @ mlp.row_weight.numpy(), panel_width) for mlp in layers]
            for target, layers in [(Target.BONDS, model.bond_layers), (Target.ANGLES, model.angle_layers)]
        )

    def apply_linear(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return the output of the linear layer `name` for `values`."""
        product, bias = values @ self.weights[f"{name}.weight"].T, self.weights.get(f"{name}.bias")
        return product if bias is None else product + bias

    def backpropagate(self, name: str, gradient: np.ndarray) -> np.ndarray:
        """Return the gradient of the input of the linear layer `name`, given the `gradient` of its output."""
        return gradient @ self.weights[f"{name}.weight"]

    def _apply_readout(self, atoms: np.ndarray, orbit_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the energy per atom of each node, and the cell energy's gradient with respect to `atoms`."""
        averaging, norm_weight = np.full((FEATURE_WIDTH, 1), 1 / FEATURE_WIDTH), self.weights["readout_norm.weight"]
        centred = atoms - atoms @ averaging
        scales = (centred**2 @ averaging + LAYER_NORM_EPSILON) ** -0.5
        normalised = centred * scales
        hidden, derivatives = normalised * norm_weight + self.weights["readout_norm.bias"], {}
        *hidden_layers, output_layer = READOUT_LAYERS
        for name in hidden_layers:
            hidden = self.apply_linear(name, hidden)
            sigmoid = expit(hidden)
            hidden *= sigmoid
            derivatives[name] = sigmoid + hidden * (1 - sigmoid)
        gradient = self.backpropagate(output_layer, orbit_sizes[:, None])
        for name in reversed(hidden_layers):
            gradient = self.backpropagate(name, gradient * derivatives[name])
        gradient *= norm_weight
        gradient -= gradient @ averaging + normalised * ((gradient * normalised) @ averaging)
        return self.apply_linear(output_layer, hidden)[:, 0], (gradient * scales).astype(np.float32)

    def __call__(self, graph: CHGNetGraph[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the outputs of `CHGNetModel` for `graph`."""
        state, last_layer = _Pass(self, graph), len(self.atom_layers) - 1
        backward_passes = []
        for layer in range(last_layer):
            backward_passes.append(state.update_atoms(layer))
            if len(graph.angle_nodes):
                backward_passes.append(state.update_bonds(layer))
                if layer < len(self.angle_layers):
                    backward_passes.append(state.update_angles(layer))
        magmoms = np.abs(self.apply_linear("site_wise", state.atoms))[:, 0]
        backward_passes.append(state.update_atoms(last_layer))
        energies, state.atom_gradient = self._apply_readout(state.atoms, graph.orbit_sizes)
        for backward in reversed(backward_passes):
            backward()
        return energies, magmoms, state.compute_edge_gradients()


class _Pass:
    """The features and gradients of one evaluation. Each `update_*` method applies a layer and returns its backward."""

    def __init__(self, model: FusedCHGNetModel, graph: CHGNetGraph[np.ndarray]) -> None:
        self.model, self.graph = model, graph
        node_count, bond_count = len(graph.numbers), len(graph.short_bonds)
        arc_count, angle_count = len(graph.arc_bonds), len(graph.angle_nodes)
        arc_blocks, angle_blocks = 2 * len(model.atom_layers), 2 * len(model.bond_layers) + len(model.angle_layers)
        self.workspace = Workspace(arc_blocks * arc_count + angle_blocks * angle_count, arc_blocks + angle_blocks)

        self.lengths = np.sqrt(np.vecdot(graph.vectors, graph.vectors))
        self.directions = graph.vectors / self.lengths[:, None]
        self.arc_edges, self.short_edges = graph.bond_edges[graph.arc_bonds], graph.bond_edges[graph.short_bonds]
        self.angle_directions = self.directions.take(graph.angle_edges.T, axis=0)
        self.cosines = np.einsum("ij,ij->i", *self.angle_directions) * COSINE_SCALE

        self.atoms = model.weights["atom_embedding.embedding.weight"][graph.numbers - 1]
        self.initial_bonds, self.bond_slopes = self._interpolate(model.bond_table, model.cutoff_angstrom)
        self.bond_weights, self.weight_slopes = self._interpolate(model.bond_weight_table, model.angle_cutoff_angstrom)
        self.atom_gradient = np.zeros_like(self.atoms)
        self.bond_updates, self.bond_update_gradient, self.initial_bond_gradient, self.bond_weight_gradient = (
            _allocate_zeros(4 * bond_count).reshape(4, bond_count, FEATURE_WIDTH)
        )

        # A long arc has no bond update, and reads the row of zeros after the projections.
        arc_inputs = np.full((arc_count, 3), 2 * node_count + bond_count)
        arc_inputs[:, :2] = 2 * graph.arc_nodes + (0, 1)
        arc_inputs[graph.short_arcs, 2] = 2 * node_count + graph.short_arc_bonds
        self.arc_gradient = np.zeros(arc_count, np.float32)  # with respect to the coordinates
        self.arcs = Arguments(
            ARC_SIGNATURE,
            row_count=arc_count,
            inputs=arc_inputs,
            row_targets=graph.arc_nodes[:, 0].copy(),
            multiplicities=graph.arc_multiplicities.astype(np.float32),
            coordinates=(self.lengths[self.arc_edges] * (INTERVAL_COUNT / model.cutoff_angstrom)).astype(np.float32),
            coordinates_gradient=self.arc_gradient,
        )
        first_bonds, second_bonds = graph.angle_bonds.T.copy()
        bond_inputs = node_count + 2 * first_bonds, node_count + 1 + 2 * second_bonds
        self.angle_gradient = np.zeros(angle_count, np.float32)  # with respect to the coordinates
        self.angles = Arguments(
            ANGLE_SIGNATURE,
            row_count=angle_count,
            inputs=np.column_stack([graph.angle_nodes, *bond_inputs]),
            row_targets=first_bonds,
            second_bonds=second_bonds,
            bond_weights=self.bond_weights,
            bond_weights_gradient=self.bond_weight_gradient,
            angle_updates=_allocate_zeros(angle_count + TILE_ROW_COUNT),
            angle_updates_gradient=_allocate_zeros(angle_count + TILE_ROW_COUNT),
            coordinates=(np.arccos(self.cosines) * (INTERVAL_COUNT / math.pi)).astype(np.float32),
            coordinates_gradient=self.angle_gradient,
        )

    def _interpolate(self, table: np.ndarray, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of `table`, which extends to `cutoff` (Å), at the short bonds, and their slopes per Å."""
        row_count, intervals_per_angstrom = len(self.short_edges), INTERVAL_COUNT / cutoff
        coordinates = (self.lengths[self.short_edges] * intervals_per_angstrom).astype(np.float32)
        values, slopes = allocate_aligned(2 * row_count, FEATURE_WIDTH).reshape(2, row_count, FEATURE_WIDTH)
        arrays = {"coordinates": coordinates, "table": table, "values": values, "slopes": slopes}
        self.model.bond_kernel(Arguments(BOND_SIGNATURE, row_count=row_count, **arrays))
        return values, slopes * intervals_per_angstrom

    def update_atoms(self, layer: int) -> Callable[[], None]:
        model, name, sums = self.model, f"atom_conv_layers.{layer}.mlp_out.layers.1", np.zeros_like(self.atoms)
        mlp_backward = model.atom_layers[layer](self.atoms, self.bond_updates, self.workspace, self.arcs, sums=sums)
        self.atoms += model.apply_linear(name, sums)

        def backward() -> None:
            atom_gradient, bond_gradient = mlp_backward(sums_gradient=model.backpropagate(name, self.atom_gradient))
            self.atom_gradient += atom_gradient
            self.bond_update_gradient += bond_gradient

        return backward

    def _apply_angle_mlp(self, mlp: FusedMLP, layer: int, **arguments: np.ndarray) -> Callable[..., None]:
        bonds, has_updates = self.initial_bonds + self.bond_updates, layer > 0
        mlp_backward = mlp(self.atoms, bonds, self.workspace, self.angles, has_angle_updates=has_updates, **arguments)

        def backward(**gradients: np.ndarray) -> None:
            atom_gradient, bond_gradient = mlp_backward(**gradients)
            self.atom_gradient += atom_gradient
            self.bond_update_gradient += bond_gradient
            self.initial_bond_gradient += bond_gradient

        return backward

    def update_bonds(self, layer: int) -> Callable[[], None]:
        model, name = self.model, f"bond_conv_layers.{layer}.mlp_out.layers.1"
        sums = np.zeros_like(self.bond_updates)
        mlp_backward = self._apply_angle_mlp(model.bond_layers[layer], layer, sums=sums)
        self.bond_updates += model.apply_linear(name, sums * self.bond_weights)

        def backward() -> None:
            weighted_sum_gradient = model.backpropagate(name, self.bond_update_gradient)
            self.bond_weight_gradient += weighted_sum_gradient * sums
            mlp_backward(sums_gradient=weighted_sum_gradient * self.bond_weights)

        return backward

    def update_angles(self, layer: int) -> Callable[[], None]:
        return self._apply_angle_mlp(self.model.angle_layers[layer], layer)

    def compute_edge_gradients(self) -> np.ndarray:
        """Return the gradient (edges, 3) with respect to `graph.vectors`, after all backward passes."""
        edge_count = len(self.lengths)
        arc_gradient = self.arc_gradient * (INTERVAL_COUNT / self.model.cutoff_angstrom)
        length_gradient = np.bincount(self.arc_edges, arc_gradient, edge_count)
        length_gradient[self.short_edges] += np.vecdot(self.initial_bond_gradient, self.bond_slopes)
        length_gradient[self.short_edges] += np.vecdot(self.bond_weight_gradient, self.weight_slopes)
        angle_gradient = self.angle_gradient * (INTERVAL_COUNT / math.pi)
        cosine_gradient = angle_gradient * -COSINE_SCALE / np.sqrt(1 - self.cosines**2)
        # The gradient with respect to each direction of an angle lies along the other.
        edges, components = self.graph.angle_edges.T.ravel(), self.angle_directions[::-1].transpose(2, 0, 1)
        angle_term = np.transpose([np.bincount(edges, (x * cosine_gradient).ravel(), edge_count) for x in components])
        angle_term = angle_term / self.lengths[:, None]
        # Only the transverse part of `angle_term` rotates an edge; `length_gradient` replaces the parallel part.
        return angle_term + self.directions * (length_gradient - np.vecdot(angle_term, self.directions))[:, None]
