"""`SearchResult`: the ranking that a search returns, with its history and its convergence."""

from __future__ import annotations  # `inspect.signature` must not evaluate the lazily imported `Figure`

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .. import info_keys
from .._utils.validation import PathLike
from ..crystal.similarity import SIMILARITY
from ..prediction.ranking import Ranking
from ..reporting.columns import MEV_PER_EV

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class ConvergenceConfig:
    """The criteria of `SearchResult.converged`.

    Attributes:
        min_hit_count: The independent starts that must have reached the lowest structure.
        min_evaluation_count: The evaluations that must have followed its discovery.
        min_evaluation_fraction: The same, as a fraction of all evaluations.
    """

    min_hit_count: int = 5
    min_evaluation_count: int = 500
    min_evaluation_fraction: float = 0.5


CONVERGENCE = ConvergenceConfig()


class HistoryEntry(NamedTuple):
    """The effort up to a new lowest enthalpy (eV/atom), and the source that found it."""

    evaluations: int
    seconds: float
    enthalpy_per_atom: float
    source: str


@dataclass(frozen=True, repr=False, kw_only=True)
class SearchResult(Ranking):
    """A `Ranking` by enthalpy. The effort includes that of the calls that this one resumed.

    Attributes:
        history: An entry for the result of `predict`, and one for each lower enthalpy after it.
        evaluations: The number of evaluations of the potential.
        seconds: The wall time.
        interrupted: Whether Ctrl-C ended the search.
    """

    history: list[HistoryEntry]
    evaluations: int
    seconds: float
    interrupted: bool

    @property
    def hits(self) -> int:
        """The number of independent starts that relaxed to the first structure. Mutations are not independent."""
        return self[0].info[info_keys.CANDIDATES]

    @property
    def _discovery(self) -> HistoryEntry:
        """The first entry whose enthalpy is degenerate with the lowest."""
        max_enthalpy = self.history[-1].enthalpy_per_atom + SIMILARITY.degenerate_enthalpy_ev_per_atom
        return next(entry for entry in self.history if entry.enthalpy_per_atom < max_enthalpy)

    @property
    def converged(self) -> bool:
        """Whether independent starts keep reaching the first structure, and nothing lower has appeared for long."""
        config = CONVERGENCE
        min_count = max(config.min_evaluation_count, config.min_evaluation_fraction * self.evaluations)
        return self.hits >= config.min_hit_count and self.evaluations - self._discovery.evaluations >= min_count

    @property
    def footnotes(self) -> list[str]:
        """The lines below the table: the effort, the convergence and any warnings."""
        discovery = self._discovery
        gain = MEV_PER_EV * (self.history[0].enthalpy_per_atom - self.history[-1].enthalpy_per_atom)
        finding = "nothing below the result of predict"
        if discovery is not self.history[0]:
            finding = f"{gain:.1f} meV/atom below predict after {discovery.evaluations:,} ({discovery.source})"
        status = "Converged" if self.converged else "Interrupted" if self.interrupted else "Not converged"
        return [
            f"{self.evaluations:,} evaluations in {self.seconds:.0f} s: {finding}",
            f"{status}: {self.hits} independent start{'s' * (self.hits != 1)} reached the first structure",
            *Ranking(self.structures, [], self.potential, self.pressure_gpa).footnotes,
        ]

    def plot_history(self, path: PathLike | None = None) -> Figure:
        """Return a matplotlib figure of the lowest enthalpy against the evaluations, and save it to `path` if given."""
        from ..reporting.history_plot import plot_history  # matplotlib is slow to import

        evaluations, _, enthalpies, sources = zip(*self.history, strict=True)
        return plot_history(evaluations, enthalpies, sources, self.evaluations, title=self.title, path=path)
