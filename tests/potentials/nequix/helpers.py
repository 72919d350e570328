"""Writes small Nequix models. The parity test loads one with the reference package, which verifies the layout."""

import json

import numpy as np

from ase_uflow.potentials.registry import MATERIALS_PROJECT_ELEMENTS

CONFIG = {
    "atomic_numbers": sorted(MATERIALS_PROJECT_ELEMENTS),
    "cutoff": 5.0,
    "hidden_irreps": "12x0e + 4x1o + 3x2e + 2x3o",
    "lmax": 3,
    "n_layers": 3,
    "radial_basis_size": 8,
    "radial_mlp_size": 8,
    "radial_mlp_layers": 2,
    "radial_polynomial_p": 6.0,
    "mlp_init_scale": 4.0,
    "index_weights": False,
    "layer_norm": True,
    "shift": -4.3,
    "scale": 0.8,
    "avg_n_neighbors": 9.0,
}
# For each layer: the radial network, the input matrices, the output matrices, the skip matrices and the norm's scales
LAYER_SHAPES = [
    [(8, 8), (8, 8), (8, 356)],
    [(89, 89), (89, 21), (89, 4), (89, 3), (89, 2), (89, 21), (21,), (4,), (3,), (2,)],
    [(8, 8), (8, 8), (8, 105)],
    [(12, 12), (4, 4), (3, 3), (2, 2), (21, 21), (28, 4), (30, 3), (26, 2)],
    [(12, 21), (4, 4), (3, 3), (2, 2), (21,), (4,), (3,), (2,)],
    [(8, 8), (8, 8), (8, 21)],
    [(12, 12), (4, 4), (3, 3), (2, 2), (21, 12), (12, 12), (12,)],
]


def write_random_weights(path, seed, **config_overrides):
    """Write a model of `CONFIG` with weights drawn from `seed` to `path`, and return `path`."""
    rng = np.random.default_rng(seed)
    with path.open("wb") as stream:
        stream.write(json.dumps(CONFIG | config_overrides).encode() + b"\n")
        for shape in (89,), *(shape for shapes in LAYER_SHAPES for shape in shapes), (12, 1):
            values = rng.uniform(2, 5, shape) if len(shape) == 1 else rng.normal(size=shape)
            np.save(stream, values.astype(np.float32))
    return path
