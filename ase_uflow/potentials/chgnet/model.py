"""CHGNet's energy and its gradient, rearranged for speed.

Stock CHGNet gathers the features of atoms and bonds, concatenates them and applies a linear layer. Here each atom and
bond is projected first and gathered afterwards, and only bonds within the angle cutoff have features. Each layer
updates the features in place and returns its backward pass. The results equal stock CHGNet's to rounding. The `chgnet`
package supplies the weights but is never imported, since that takes longer than importing torch.
"""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...errors import PotentialUnavailableError
from .basis import Backward, expand_angles, expand_lengths
from .gated_mlp import GatedMLP, GatherScatterIndex, apply_layer_norm, apply_silu
from .graph import CHGNetGraph

READOUT_LAYERS = ("mlp.layers.0", "mlp.layers.2", "mlp.layers.4", "mlp.layers.7")


class _Features(NamedTuple):
    """The network's features, or the gradients of the energy with respect to them."""

    atoms: Tensor  # (nodes, FEATURE_WIDTH)
    bonds: Tensor  # (short bonds, FEATURE_WIDTH)
    angles: Tensor  # (angles, FEATURE_WIDTH)
    long_arcs: Tensor  # (arcs, frequencies) the radial basis; zero for short arcs
    arc_weights: Tensor  # (arcs, FEATURE_WIDTH)
    bond_weights: Tensor  # (short bonds, FEATURE_WIDTH)


# Takes the feature gradients after a layer to those before it, in place.
type _LayerBackward = Callable[[_Features], None]


def _build_indices(graph: CHGNetGraph[Tensor]) -> tuple[GatherScatterIndex, GatherScatterIndex]:
    """Return the indices of the arcs and of the angles.

    An arc reads two atoms and, if it is short, a bond. An angle reads an atom and two bonds.
    """
    node_count, bond_count = len(graph.numbers), len(graph.short_bonds)
    arc_count, angle_count = len(graph.arc_bonds), len(graph.angle_nodes)
    rows = torch.arange(max(arc_count, angle_count), device=graph.numbers.device)
    pair_offsets = graph.numbers.new_tensor([0, 1])
    arc_inputs = torch.cat([(2 * graph.arc_nodes + pair_offsets).flatten(), 2 * node_count + graph.short_arc_bonds])
    arc_rows = torch.cat([rows[:arc_count].repeat_interleave(2), graph.short_arcs])
    angle_inputs = torch.column_stack([graph.angle_nodes, node_count + 2 * graph.angle_bonds + pair_offsets]).flatten()
    angle_rows = rows[:angle_count].repeat_interleave(3)
    return (
        GatherScatterIndex.from_pairs(arc_inputs, arc_rows, 2 * node_count + bond_count, arc_count),
        GatherScatterIndex.from_pairs(angle_inputs, angle_rows, node_count + 2 * bond_count, angle_count),
    )


