"""Builders that the training tests share."""

import ase.io
import torch

from ase_uflow.model.checkpoint.serialization import load_model
from ase_uflow.training.data.prepare import prepare_dataset

UNAVAILABLE_PACKAGES = "ase spglib pymatgen scipy typer rich chgnet loky gemmi psutil matplotlib threadpoolctl"
# Python statements after which importing a package that GPU nodes lack raises ImportError
BLOCK_IMPORTS = f"import sys; sys.modules.update(dict.fromkeys({UNAVAILABLE_PACKAGES.split()}));"
TINY_RECIPE = """
extends = "mp20"
[model]
width = 48
depth = 2
heads = 2
proposer_width = 16
[flow]
batch = 32
substitution = 0.0
meanflow_from = 0.6
[proposer]
batch = 32
substitution = 0.0
"""


def build_dataset(structures, directory):
    ase.io.write(directory / "structures.extxyz", structures)
    return prepare_dataset([directory / "structures.extxyz"], workers=1)[0]


def load_flat_weights(path):
    return torch.cat([tensor.flatten() for tensor in load_model(path, torch.device("cpu")).state_dict().values()])
