"""Exception classes, and the reasons for rejecting a structure. Invalid input raises `ValueError`."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from ase.atoms import Atoms


class UFlowError(RuntimeError):
    """Base class of the errors that are not caused by invalid input."""


class GenerationError(UFlowError):
    """The sample limit was reached before enough structures passed the geometry check.

    Attributes:
        structures: The valid structures that had not been returned yet.
        draws: The number of samples drawn, including the rejected ones.
    """

    def __init__(self, message: str, structures: Sequence[Atoms] = (), draws: int = 0) -> None:
        super().__init__(message)
        self.structures = list(structures)
        self.draws = draws


class PredictionError(UFlowError):
    """Every candidate failed during relaxation. `failures` holds one reason for each candidate."""

    def __init__(self, message: str, failures: Sequence[Failure] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)


class PotentialUnavailableError(UFlowError):
    """A potential is not installed, or its weights cannot be loaded."""


class ConstraintError(ValueError):
    """No structure of the formula satisfies the options. Repeating the call gives the same result."""


class SpacegroupError(ConstraintError):
    """No assignment of Wyckoff positions in the requested space group gives the composition."""


class FailureKind(StrEnum):
    """The category of a `Failure`. The values are stored in `info["failure_kind"]`."""

    OVERLAP = "overlap"  # two atoms are too close
    COLLAPSED = "collapsed"
    EXPLODED = "exploded"
    NOT_FINITE = "not_finite"
    CALCULATOR_ERROR = "calculator_error"  # the only kind that can be transient
    NOT_PURSUED = "not_pursued"
    OUTSIDE_TOP = "outside_top"
    POLYTYPE = "polytype"  # another stacking of a layer that is already in the ranking

    @property
    def prefix(self) -> str:
        """The documented text with which a `Failure` of this kind starts."""
        return _FAILURE_PREFIXES[self]


_FAILURE_PREFIXES = {
    FailureKind.OVERLAP: "collapsed",
    FailureKind.COLLAPSED: "collapsed",
    FailureKind.EXPLODED: "exploded",
    FailureKind.NOT_FINITE: "failed",
    FailureKind.CALCULATOR_ERROR: "failed",
    FailureKind.NOT_PURSUED: "not pursued",
    FailureKind.OUTSIDE_TOP: "outside the top",
    FailureKind.POLYTYPE: "outside the top",
}


class Failure(str):
    """The reason for rejecting a structure, as the string "<kind.prefix>[ <top>]: <detail>"."""

    kind: FailureKind
    detail: str
    top: int | None

    def __new__(cls, kind: FailureKind, detail: str, top: int | None = None) -> Self:
        prefix = f"{kind.prefix} {top}" if top else kind.prefix
        failure = super().__new__(cls, f"{prefix}: {detail}")
        failure.kind, failure.detail, failure.top = kind, detail, top
        return failure

    def __reduce__(self) -> tuple[Any, ...]:
        return Failure, (self.kind, self.detail, self.top)


class StructureError(ValueError):
    """A potential cannot evaluate a geometry. `failure` holds the reason."""

    def __init__(self, kind: FailureKind, detail: str) -> None:
        super().__init__(kind, detail)
        self.failure = Failure(kind, detail)

    def __str__(self) -> str:
        return self.failure.detail
