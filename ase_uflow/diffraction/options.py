"""The keyword options of `solve` and `identify_phases`. The command line imports this module at start-up."""

from typing import Any, TypedDict

from .._utils.validation import make_value_error
from ..crystal.chemical_system import is_element_list
from ..generation.cell_constraint import CellLike
from ..generation.request import FormulaCountLike, RandomLike
from ..model.checkpoint.metadata import CheckpointLike
from ..prediction.option_types import CommonOptions, PotentialOption

DEFAULT_SOLVE_CANDIDATE_COUNT = 400
MAX_PHASES = 4


class SolveOptions(CommonOptions, total=False):
    """The options of `predict` that `solve` accepts, besides `n`."""

    z: FormulaCountLike
    top: int
    pressure_gpa: float
    spacegroup: int | str | None
    cell: CellLike
    disorder: bool
    max_atoms: int | None


class IdentifyOptions(TypedDict, total=False):
    """The options of `predict` that `identify_phases` accepts."""

    relaxer: PotentialOption
    rng: RandomLike
    checkpoint: CheckpointLike
    bf16: bool | None


def reject_element_list(formula: Any) -> None:
    """Raise a `ValueError` that points to `identify_phases` if `formula` is a list of elements."""
    if is_element_list(formula):
        advice = "For a list of elements, use identify_phases(pattern, elements=...) or ase-uflow identify"
        raise make_value_error("formula", "be a chemical formula", formula, advice)
