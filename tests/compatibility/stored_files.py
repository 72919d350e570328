"""Locations of the files that each release wrote, from five crystals built with ASE.

`toy_outputs.json` holds what version 0.3.0 computed from the checkpoint in the same directory, and
`optimizer_shapes.json` the optimizer state that it saved while fine-tuning that checkpoint.
"""

from pathlib import Path

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
VERSIONS = ("0.2.1", "0.3.0")
TOY_CHECKPOINT = STORED_DIRECTORY / "0.3.0/toy.safetensors"
TOY_DATASET = STORED_DIRECTORY / "0.3.0/toy.npz"
