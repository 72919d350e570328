"""`RecordingPotential`: records the evaluations of another potential."""

from collections.abc import Sequence

from ..errors import Failure
from .base import Configuration, Evaluation, Potential


class RecordingPotential(Potential):
    """Delegates to `base` in this process, because a worker's copy would keep its own records.

    Attributes:
        records: Each structure that `try_evaluate` has been given, with the result.
    """

    supports_workers = False

    def __init__(self, base: Potential) -> None:
        self.base = base
        self.is_builtin = base.is_builtin
        self.batch_size = base.batch_size
        self.records: list[tuple[Configuration, Evaluation | Failure]] = []

    @property
    def name(self) -> str:
        return self.base.name

    def evaluate(self, batch: Sequence[Configuration]) -> list[Evaluation]:
        return self.base.evaluate(batch)

    def try_evaluate(self, batch: Sequence[Configuration]) -> list[Evaluation | Failure]:
        results = self.base.try_evaluate(batch)
        self.records += zip(batch, results, strict=True)
        return results

    def is_equivalent(self, other: Potential) -> bool:
        return self.base.is_equivalent(other)

    def reset(self) -> None:
        self.base.reset()

    def detect_spurious_minimum(self, minimum: Configuration) -> Failure | None:
        return self.base.detect_spurious_minimum(minimum)
