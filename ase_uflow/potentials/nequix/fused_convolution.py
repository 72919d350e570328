"""The convolution on a CPU, by one compiled kernel for each path."""

from functools import cache

import torch
from torch import Tensor

from ..._utils.jit.compiler import Arguments, Kernel
from .convolution import Convolution, Edges, FeatureBackward, Features
from .kernels import SIGNATURE, compile_path_kernel
from .parameters import CHANNEL_BLOCK_SIZE, CouplingPath, LayerParameters


def _get_address(tensor: Tensor) -> int:
    """Return the address of `tensor`, which is several times faster than converting it for `Arguments`."""
    if tensor.dtype != torch.float32 or not tensor.is_cpu or not tensor.is_contiguous():
        raise TypeError(f"tensor must be contiguous float32 on the CPU; got {tensor.dtype}, strides {tensor.stride()}")
    return tensor.data_ptr()


@cache
def _prepare_path(path: CouplingPath, is_backward: bool) -> tuple[Kernel, Arguments]:
    """Return the kernel of `path`, and the arguments that depend only on `path`."""
    degrees = path.input_degree, path.harmonic_degree, path.output_degree
    return compile_path_kernel(degrees, is_backward=is_backward), Arguments(
        SIGNATURE, table_offset=path.radial_offset, message_offset=path.output_offset, channel_count=path.channel_count
    )


class FusedConvolution(Convolution):
    """Computes the same sums as `TorchConvolution` on one thread, without storing any product of an edge."""

    def __init__(self, edges: Edges) -> None:
        super().__init__(edges)
        self._edge_gradients = edges.harmonics.new_zeros(*edges.harmonics.shape, CHANNEL_BLOCK_SIZE)
        self._edge_arguments = Arguments(
            SIGNATURE,
            node_count=len(edges.offsets) - 1,
            offsets=edges.offsets.numpy(),
            neighbours=edges.neighbours.numpy(),
            first_rows=edges.spline.first_rows.numpy(),
            spline_weights=edges.spline.weights.numpy(),
            harmonics=edges.harmonics.numpy().ravel(),
            harmonic_count=edges.harmonics.shape[1],
            edge_gradients=self._edge_gradients.numpy().reshape(-1, CHANNEL_BLOCK_SIZE),
        )

    def _run_kernels(
        self, layer: LayerParameters[Tensor], features: Features, messages: Features, gradients: Features | None = None
    ) -> None:
        """Fill `messages`. If the `gradients` of `features` are given, backpropagate `messages` into them instead."""
        shared = self._edge_arguments | {
            "table": _get_address(layer.radial_table),
            "table_width": layer.radial_table.shape[1],
        }
        inputs = [{"features": _get_address(block)} for block in features]
        for addresses, block in zip(inputs, gradients or (), strict=False):
            addresses["feature_gradients"] = _get_address(block)
        outputs = [{"messages": _get_address(block), "message_width": block.shape[2]} for block in messages]
        for path in layer.paths:
            kernel, path_arguments = _prepare_path(path, gradients is not None)
            kernel(shared, path_arguments, inputs[path.input_degree], outputs[path.output_degree])

    def __call__(self, layer: LayerParameters[Tensor], atom_features: Features) -> tuple[Features, FeatureBackward]:
        messages = self._allocate_messages(layer)
        self._run_kernels(layer, atom_features, messages)

        def backward(message_gradients: Features) -> Features:
            gradients = [torch.zeros_like(block) for block in atom_features]
            self._run_kernels(layer, atom_features, message_gradients, gradients)
            return gradients

        return messages, backward

    def get_edge_gradients(self) -> tuple[Tensor, Tensor]:
        gradients = self._edge_gradients.sum(dim=2)
        return gradients[:, 0], gradients  # the backward pass of the harmonics does not read the constant one
