"""`Solution`: the ranking that `solve` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ase.atoms import Atoms

from .. import info_keys
from .._utils.validation import PathLike
from ..prediction.ranking import Ranking
from ..reporting.conventional_cell import compute_lattice_parameters
from .mixture import Mixture, describe_phase, describe_radiation, format_unexplained_peaks
from .peaks import ProcessedPattern
from .profile import Refinement, compute_total_profile, find_unexplained_peaks

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, kw_only=True)
class Solution(Ranking):
    """A `Ranking` by a score that combines the fit to a powder pattern, the prior and the enthalpy.

    Attributes:
        pattern: The observed pattern, without the peaks of any impurities.
        refinement: The profile refinement of the first structure.
        unsolved_reasons: A message for each criterion that the first structure fails; empty if it is solved.
        is_wavelength_assumed: Whether neither the caller nor the file specified the wavelength.
        mixture: The joint refinement of the main phase and its impurities, or None if no impurity was identified.
    """

    pattern: ProcessedPattern
    refinement: Refinement
    unsolved_reasons: list[str]
    is_wavelength_assumed: bool
    mixture: Mixture | None = None
    order: str = "fit"

    @property
    def impurities(self) -> list[Atoms]:
        """The further phases that the pattern shows, each with `info["weight_fraction"]`."""
        return [] if self.mixture is None else self.mixture.phases[1:]

    @property
    def solved(self) -> bool:
        """Whether the first structure explains the pattern. If not, the structures are only the closest fits."""
        return not self.unsolved_reasons

    @property
    def unexplained(self) -> list[tuple[float, float]]:
        """(2θ in degrees, relative height) of the observed peaks that no identified phase has, highest first."""
        if self.mixture is not None:
            return self.mixture.unexplained
        return find_unexplained_peaks(self.pattern, self.refinement)

    @property
    def conventional_cell(self) -> list[float]:
        """The lattice parameters of the first structure: a, b, c in Å, and α, β, γ in degrees."""
        return compute_lattice_parameters(self[0])

    @property
    def title(self) -> str:
        radiation = describe_radiation(self.pattern, self.is_wavelength_assumed)
        return f"{'' if self.solved else 'NOT SOLVED: '}{super().title}; {radiation}"

    @property
    def footnotes(self) -> list[str]:
        if self.solved:
            footnotes = [
                "First cell: {:.4f}, {:.4f}, {:.4f} Å; {:.2f}°, {:.2f}°, {:.2f}°".format(*self.conventional_cell)
            ]
        else:
            footnotes = list(self.unsolved_reasons)
        footnotes += [f"Impurity: {describe_phase(atoms)}" for atoms in self.impurities]
        return footnotes + format_unexplained_peaks(self.unexplained) + super().footnotes

    def plot(self, path: PathLike | None = None) -> Figure:
        """Return a matplotlib figure of the measured and calculated patterns, and save it to `path` if not None."""
        if self.mixture is not None:
            return self.mixture.plot(path, title=self.title)
        from ..reporting.pattern_plot import plot_pattern_fit  # matplotlib is slow to import

        info = self[0].info
        name = f"{info[info_keys.SPACEGROUP_SYMBOL]} {info.get(info_keys.STRUCTURE_TYPE, '')}".strip()
        return plot_pattern_fit(
            self.pattern.two_theta,
            self.pattern.counts,
            compute_total_profile(self.pattern, self.refinement),
            [("", self.refinement.reflection_angles)],
            [angle for angle, _ in self.unexplained],
            label=f"{name}, fit {info[info_keys.FIT]:.3f}",
            title=self.title,
            path=path,
        )
