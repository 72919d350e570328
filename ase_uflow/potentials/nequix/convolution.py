"""The convolution: each node sums, over its edges, radial weights times the neighbour's features times the harmonics.

Features are lists with one tensor (rows, 2 degree + 1, channels) for each degree.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..._utils.devices import to_tensor
from ..splines import SPLINE_SUPPORT
from .harmonics import compute_coupling, get_degree_slice
from .parameters import CouplingPath, LayerParameters
from .radial import SplineWeights

type Features = list[Tensor]
type FeatureBackward = Callable[[Features], Features]


class Edges(NamedTuple):
    """The edges of a batch, sorted by their centre node."""

    offsets: Tensor  # (nodes + 1,) the first edge of each node
    neighbours: Tensor  # (edges,) indices of atoms
    harmonics: Tensor  # (edges, components)
    spline: SplineWeights


class Convolution(ABC):
    """Applies the convolution of each layer over `edges`, and accumulates the gradients of the edges."""

    def __init__(self, edges: Edges) -> None:
        self.edges = edges

    @abstractmethod
    def __call__(self, layer: LayerParameters[Tensor], atom_features: Features) -> tuple[Features, FeatureBackward]:
        """Return the summed messages of each node, and the backward pass to the gradient of `atom_features`."""

    @abstractmethod
    def get_edge_gradients(self) -> tuple[Tensor, Tensor]:
        """Return the accumulated gradients of the lengths (edges,) and of the harmonics (edges, components)."""

    def _allocate_messages(self, layer: LayerParameters[Tensor]) -> Features:
        node_count = len(self.edges.offsets) - 1
        return [
            matrix.new_empty(node_count, 2 * degree + 1, len(matrix))
            for degree, matrix in enumerate(layer.output_matrices)
        ]


@cache
def _get_coupling_matrix(path: CouplingPath, device: torch.device) -> Tensor:
    """Return the coefficients of `path` as a matrix (output m, harmonic m * input m)."""
    return to_tensor(compute_coupling(path.input_degree, path.harmonic_degree, path.output_degree).T, device).flatten(1)


def _select_channels(messages: Sequence[Tensor], path: CouplingPath) -> Tensor:
    return messages[path.output_degree].narrow(2, path.output_offset, path.channel_count)


class TorchConvolution(Convolution):
    """The convolution in torch operators, for any device.

    The edges of every node are padded to one count, so that the sum over them is a batched matrix product with the
    harmonics. The backward pass recomputes the products of each path, which would take most of the memory.
    """

    def __init__(self, edges: Edges) -> None:
        super().__init__(edges)
        counts = edges.offsets.diff()
        slots = torch.arange(int(counts.max()), device=counts.device)
        self._is_edge = slots < counts[:, None]  # (nodes, slots)
        indices = (edges.offsets[:-1, None] + slots) * self._is_edge
        self._neighbours = edges.neighbours[indices].flatten()
        self._harmonics = edges.harmonics[indices] * self._is_edge[:, :, None]
        self._rows = edges.spline.first_rows[indices].view(-1, 1) + torch.arange(SPLINE_SUPPORT, device=counts.device)
        self._value_weights, self._slope_weights = edges.spline.weights[indices.flatten()].transpose(0, 1).contiguous()
        self._harmonic_gradients = torch.zeros_like(self._harmonics)
        self._length_gradients = torch.zeros_like(self._harmonics[:, :, 0])

    def _interpolate_table(self, layer: LayerParameters[Tensor], weights: Tensor) -> tuple[Tensor, ...]:
        """Return for each path the combination (nodes, slots, 1, channels) of the radial table's rows by `weights`."""
        values = embedding_bag(self._rows, layer.radial_table, per_sample_weights=weights, mode="sum")
        return values.view(*self._is_edge.shape, 1, -1).split([path.channel_count for path in layer.paths], dim=3)

    def _gather_neighbours(self, atom_features: Features) -> Features:
        return [block.index_select(0, self._neighbours).unflatten(0, self._is_edge.shape) for block in atom_features]

    def __call__(self, layer: LayerParameters[Tensor], atom_features: Features) -> tuple[Features, FeatureBackward]:
        inputs, messages = self._gather_neighbours(atom_features), self._allocate_messages(layer)
        for path, radial in zip(layer.paths, self._interpolate_table(layer, self._value_weights), strict=True):
            harmonics = self._harmonics[:, :, get_degree_slice(path.harmonic_degree)]
            sums = harmonics.mT @ (inputs[path.input_degree] * radial).flatten(2)
            coupling = _get_coupling_matrix(path, sums.device)
            _select_channels(messages, path).copy_(coupling @ sums.view(len(sums), -1, path.channel_count))
        return messages, lambda gradients: self._backpropagate(layer, atom_features, gradients)

    def _backpropagate(self, layer: LayerParameters[Tensor], atom_features: Features, gradients: Features) -> Features:
        inputs = self._gather_neighbours(atom_features)
        input_gradients = [torch.zeros_like(block) for block in inputs]
        input_slopes = [torch.zeros_like(block) for block in inputs]
        tables = (self._interpolate_table(layer, weights) for weights in (self._value_weights, self._slope_weights))
        for path, radial, slope in zip(layer.paths, *tables, strict=True):
            block, columns = inputs[path.input_degree], get_degree_slice(path.harmonic_degree)
            sum_gradients = _get_coupling_matrix(path, block.device).T @ _select_channels(gradients, path)
            sum_gradients = sum_gradients.reshape(len(block), 2 * path.harmonic_degree + 1, -1)
            if path.harmonic_degree:
                self._harmonic_gradients[:, :, columns] += (block * radial).flatten(2) @ sum_gradients.mT
            product_gradients = (self._harmonics[:, :, columns] @ sum_gradients).view_as(block)
            input_gradients[path.input_degree].addcmul_(product_gradients, radial)
            input_slopes[path.input_degree].addcmul_(product_gradients, slope)
        for block, slopes in zip(inputs, input_slopes, strict=True):
            self._length_gradients += slopes.mul_(block).sum(dim=(2, 3))
        return [
            torch.zeros_like(block).index_add_(0, self._neighbours, gradient.flatten(0, 1))
            for block, gradient in zip(atom_features, input_gradients, strict=True)
        ]

    def get_edge_gradients(self) -> tuple[Tensor, Tensor]:
        return self._length_gradients[self._is_edge], self._harmonic_gradients[self._is_edge]
