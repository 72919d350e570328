"""The conditions and stopping criteria of a relaxation."""

from dataclasses import dataclass

from .._utils.validation import validate_positive_integer, validate_positive_number
from ..crystal.conditions import validate_pressure


@dataclass(frozen=True)
class RelaxationSettings:
    """The settings of one relaxation, validated on construction.

    Attributes:
        pressure_gpa: The external pressure.
        fmax: The convergence threshold in eV/Å, for the forces on the atoms and on the cell.
        max_steps: The maximum number of steps after the first evaluation.
        fixed_cell: Whether only the positions are relaxed.
    """

    pressure_gpa: float = 0.0
    fmax: float = 0.02
    max_steps: int = 300
    fixed_cell: bool = False

    def __post_init__(self) -> None:
        validate_pressure(self.pressure_gpa)
        validate_positive_number("fmax", self.fmax)
        validate_positive_integer("max_steps", self.max_steps)
