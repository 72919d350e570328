"""The keyword options of `screen_system`. The command line imports this module at start-up: keep it light."""

from ..prediction.option_types import CommonOptions, PotentialOption


class HullOptions(CommonOptions, total=False):
    """The options of `predict` that `screen_system` accepts. The others could exclude the lowest enthalpy."""

    n: int
    top: int
    pressure_gpa: float
    ranker: PotentialOption
    relax_all: bool
