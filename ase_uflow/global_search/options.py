"""The options and the budget of `search_structures`. This module imports neither torch nor pymatgen."""

import math
from typing import NamedTuple

from .._utils.validation import validate_positive_integer, validate_positive_number
from ..generation.cell_constraint import CellLike
from ..generation.request import FormulaCountLike
from ..prediction.option_types import CommonOptions

DEFAULT_TIME_LIMIT_SECONDS = 60.0


class SearchOptions(CommonOptions, total=False):
    """The options of `predict`, except `order`, `ranker` and `relax_all`."""

    n: int
    z: FormulaCountLike
    top: int
    pressure_gpa: float
    spacegroup: int | str | None
    cell: CellLike


class Budget(NamedTuple):
    """The limits of one call. Each is infinite if it does not apply."""

    seconds: float
    evaluation_count: float


def resolve_budget(time_limit: float | None, max_evaluations: int | None) -> Budget:
    """Return the validated limits, or `DEFAULT_TIME_LIMIT_SECONDS` if both are None."""
    if time_limit is None and max_evaluations is None:
        return Budget(DEFAULT_TIME_LIMIT_SECONDS, math.inf)
    return Budget(
        math.inf if time_limit is None else validate_positive_number("time_limit", time_limit),
        math.inf if max_evaluations is None else validate_positive_integer("max_evaluations", max_evaluations),
    )
