"""One gated MLP on the CPU: its weights in the layout of the kernels, and the calls of those."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._utils.jit.compiler import Arguments, allocate_aligned, copy_aligned
from ..._utils.jit.operations import pack_matrix
from .gated_mlp import FEATURE_WIDTH, GatedMLP
from .kernels import ANGLE_SIGNATURE, ARC_SIGNATURE, HIDDEN_WIDTH, TILE_ROW_COUNT, Target, compile_mlp_kernel

# Fresh memory costs a page fault for every 4 KiB, so each thread keeps up to this much between evaluations.
MAX_RETAINED_BYTES = 2**26
_THREAD_STATE = threading.local()

# Takes the kernel's gradient arguments, and returns the gradients of the features of the atoms and of the bonds.
type MLPBackward = Callable[..., tuple[np.ndarray, np.ndarray]]


class Workspace:
    """Memory for the activations of one evaluation. A thread can use only its newest workspace."""

    def __init__(self, row_count: int, block_count: int) -> None:
        """Reserve `row_count` rows of `HIDDEN_WIDTH`, to be taken in at most `block_count` blocks."""
        row_count += block_count * TILE_ROW_COUNT
        self._free_rows = getattr(_THREAD_STATE, "rows", None)
        if self._free_rows is None or len(self._free_rows) < row_count:
            self._free_rows = _THREAD_STATE.rows = None  # frees the smaller buffer first
            self._free_rows = allocate_aligned(row_count, HIDDEN_WIDTH)
            if self._free_rows.nbytes <= MAX_RETAINED_BYTES:
                _THREAD_STATE.rows = self._free_rows
        self.tiles = copy_aligned(np.zeros((2 * TILE_ROW_COUNT, HIDDEN_WIDTH), np.float32))

    def take_rows(self, row_count: int) -> np.ndarray:
        """Return `row_count` uninitialised rows, followed by a tile of zeros."""
        assert self._free_rows is not None
        stop = row_count + TILE_ROW_COUNT
        rows, self._free_rows = self._free_rows[:stop], self._free_rows[stop:]
        assert len(rows) == stop
        rows[row_count:] = 0
        return rows


def _centre_branches(array: np.ndarray) -> np.ndarray:
    """Subtract from each run of `FEATURE_WIDTH` columns of `array` its mean, as a LayerNorm would."""
    branches = array.reshape(-1, FEATURE_WIDTH)
    return (branches - branches.mean(axis=1, keepdims=True)).reshape(array.shape)


class FusedMLP:
    """Computes the same as `mlp`, and adds its outputs to the `target`.

    Args:
        mlp: The weights.
        target: Selects the kernels.
        table: The spline table of a row's initial features times `mlp.row_weight`, and then of an arc's weights.
        panel_width: The columns that the kernels' matrix products compute together.
    """

    def __init__(self, mlp: GatedMLP, target: Target, table: np.ndarray, panel_width: int) -> None:
        self.target = target
        self._signature = ARC_SIGNATURE if target is Target.ATOMS else ANGLE_SIGNATURE
        self._kernels = [compile_mlp_kernel(target, panel_width, is_backward=flag) for flag in (False, True)]
        first_layer = [
            table,
            *(value.numpy() for value in (mlp.row_weight, mlp.atom_weight, mlp.bond_weight, mlp.bias)),
        ]
        if not mlp.second_layers:
            first_layer = list(map(_centre_branches, first_layer))
        table, row_weight, self._atom_weight, self._bond_weight, self._bias = first_layer
        shared = {
            "table": copy_aligned(table),
            "norm_parameters": copy_aligned(np.concatenate(np.array(mlp.norms), axis=1)),
        }
        self._weights = []  # for each of `_kernels`
        for orient in np.asarray, np.transpose:
            weights = dict(shared)
            if target is not Target.ATOMS:
                weights["angle_matrix"] = pack_matrix(orient(row_weight), panel_width)
            if mlp.second_layers:
                matrices = [orient(_centre_branches(weight.numpy().T)) for weight, _ in mlp.second_layers]
                weights["second_matrices"] = copy_aligned(np.array([pack_matrix(m, panel_width) for m in matrices]))
                weights["second_bias"] = _centre_branches(np.concatenate([bias for _, bias in mlp.second_layers]))
            self._weights.append(Arguments(self._signature, **weights))

    def __call__(
        self, atoms: np.ndarray, bonds: np.ndarray, workspace: Workspace, rows: Arguments, **arguments: Any
    ) -> MLPBackward:
        """Run the forward kernel on the features `atoms` and `bonds`, the `rows` and the other `arguments`.

        The projections of the atoms come first, then those of the bonds, and then a row of zeros.
        """
        row_count, atom_width, bond_width = rows["row_count"], self._bias.size, self._bond_weight.shape[1]
        atom_stop = len(atoms) * atom_width // HIDDEN_WIDTH
        projections = allocate_aligned(atom_stop + len(bonds) * bond_width // HIDDEN_WIDTH + 1, HIDDEN_WIDTH)
        atom_rows = projections[:atom_stop].reshape(-1, atom_width)
        bond_rows = projections[atom_stop:-1].reshape(-1, bond_width)
        np.add(atoms @ self._atom_weight, self._bias, out=atom_rows)
        np.matmul(bonds, self._bond_weight, out=bond_rows)
        projections[-1] = 0
        arguments |= {
            "norm_inputs": workspace.take_rows(row_count),
            "norm_scales": np.empty((row_count, 2), np.float32),
            "tiles": workspace.tiles,
        }
        if self.target is not Target.ANGLES:
            arguments["silu_derivatives"] = workspace.take_rows(row_count)
        (forward_kernel, backward_kernel), (forward_weights, backward_weights) = self._kernels, self._weights
        activations = Arguments(self._signature, projections=projections, **arguments)
        forward_kernel(forward_weights, rows, activations)

        def backward(**gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            projections.fill(0)
            gradient_arguments = Arguments(self._signature, projections_gradient=projections, **gradients)
            backward_kernel(backward_weights, rows, activations, gradient_arguments)
            return atom_rows @ self._atom_weight.T, bond_rows @ self._bond_weight.T

        return backward
