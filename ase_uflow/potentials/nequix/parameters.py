"""Reads a `.nqx` file: a line of JSON, then the arrays of the network, each as `numpy.save` writes it."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from .radial import tabulate_radial_network

CHANNEL_BLOCK_SIZE = 8  # the convolution's channel counts are padded with zeros to a multiple of this


class CouplingPath(NamedTuple):
    """One term of the tensor product of a neighbour's features with the harmonics of the edge."""

    input_degree: int
    harmonic_degree: int
    output_degree: int
    channel_count: int
    output_offset: int  # its first channel among the messages of `output_degree`
    radial_offset: int  # its first column in the radial table


class LayerParameters[Array](NamedTuple):
    """The weights of one layer, with the normalisation factors multiplied in. Each list is indexed by degree."""

    paths: tuple[CouplingPath, ...]
    radial_table: Array  # (rows, the channels of all paths)
    input_matrices: list[Array]  # from the features to the convolution's input
    output_matrices: list[Array]  # from the summed messages to the outputs, whose scalars include the gates
    skip_matrices: list[Array]  # from the features to the outputs, for the degrees that both have
    norm_scales: list[Array]


class NequixParameters(NamedTuple):
    """A network as numpy arrays."""

    numbers: np.ndarray  # (species,) sorted atomic numbers
    element_energies: np.ndarray  # (species,) eV
    cutoff_angstrom: float
    max_degree: int
    layers: list[LayerParameters[np.ndarray]]
    readout: np.ndarray  # (scalar channels,) eV


def _read_array(stream: io.BytesIO, *shape: int) -> np.ndarray:
    array = np.lib.format.read_array(stream, allow_pickle=False)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"an array must be finite and have the shape {shape}; got {array.shape}")
    return array.astype(float)


def _read_linear(stream: io.BytesIO, input_counts: Sequence[int], output_counts: Sequence[int]) -> list[np.ndarray]:
    """Read an equivariant linear layer, which has a matrix for each degree that its input and its output both have."""
    shapes = zip(input_counts, output_counts, strict=False)
    return [_read_array(stream, *shape) / np.sqrt(shape[0]) for shape in shapes]


def _parse_channel_counts(irreps: str) -> list[int]:
    """Return the channel count of each degree in `irreps`, such as [128, 64] for "128x0e + 64x1o"."""
    terms = re.findall(r"(\d+)x(\d+[eo])", irreps)
    if not terms or [kind for _, kind in terms] != [f"{degree}{'eo'[degree % 2]}" for degree in range(len(terms))]:
        raise ValueError(f"hidden_irreps must list 0e, 1o, 2e and so on in order; got {irreps!r}")
    return [int(count) for count, _ in terms]


def _pad_channels(array: np.ndarray) -> np.ndarray:
    return np.pad(array, ((0, 0), (0, -array.shape[1] % CHANNEL_BLOCK_SIZE)))


def _pad_path_channels(array: np.ndarray, channel_counts: Sequence[int]) -> np.ndarray:
    """Pad each of the consecutive groups of `channel_counts` columns of `array`."""
    return np.hstack([_pad_channels(group) for group in np.hsplit(array, np.cumsum(channel_counts)[:-1])])


def _list_paths(input_counts: Sequence[int], max_degree: int, output_degree_count: int) -> tuple[CouplingPath, ...]:
    """Return the paths that conserve parity, in the order of the file's weights, for padded `input_counts`."""
    paths, radial_offset = [], 0
    for output_degree in range(output_degree_count):
        output_offset = 0
        for (degree, count), harmonic_degree in product(enumerate(input_counts), range(max_degree + 1)):
            if output_degree in range(abs(degree - harmonic_degree), degree + harmonic_degree + 1, 2):
                paths.append(CouplingPath(degree, harmonic_degree, output_degree, count, output_offset, radial_offset))
                output_offset += count
                radial_offset += count
    return tuple(paths)


def _read_layer(
    stream: io.BytesIO, config: Mapping[str, Any], input_counts: Sequence[int], hidden_counts: Sequence[int]
) -> LayerParameters[np.ndarray]:
    """Read the layer that maps features with `input_counts` channels of each degree to `hidden_counts`."""
    output_counts = [sum(hidden_counts), *hidden_counts[1:]]  # one scalar gate for each channel of a higher degree
    padded_counts = [count + -count % CHANNEL_BLOCK_SIZE for count in input_counts]
    paths = _list_paths(padded_counts, config["lmax"], len(output_counts))
    path_counts = [input_counts[path.input_degree] for path in paths]
    message_counts = [
        [count for path, count in zip(paths, path_counts, strict=True) if path.output_degree == degree]
        for degree in range(len(output_counts))
    ]
    sizes = [config["radial_basis_size"], *[config["radial_mlp_size"]] * config["radial_mlp_layers"], sum(path_counts)]
    radial_matrices = [_read_array(stream, *shape) for shape in pairwise(sizes)]
    radial_matrices[-1] = _pad_path_channels(radial_matrices[-1], path_counts) / np.sqrt(config["avg_n_neighbors"])
    input_matrices = _read_linear(stream, input_counts, input_counts)
    output_matrices = _read_linear(stream, list(map(sum, message_counts)), output_counts)
    return LayerParameters(
        paths=paths,
        radial_table=tabulate_radial_network(radial_matrices, config["cutoff"], config["radial_polynomial_p"]),
        input_matrices=list(map(_pad_channels, input_matrices)),
        output_matrices=[
            _pad_path_channels(matrix.T, counts).T
            for matrix, counts in zip(output_matrices, message_counts, strict=True)
        ],
        skip_matrices=_read_linear(stream, input_counts, output_counts),
        norm_scales=[_read_array(stream, count) for count in output_counts],
    )


def parse_parameters(content: bytes) -> NequixParameters:
    """Parse the `content` of a `.nqx` file. Raise `ValueError` if it is invalid or has an unsupported architecture."""
    stream = io.BytesIO(content)
    try:
        config = json.loads(stream.readline())
        for name, expected in ("index_weights", False), ("layer_norm", True):
            if config[name] != expected:
                raise ValueError(f"{name} must be {expected}; got {config[name]!r}")
        numbers = np.sort(config["atomic_numbers"])
        hidden_counts = _parse_channel_counts(config["hidden_irreps"])
        element_energies = _read_array(stream, len(numbers)) + config["shift"]
        channel_counts = [[len(numbers)], *[hidden_counts] * (config["n_layers"] - 1), hidden_counts[:1]]
        layers = [_read_layer(stream, config, *counts) for counts in pairwise(channel_counts)]
        (readout,) = _read_linear(stream, hidden_counts[:1], [1])
        readout = readout[:, 0] * config["scale"]
    except (KeyError, TypeError) as error:
        raise ValueError(f"the first line must be a Nequix configuration; got {error!r}") from error
    return NequixParameters(numbers, element_energies, float(config["cutoff"]), config["lmax"], layers, readout)
