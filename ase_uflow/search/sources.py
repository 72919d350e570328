"""The `CandidateSource` protocol, and the sources whose structures do not depend on the pool."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from ase.atoms import Atoms

from .candidate import Candidate
from .context import RelaxationContext
from .pool import CandidatePool


class CandidateSource(Protocol):
    """Proposes candidates for a pool.

    Attributes:
        origin: The `origin` of the candidates that the source proposes.
    """

    origin: str

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        """Return the next batch, which the caller adds to `pool`.

        An empty batch means that an attempt produced no candidate, and that the source may be called again. None
        means that there is nothing to attempt for the current contents of `pool`.
        """
        ...


class GeneratorSource(CandidateSource):
    """Proposes one of the generator's `batches` per call. `batches` is consumed lazily."""

    origin = "generator"

    def __init__(self, batches: Iterable[Sequence[Atoms]], context: RelaxationContext) -> None:
        self._batches = iter(batches)
        self._context = context

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        structures = next(self._batches, None)
        return None if structures is None else self._context.create_candidates(structures, self.origin)


class StructureSource(CandidateSource):
    """Proposes all `structures` in the first call."""

    def __init__(self, structures: Iterable[Atoms], context: RelaxationContext, origin: str = "provided") -> None:
        self.origin = origin
        self._structures = list(structures)
        self._context = context

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        structures, self._structures = self._structures, []
        return self._context.create_candidates(structures, self.origin) or None
