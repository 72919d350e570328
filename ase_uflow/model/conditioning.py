"""Embeddings of the flow's time-independent inputs: chemistry, atom order and symmetry."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..crystal.constants import ELEMENT_COUNT, GROUP_COUNT
from .architecture import Architecture
from .layers import make_embedding, make_mlp
from .tables import DESCRIPTOR_COUNT, MULTIPLICITY_TABLE_SIZE, SymmetryTables
from .tokens import Tokens

CRYSTAL_SYSTEM_COUNT = 8  # including 0, which means unconditioned
SITE_GEOMETRY_WIDTH = 12  # a site's origin (3,) and its flattened projector (9,)
ELEMENT_EMBEDDING_STD = 0.5


class ConditioningEmbeddings(NamedTuple):
    """The embeddings that are constant along a trajectory."""

    tokens: Tensor  # (tokens, width)
    crystals: Tensor  # (crystals, width)


class Conditioning(nn.Module):
    """Embeds the signals of the paper's section 2.3, the Wyckoff label and the structure type.

    `code_count` is the number of orbits in the vocabulary of structure types.
    """

    def __init__(self, architecture: Architecture, tables: SymmetryTables, code_count: int) -> None:
        super().__init__()
        self.architecture = architecture
        width = architecture.width
        self.element = make_embedding(ELEMENT_COUNT, architecture.element_width, std=ELEMENT_EMBEDDING_STD)
        self.chemistry = nn.Linear(architecture.element_width + DESCRIPTOR_COUNT * architecture.chemistry, width)
        if architecture.ordering:
            self.order_index = make_embedding(architecture.max_orbits + 1, width)
            self.site_rank = make_embedding(architecture.max_orbits + 1, width)
            self.element_count = make_embedding(architecture.max_atoms + 1, width)
        if architecture.formula_embedding:
            self.formula = make_mlp(ELEMENT_COUNT, width, width)
        if architecture.symmetry != "none":
            self.crystal_system = make_embedding(CRYSTAL_SYSTEM_COUNT, width)
        if architecture.symmetry == "wyckoff":
            self.site = make_embedding(len(tables.multiplicity), width)
            self.site_geometry = nn.Linear(SITE_GEOMETRY_WIDTH, width)
            self.multiplicity = make_embedding(MULTIPLICITY_TABLE_SIZE, width)
            self.atom_count = make_embedding(architecture.max_atoms + 1, width)
            self.group = make_embedding(GROUP_COUNT, width)
            self.label = make_mlp(width, 2 * width, width)
        if architecture.code_width:
            self.code = make_embedding(1 + code_count, architecture.code_width, std=0.0)
            self.code_projection = nn.Linear(architecture.code_width + 1, width, bias=False)

    def forward(self, tokens: Tokens) -> ConditioningEmbeddings:
        architecture = self.architecture
        element = self.element(tokens.numbers)
        features = torch.cat([element, tokens.descriptors], dim=1) if architecture.chemistry else element
        per_token = self.chemistry(features)
        per_crystal = per_token.new_zeros(len(tokens.token_counts), architecture.width)
        if architecture.ordering:
            per_token = per_token + self.order_index(tokens.order_index) + self.site_rank(tokens.site_rank)
            per_token = per_token + self.element_count(tokens.element_count)
        if architecture.formula_embedding:
            per_crystal = per_crystal + self.formula(tokens.fractions)
        if architecture.symmetry != "none":
            per_crystal = per_crystal + self.crystal_system(tokens.systems)
        if architecture.symmetry == "wyckoff":
            geometry = self.site_geometry(torch.cat([tokens.origin, tokens.projector.flatten(1)], dim=1))
            per_token = per_token + self.site(tokens.sites) + self.multiplicity(tokens.multiplicity) + geometry
            if architecture.code_width:
                has_code = (tokens.codes > 0)[:, None]
                code = torch.cat([self.code(tokens.codes) * has_code, has_code], dim=1)
                per_token = per_token + self.code_projection(code)
            size_and_group = self.atom_count(tokens.atom_counts) + self.group(tokens.groups)
            per_crystal = per_crystal + size_and_group
            per_crystal = per_crystal + self.label(tokens.average_by_crystal(per_token) + size_and_group)
        return ConditioningEmbeddings(per_token, per_crystal)
