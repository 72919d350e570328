"""Nequix as a built-in potential."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from ase.data import chemical_symbols

from ..._utils.devices import use_deterministic_algorithms
from ..._utils.jit.compiler import is_compilation_permitted
from ..._utils.validation import PathLike, make_value_error
from ...errors import PotentialUnavailableError
from ..symmetry_graph import SymmetryGraph
from ..symmetry_reduced import GraphOutput, SymmetryReducedCalculator
from .convolution import Convolution, TorchConvolution
from .download import WEIGHTS_ENVIRONMENT_VARIABLE, fetch_weights
from .fused_convolution import FusedConvolution
from .model import NequixModel
from .parameters import parse_parameters

_MODELS: dict[tuple[str, torch.device], NequixModel] = {}  # by the SHA-256 of the file, and the device


def _load_model(weights: str | None, device: torch.device, expected_sha256: str | None) -> tuple[NequixModel, str]:
    """Return the model in the file `weights`, by default the published one, and the file's SHA-256."""
    if expected_sha256 and (expected_sha256, device) in _MODELS:
        return _MODELS[expected_sha256, device], expected_sha256
    path = Path(weights) if weights else fetch_weights()
    if not path.is_file():
        raise make_value_error(f"weights (or {WEIGHTS_ENVIRONMENT_VARIABLE})", "be the path of a .nqx file", weights)
    content = path.read_bytes()
    sha256 = hashlib.sha256(content).hexdigest()
    if expected_sha256 not in (None, sha256):
        raise PotentialUnavailableError(f"{path}: the SHA-256 must be {expected_sha256}, as first loaded; got {sha256}")
    if (sha256, device) not in _MODELS:
        try:
            parameters = parse_parameters(content)
        except ValueError as error:
            raise ValueError(
                f'{path}: weights must be a complete Nequix model ({error}). "ase-uflow fetch-weights" downloads one'
            ) from error
        _MODELS[sha256, device] = NequixModel(parameters, device)
    return _MODELS[sha256, device], sha256


class NequixCalculator(SymmetryReducedCalculator):
    """Nequix OAM. See `calculators.nequix_oam` for `weights`.

    `sha256` is the checksum that the file must have. A pickled copy passes it, so that a worker process neither loads
    other weights than its parent nor reads its own environment.
    """

    def __init__(
        self, registry_name: str, device: torch.device, *, weights: PathLike | None = None, sha256: str | None = None
    ) -> None:
        if sha256 is None:
            weights = weights or os.environ.get(WEIGHTS_ENVIRONMENT_VARIABLE)
        weights = str(Path(weights).expanduser().resolve()) if weights else None
        self.model, sha256 = _load_model(weights, device, sha256)
        super().__init__(registry_name, device, weights=weights, sha256=sha256)
        self.cutoff_angstrom = self.model.cutoff_angstrom
        is_fused = device.type == "cpu" and is_compilation_permitted()
        self.convolution_class: type[Convolution] = FusedConvolution if is_fused else TorchConvolution

    def compute_energy_and_edge_gradients(self, graphs: Sequence[SymmetryGraph]) -> list[GraphOutput]:
        if missing := {number for graph in graphs for number in graph.numbers.tolist()} - set(self.model.numbers):
            symbols = ", ".join(chemical_symbols[number] for number in sorted(missing))
            raise ValueError(f"elements must be among those of the weights of {self.registry_name}; got {symbols}")
        with use_deterministic_algorithms(self.device):
            energies, gradients = self.model(graphs, self.convolution_class)
        node_offsets = np.cumsum([len(graph.numbers) for graph in graphs[:-1]], dtype=int)
        edge_offsets = np.cumsum([len(graph.edges.vectors) for graph in graphs[:-1]], dtype=int)
        return list(map(GraphOutput, np.split(energies, node_offsets), np.split(gradients, edge_offsets), strict=True))
