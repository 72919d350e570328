"""The settings of an evaluation, and the form of its results."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ase.atoms import Atoms

from ase_uflow.crystal.composition import Composition, parse_formula
from ase_uflow.model.checkpoint.metadata import compute_digest
from ase_uflow.prediction.option_records import create_record
from ase_uflow.prediction.options import Options
from ase_uflow.search.probability import FEATURE_NAMES

type Row = dict[str, Any]  # the result for one target, as stored in the log
type ModelInput = Literal["formula", "contents", "cell"]


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig:
    """Everything apart from the targets that the scores depend on.

    Attributes:
        protocol: A key of `scoring.PROTOCOLS`.
        options: The options of each prediction.
        model_input: What the model receives: the reduced "formula", the atom counts of the primitive cell
            ("contents"), or the reduced formula and the "cell".
        symmetry: Whether the generator is conditioned on proposed symmetry labels.
        instantaneous: Whether sampling uses the instantaneous velocity.
        control_dataset: A prepared data set for the control, which substitutes elements into its training structures.
        select_relaxer: Whether each target uses the default relaxer for its elements instead of `options.relaxer`.
    """

    protocol: str
    options: Options
    model_input: ModelInput = "contents"
    symmetry: bool = True
    instantaneous: bool = False
    control_dataset: Path | None = None
    select_relaxer: bool = False

    def to_record(self) -> dict[str, Any]:
        """Return the settings under the keys of a log's header. A file is represented by a digest of its contents."""
        features = {"features": list(FEATURE_NAMES)} if self.protocol == "calibration" else {}
        return features | {
            "name": self.protocol,
            "options": create_record(self.options),
            "given": self.model_input,
            "symmetry": self.symmetry,
            "instantaneous": self.instantaneous,
            "control": self.control_dataset and compute_digest(self.control_dataset),
        }

    def create_query(self, target: Atoms) -> tuple[Composition, Options]:
        """Return the composition and the options with which `target` is predicted."""
        composition = parse_formula(target)
        options = self.options
        if self.select_relaxer:
            options = replace(options, relaxer=None, atomic_numbers=composition.counts)
        if self.model_input == "contents":
            return composition, replace(options, z=1, supercells=False)
        return composition.reduced, replace(options, cell=target.cell if self.model_input == "cell" else None)
