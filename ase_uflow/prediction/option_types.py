"""The options as keyword types for editors and type checkers. A test holds them equal to the fields of `Options`."""

from typing import TypedDict

from ase.calculators.calculator import BaseCalculator

from .._utils.validation import PathLike
from ..generation.cell_constraint import CellLike
from ..generation.request import FormulaCountLike, RandomLike
from ..model.checkpoint.metadata import CheckpointLike

type PotentialOption = str | BaseCalculator | None


class CommonOptions(TypedDict, total=False):
    """The options that every task accepts. Each task extends this class with its other options."""

    relaxer: PotentialOption
    fmax: float
    max_steps: int
    supercells: bool
    rng: RandomLike
    checkpoint: CheckpointLike
    steps: int
    templates: PathLike | None
    bf16: bool | None


class PredictOptions(CommonOptions, total=False):
    """All options, as `predict` and `screen` accept them."""

    n: int
    z: FormulaCountLike
    top: int
    pressure_gpa: float
    spacegroup: int | str | None
    cell: CellLike
    order: str | None
    ranker: PotentialOption
    relax_all: bool
    disorder: bool
    max_atoms: int | None
