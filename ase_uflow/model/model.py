"""The contents of a checkpoint: the flow, the proposer, the type scorer and their tables."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from .._utils.validation import make_value_error
from .architecture import Architecture
from .network import FlowNetwork, VelocityNetwork
from .proposer.network import Proposer
from .proposer.type_scorer import TypeScorer
from .proposer.vocabulary import Vocabulary
from .tables import SymmetryTables

type Backbones = Mapping[str, type[VelocityNetwork]]

BACKBONES: Backbones = {"transformer": FlowNetwork}
TYPE_EMBEDDING_PARAMETERS = ("conditioning.code.weight",)  # the flow's parameters that grow with the vocabulary


class Model(nn.Module):
    """The networks that `architecture` specifies. `backbones` maps `architecture.backbone` to the flow's class."""

    def __init__(
        self,
        architecture: Architecture,
        tables: SymmetryTables,
        vocabulary: Vocabulary,
        max_atoms: int,
        backbones: Backbones = BACKBONES,
    ) -> None:
        super().__init__()
        if architecture.backbone not in backbones:
            constraint = f"be {' or '.join(map(repr, backbones))}"
            advice = "A checkpoint with this backbone opens only in ase-uflow-train"
            raise make_value_error("backbone", constraint, architecture.backbone, advice)
        self.architecture, self.tables, self.vocabulary = architecture, tables, vocabulary
        self.max_atoms = max_atoms  # atoms in the largest primitive cell of the training data
        self.history: dict[str, Any] = {}  # network name -> settings and progress of its training runs
        self.ranking: dict[str, float] = {}  # coefficients from `ase-uflow-train calibrate`
        self.ranking_potential: str | None = None  # the potential for which `ranking` was fitted to these weights
        self.flow = backbones[architecture.backbone](architecture, tables, len(vocabulary.sites))
        self.proposer = Proposer(architecture, tables) if architecture.symmetry == "wyckoff" else None
        self.scorer = TypeScorer(architecture.scorer_width, tables, vocabulary) if architecture.scorer_width else None
