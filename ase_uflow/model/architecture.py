"""The hyperparameters that determine a checkpoint's networks."""

from dataclasses import dataclass
from typing import Literal

from .._utils.validation import make_value_error, validate_positive_integer

MAX_SIZE_LIMIT = 255  # atom and orbit counts are stored in one byte


@dataclass(frozen=True)
class Architecture:
    """Network hyperparameters. The defaults are the paper's; the field names are checkpoint and recipe keys."""

    backbone: Literal["transformer", "gnn"] = "transformer"  # the GNN is defined in `training`, for comparison
    representation: Literal["cartesian", "fractional"] = "cartesian"
    # "system" is the paper's crystal-system token; "wyckoff" adds the full label and its proposer.
    symmetry: Literal["none", "system", "wyckoff"] = "system"
    ordering: bool = True  # whether atoms are in canonical order, with embeddings of that order
    formula_embedding: bool = True
    chemistry: bool = True  # whether each token includes its element's four descriptors
    width: int = 768
    depth: int = 12
    heads: int = 12
    mlp_ratio: int = 4
    element_width: int = 32
    shared_modulation: bool = False  # whether all blocks share one adaptive-norm projection
    proposer_width: int = 192
    code_width: int = 0  # size of the flow's learned code for each orbit of each structure type; 0 disables codes
    scorer_width: int = 0  # size of the type scorer's latent space; 0 disables the scorer
    reassignment: bool = False  # whether known types are also proposed with one element on some orbits of another
    # The sizes of the count embeddings. Checkpoint formats 1 and 2 do not store them, and have these defaults.
    max_atoms: int = 52  # in a primitive cell
    max_orbits: int = 52  # tokens of one crystal: its orbits, or its atoms if it has no label

    def __post_init__(self) -> None:
        for name in "max_atoms", "max_orbits":
            validate_positive_integer(name, getattr(self, name), maximum=MAX_SIZE_LIMIT)
        if self.symmetry == "wyckoff" and self.representation != "fractional":
            raise make_value_error("representation", "be 'fractional' if symmetry is 'wyckoff'", self.representation)
        if self.symmetry == "wyckoff" and not self.ordering:
            raise make_value_error("ordering", "be True if symmetry is 'wyckoff'", self.ordering)
        if self.code_width and self.symmetry != "wyckoff":
            raise make_value_error("symmetry", "be 'wyckoff' if code_width is positive", self.symmetry)
        if self.scorer_width and not self.code_width:
            raise make_value_error("code_width", "be positive if scorer_width is positive", self.code_width)
        if self.reassignment and not self.scorer_width:
            raise make_value_error("scorer_width", "be positive if reassignment is True", self.scorer_width)
        if self.backbone == "gnn" and self.representation != "fractional":
            raise make_value_error("representation", "be 'fractional' if backbone is 'gnn'", self.representation)
        if self.backbone == "gnn" and self.symmetry == "wyckoff":
            raise make_value_error("symmetry", "be 'none' or 'system' if backbone is 'gnn'", self.symmetry)
        if self.width % self.heads:
            raise make_value_error("width", f"be a multiple of heads={self.heads}", self.width)
