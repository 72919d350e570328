"""The Nequix network with an explicit backward pass, which has less overhead than autograd."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, silu

from ..._utils.devices import to_tensor
from ..symmetry_graph import SymmetryGraph, find_atom_operations
from .convolution import Convolution, Edges, FeatureBackward, Features
from .harmonics import SphericalHarmonics, compute_wigner_matrices
from .parameters import LayerParameters, NequixParameters
from .radial import compute_spline_weights

NORM_EPSILON = 1e-12
SILU_GAIN = 1.6765634  # e3nn-jax's estimate of 1 / RMS(SiLU(x)) for a standard normal x


class _OrbitExpansion(NamedTuple):
    """The linear map from the features of nodes to those of all atoms, which differ by the atom's operation."""

    atom_nodes: Tensor  # (atoms,)
    wigner_matrices: list[Tensor]  # (atoms, m, m) for each degree; empty without symmetry

    def expand_features(self, node_features: Features) -> Features:
        if not self.wigner_matrices:
            return node_features
        return [
            torch.bmm(matrices.mT, block.index_select(0, self.atom_nodes))
            for matrices, block in zip(self.wigner_matrices, node_features, strict=False)
        ]

    def reduce_gradients(self, atom_gradients: Features, node_count: int) -> Features:
        if not self.wigner_matrices:
            return atom_gradients
        return [
            block.new_zeros(node_count, *block.shape[1:]).index_add_(0, self.atom_nodes, torch.bmm(matrices, block))
            for matrices, block in zip(self.wigner_matrices, atom_gradients, strict=False)
        ]


class _Layer:
    """A convolution and a skip connection, then a layer norm and a gated activation."""

    def __init__(self, parameters: LayerParameters[np.ndarray], device: torch.device) -> None:
        paths, radial_table, *array_lists = parameters
        tensor_lists = ([to_tensor(array, device).contiguous() for array in arrays] for arrays in array_lists)
        self.parameters = LayerParameters(paths, to_tensor(radial_table, device), *tensor_lists)
        # The norm and the gates act on all degrees at once, flattened to (nodes, columns).
        scales = parameters.norm_scales
        multiplicities = 2 * np.arange(len(scales)) + 1
        channel_counts = np.array([len(values) for values in scales])
        self._column_counts = (multiplicities * channel_counts).tolist()
        self._norm_weights = to_tensor(np.repeat(1 / multiplicities**2 / len(scales), self._column_counts), device)
        self._norm_scales = to_tensor(np.concatenate(list(map(np.tile, scales, multiplicities, strict=True))), device)
        self._scalar_count = int(channel_counts[0] - channel_counts[1:].sum())  # the other scalars are gates
        gates = np.split(np.arange(self._scalar_count, channel_counts[0]), np.cumsum(channel_counts[1:]))
        self._gate_columns = to_tensor(
            np.concatenate(list(map(np.tile, gates, [*multiplicities[1:], 0], strict=True))), device
        )

    def _split_degrees(self, columns: Tensor, column_counts: Sequence[int]) -> Features:
        blocks = columns.split_with_sizes(column_counts, dim=1)
        return [block.contiguous().view(len(block), 2 * degree + 1, -1) for degree, block in enumerate(blocks)]

    def _activate_outputs(self, outputs: Features) -> tuple[Features, FeatureBackward]:
        """Apply the layer norm, then SiLU to the scalars, and multiply each higher channel by its gate."""
        columns = torch.cat([block.flatten(1) for block in outputs], dim=1)
        weighted = columns * self._norm_weights
        inverse_norms = (weighted * columns).sum(dim=1, keepdim=True).add_(NORM_EPSILON).rsqrt_()
        scales = self._norm_scales * inverse_norms
        normalised = columns * scales
        scalars, tensors = normalised.tensor_split(self._column_counts[:1], dim=1)
        activations = silu(scalars).mul_(SILU_GAIN)
        gates = activations.index_select(1, self._gate_columns)

        def backward(gradients: Features) -> Features:
            blocks = [block.flatten(1) for block in gradients]
            gate_padding = scalars.new_zeros(len(scalars), scalars.shape[1] - self._scalar_count)
            gradient = torch.cat([blocks[0], gate_padding, *blocks[1:]], dim=1)
            scalar_gradient, tensor_gradient = gradient.tensor_split(self._column_counts[:1], dim=1)
            scalar_gradient.index_add_(1, self._gate_columns, tensor_gradient * tensors)
            scalar_gradient.copy_(torch.ops.aten.silu_backward(scalar_gradient * SILU_GAIN, scalars))
            tensor_gradient.mul_(gates)
            projections = (gradient * normalised).sum(dim=1, keepdim=True).mul_(inverse_norms.square())
            gradient.mul_(scales).addcmul_(weighted, projections, value=-1)
            return self._split_degrees(gradient, self._column_counts)

        gated = torch.cat([activations[:, : self._scalar_count], tensors * gates], dim=1)
        return self._split_degrees(gated, [self._scalar_count, *self._column_counts[1:]]), backward

    def __call__(
        self, features: Features, expansion: _OrbitExpansion, convolution: Convolution
    ) -> tuple[Features, FeatureBackward]:
        parameters, node_count = self.parameters, len(features[0])
        inputs = expansion.expand_features(list(map(torch.matmul, features, parameters.input_matrices, strict=True)))
        messages, convolution_backward = convolution(parameters, inputs)
        outputs = list(map(torch.matmul, messages, parameters.output_matrices, strict=True))
        for output, block, matrix in zip(outputs, features, parameters.skip_matrices, strict=False):
            output.add_(block @ matrix)
        activated, activation_backward = self._activate_outputs(outputs)

        def backward(gradients: Features) -> Features:
            output_gradients = activation_backward(gradients)
            atom_gradients = convolution_backward(_multiply_transposed(output_gradients, parameters.output_matrices))
            input_gradients = expansion.reduce_gradients(atom_gradients, node_count)
            feature_gradients = _multiply_transposed(input_gradients, parameters.input_matrices)
            skip_gradients = _multiply_transposed(output_gradients, parameters.skip_matrices)
            for gradient, skip_gradient in zip(feature_gradients, skip_gradients, strict=False):
                gradient.add_(skip_gradient)
            return feature_gradients

        return activated, backward