class CHGNetModel:
    """The network defined by a CHGNet checkpoint's state dict `weights` and its `model_args`."""

    def __init__(self, weights: dict[str, Tensor], model_args: dict[str, Any]) -> None:
        self.weights = weights
        self.envelope_exponent = model_args["cutoff_coeff"]
        self.cutoff_angstrom = float(model_args["atom_graph_cutoff"])
        self.angle_cutoff_angstrom = float(model_args["bond_graph_cutoff"])
        self.element_energies = weights["composition_model.fc.weight"][0].cpu().double().numpy()  # eV, from H on

        def build_angle_mlp(name: str) -> GatedMLP:
            return GatedMLP(weights, f"{name}.twoBody_bond", atom_blocks=[3], bond_blocks=[0, 1], row_block=2)

        layer_count = model_args["n_conv"]
        self.atom_layers = [
            GatedMLP(
                weights, f"atom_conv_layers.{layer}.twoBody_atom", atom_blocks=[0, 2], bond_blocks=[1], row_block=1
            )
            for layer in range(layer_count)
        ]
        for mlp in self.atom_layers:  # long bonds are never updated, so their embedding folds into this layer
            mlp.row_weight = weights["bond_embedding.weight"].T @ mlp.row_weight
        self.bond_layers = [build_angle_mlp(f"bond_conv_layers.{layer}") for layer in range(layer_count - 1)]
        # The last stock angle layer is omitted, since nothing reads its output.
        self.angle_layers = [build_angle_mlp(f"angle_layers.{layer}") for layer in range(layer_count - 2)]

    def _apply_linear(self, name: str, values: Tensor) -> Tensor:
        return functional.linear(values, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def _backpropagate(self, name: str, gradient: Tensor) -> Tensor:
        """Return the gradient of the input of the linear layer `name`, given the `gradient` of its output."""
        return gradient @ self.weights[f"{name}.weight"]

    def _expand_lengths(self, lengths: Tensor, name: str, cutoff: float) -> tuple[Tensor, Backward]:
        frequencies = self.weights[f"bond_basis_expansion.rbf_expansion_{name}.frequencies"]
        return expand_lengths(lengths, frequencies, cutoff, self.envelope_exponent)

    def _embed_graph(self, graph: CHGNetGraph[Tensor]) -> tuple[_Features, Callable[[_Features], Tensor]]:
        """Return the initial features and the backward pass from their gradients to `graph.vectors`."""
        lengths = graph.vectors.norm(dim=1)
        directions, short_edges = graph.vectors / lengths[:, None], graph.bond_edges[graph.short_bonds]
        radial, radial_backward = self._expand_lengths(lengths[graph.bond_edges], "ag", self.cutoff_angstrom)
        short_radial, short_backward = self._expand_lengths(lengths[short_edges], "bg", self.angle_cutoff_angstrom)
        angle_edges = graph.angle_edges.flatten()
        angular, angular_backward = expand_angles(
            directions.index_select(0, angle_edges).view(-1, 2, 3),
            self.weights["angle_basis_expansion.fourier_expansion.frequencies"],
        )
        arc_radial, multiplicities = radial.index_select(0, graph.arc_bonds), graph.arc_multiplicities[:, None]

        def backward(gradients: _Features) -> Tensor:
            arc_gradient = gradients.long_arcs.index_fill_(0, graph.short_arcs, 0)
            arc_gradient.addcmul_(self._backpropagate("bond_weights_ag", gradients.arc_weights), multiplicities)
            radial_gradient = torch.zeros_like(radial).index_add_(0, graph.arc_bonds, arc_gradient)
            radial_gradient.index_add_(0, graph.short_bonds, self._backpropagate("bond_embedding", gradients.bonds))
            short_gradient = self._backpropagate("bond_weights_bg", gradients.bond_weights)
            length_gradient = torch.zeros_like(lengths).index_add_(
                0, graph.bond_edges, radial_backward(radial_gradient)
            )
            length_gradient.index_add_(0, short_edges, short_backward(short_gradient))
            pair_gradient = angular_backward(self._backpropagate("angle_embedding", gradients.angles)).view(-1, 3)
            angle_term = torch.zeros_like(directions).index_add_(0, angle_edges, pair_gradient) / lengths[:, None]
            # Only the transverse part of `angle_term` rotates an edge; `length_gradient` replaces the parallel part.
            return angle_term + directions * (length_gradient - (angle_term * directions).sum(dim=1))[:, None]

        features = _Features(
            atoms=self.weights["atom_embedding.embedding.weight"][graph.numbers - 1],
            bonds=self._apply_linear("bond_embedding", radial.index_select(0, graph.short_bonds)),
            angles=self._apply_linear("angle_embedding", angular),
            long_arcs=arc_radial.index_fill(0, graph.short_arcs, 0),
            arc_weights=self._apply_linear("bond_weights_ag", arc_radial * multiplicities),
            bond_weights=self._apply_linear("bond_weights_bg", short_radial),
        )
        return features, backward

    def _update_atoms(
        self, layer: int, features: _Features, index: GatherScatterIndex, centre_nodes: Tensor
    ) -> _LayerBackward:
        """Add to each atom the weighted messages of its arcs. `centre_nodes` (arcs,) receives the messages."""
        name = f"atom_conv_layers.{layer}.mlp_out.layers.1"
        messages, mlp_backward = self.atom_layers[layer](features.atoms, features.bonds, features.long_arcs, index)
        sums = torch.zeros_like(features.atoms).index_add_(0, centre_nodes, messages * features.arc_weights)
        features.atoms.add_(self._apply_linear(name, sums))

        def backward(gradients: _Features) -> None:
            product_gradient = self._backpropagate(name, gradients.atoms).index_select(0, centre_nodes)
            gradients.arc_weights.addcmul_(product_gradient, messages)
            message_gradient = product_gradient.mul_(features.arc_weights)
            mlp_backward(message_gradient, gradients.atoms, gradients.bonds, gradients.long_arcs)

        return backward

    def _update_bonds(
        self, layer: int, features: _Features, index: GatherScatterIndex, first_bonds: Tensor, second_bonds: Tensor
    ) -> _LayerBackward:
        """Add each angle's message, weighted by both of its bonds, to its bond in `first_bonds` (angles,)."""
        name, bond_weights = f"bond_conv_layers.{layer}.mlp_out.layers.1", features.bond_weights
        messages, mlp_backward = self.bond_layers[layer](features.atoms, features.bonds, features.angles, index)
        sums = torch.zeros_like(features.bonds)
        sums.index_add_(0, first_bonds, bond_weights.index_select(0, second_bonds).mul_(messages))
        features.bonds.add_(self._apply_linear(name, sums * bond_weights))

        def backward(gradients: _Features) -> None:
            weighted_sum_gradient = self._backpropagate(name, gradients.bonds)
            product_gradient = (weighted_sum_gradient * bond_weights).index_select(0, first_bonds)
            gradients.bond_weights.addcmul_(weighted_sum_gradient, sums)
            gradients.bond_weights.index_add_(0, second_bonds, messages.mul_(product_gradient))
            message_gradient = product_gradient.mul_(bond_weights.index_select(0, second_bonds))
            mlp_backward(message_gradient, gradients.atoms, gradients.bonds, gradients.angles)

        return backward

    def _update_angles(self, layer: int, features: _Features, index: GatherScatterIndex) -> _LayerBackward:
        update, mlp_backward = self.angle_layers[layer](features.atoms, features.bonds, features.angles, index)
        features.angles.add_(update)
        return lambda gradients: mlp_backward(gradients.angles, gradients.atoms, gradients.bonds, gradients.angles)

    def _apply_readout(self, atom_features: Tensor, orbit_sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the energy per atom of each node, and the cell energy's gradient with respect to `atom_features`."""
        hidden, norm_backward = apply_layer_norm(
            atom_features, self.weights["readout_norm.weight"], self.weights["readout_norm.bias"]
        )
        (*hidden_layers, output_layer), derivatives = READOUT_LAYERS, []
        for name in hidden_layers:
            hidden = self._apply_linear(name, hidden)
            derivatives.append((name, apply_silu(hidden)))
        gradient = orbit_sizes[:, None] * self.weights[f"{output_layer}.weight"]
        for name, derivative in reversed(derivatives):
            gradient = self._backpropagate(name, gradient * derivative)
        return self._apply_linear(output_layer, hidden)[:, 0], norm_backward(gradient)

    @torch.inference_mode()
    def __call__(self, graph: CHGNetGraph[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the energies (nodes,), the magnetic moments (nodes,) and the edge gradients (edges, 3).

        The energies are in eV/atom and exclude `element_energies`. The moments are in Bohr magnetons. The edge
        gradients, in eV/Å, are those of the cell's energy with respect to `graph.vectors`.
        """
        features, embedding_backward = self._embed_graph(graph)
        arc_index, angle_index = _build_indices(graph)
        centre_nodes = graph.arc_nodes[:, 0].contiguous()
        first_bonds, second_bonds = graph.angle_bonds.T.contiguous()
        has_angles, last_layer = len(first_bonds) > 0, len(self.atom_layers) - 1
        backward_passes = []
        for layer in range(last_layer):
            backward_passes.append(self._update_atoms(layer, features, arc_index, centre_nodes))
            if has_angles:
                backward_passes.append(self._update_bonds(layer, features, angle_index, first_bonds, second_bonds))
                if layer < len(self.angle_layers):
                    backward_passes.append(self._update_angles(layer, features, angle_index))
        magmoms = self._apply_linear("site_wise", features.atoms).abs()[:, 0]
        backward_passes.append(self._update_atoms(last_layer, features, arc_index, centre_nodes))
        energies, atom_gradient = self._apply_readout(features.atoms, graph.orbit_sizes)
        gradients = _Features(atom_gradient, *map(torch.zeros_like, features[1:]))
        while backward_passes:  # popping a pass frees its stored activations
            backward_passes.pop()(gradients)
        return energies, magmoms, embedding_backward(gradients)


@cache
def load_model(version: str, device: torch.device) -> CHGNetModel:
    """Load the pretrained weights `version` ("0.3.0" or "r2scan") from the installed `chgnet` package."""
    package = find_spec("chgnet")
    paths = Path(package.origin).parent.glob(f"pretrained/{version}/*.pth.tar") if package and package.origin else []
    path = next(iter(paths), None)
    if path is None:
        raise PotentialUnavailableError(f"the CHGNet weights {version!r} are missing. Install chgnet 0.4.2 or later")
    checkpoint = torch.load(path, map_location=device, weights_only=True)["model"]
    weights = {name: tensor.float() for name, tensor in checkpoint["state_dict"].items()}
    return CHGNetModel(weights, checkpoint["model_args"])
