"""The options of `scan_pressure`. This module imports neither torch nor pymatgen."""

from ..generation.request import FormulaCountLike
from ..prediction.option_types import CommonOptions


class ScanOptions(CommonOptions, total=False):
    """The options of `predict`, except `top`, `pressure_gpa`, `cell`, `order` and `ranker`."""

    n: int
    z: FormulaCountLike
    spacegroup: int | str | None
    relax_all: bool