def _multiply_transposed(gradients: Features, matrices: Sequence[Tensor]) -> Features:
    return [gradient @ matrix.T for gradient, matrix in zip(gradients, matrices, strict=False)]


def _concatenate_indices(indices: Sequence[np.ndarray], target_counts: Sequence[int]) -> np.ndarray:
    """Concatenate each graph's `indices`, offset by the `target_counts` of the graphs before it."""
    return np.concatenate(list(map(np.add, indices, np.cumsum([0, *target_counts[:-1]]), strict=True)))


class NequixModel:
    """The network of `parameters` on `device`, in float32."""

    def __init__(self, parameters: NequixParameters, device: torch.device) -> None:
        self.device = device
        self.numbers = parameters.numbers
        self.cutoff_angstrom = parameters.cutoff_angstrom
        self._element_energies = parameters.element_energies
        self._harmonics = SphericalHarmonics(parameters.max_degree, device)
        self._max_feature_degree = max(len(layer.input_matrices) for layer in parameters.layers) - 1
        self._layers = [_Layer(layer, device) for layer in parameters.layers]
        self._readout = to_tensor(parameters.readout, device)

    def _build_expansion(self, graphs: Sequence[SymmetryGraph]) -> _OrbitExpansion:
        node_counts = [len(graph.numbers) for graph in graphs]
        atom_nodes = _concatenate_indices([graph.symmetry.orbits.orbit_indices for graph in graphs], node_counts)
        matrices = []
        if any(len(graph.symmetry.rotations) > 1 for graph in graphs):
            rotations = np.concatenate([graph.rotations[find_atom_operations(graph.symmetry)] for graph in graphs])
            matrices = compute_wigner_matrices(rotations, self._max_feature_degree)
        return _OrbitExpansion(
            to_tensor(atom_nodes, self.device), [to_tensor(array, self.device) for array in matrices]
        )

    def _index_edges(self, graphs: Sequence[SymmetryGraph]) -> tuple[Tensor, Tensor]:
        """Return `Edges.offsets` and `Edges.neighbours` for the disjoint union of `graphs`."""
        edge_counts = np.concatenate([[0], *(np.bincount(graph.centre_nodes) for graph in graphs)])
        atom_counts = [graph.orbit_sizes.sum() for graph in graphs]
        neighbours = _concatenate_indices([graph.edges.neighbours for graph in graphs], atom_counts)
        return to_tensor(np.cumsum(edge_counts), self.device), to_tensor(neighbours, self.device)

    @torch.inference_mode()
    def __call__(
        self, graphs: Sequence[SymmetryGraph], convolution_class: type[Convolution]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `GraphOutput.node_energies` and `GraphOutput.edge_gradients`, each concatenated over `graphs`.

        Every atomic number in `graphs` must be in `numbers`.
        """
        species = np.searchsorted(self.numbers, np.concatenate([graph.numbers for graph in graphs]))
        orbit_sizes = to_tensor(np.concatenate([graph.orbit_sizes for graph in graphs]), self.device)
        vectors = to_tensor(np.concatenate([graph.edges.vectors for graph in graphs]), self.device)
        lengths = to_tensor(np.concatenate([graph.edges.lengths for graph in graphs]), self.device)
        directions = vectors / lengths[:, None]
        harmonics, harmonics_backward = self._harmonics(directions)
        spline = compute_spline_weights(lengths, self.cutoff_angstrom)
        convolution = convolution_class(Edges(*self._index_edges(graphs), harmonics, spline))
        expansion = self._build_expansion(graphs)

        features = [one_hot(to_tensor(species, self.device), len(self.numbers))[:, None].float()]
        backward_passes = []
        for layer in self._layers:
            features, backward = layer(features, expansion, convolution)
            backward_passes.append(backward)
        energies = features[0][:, 0] @ self._readout
        gradients = [orbit_sizes[:, None, None] * self._readout]
        while backward_passes:  # popping a pass frees its stored activations
            gradients = backward_passes.pop()(gradients)

        length_gradients, harmonic_gradients = convolution.get_edge_gradients()
        angular = harmonics_backward(harmonic_gradients) / lengths[:, None]
        # Only the transverse part of `angular` rotates an edge; `length_gradients` replaces the parallel part.
        edge_gradients = angular + directions * (length_gradients - (angular * directions).sum(dim=1))[:, None]
        return energies.cpu().numpy() + self._element_energies[species], edge_gradients.cpu().numpy().astype(float)
