"""`Mixture`: the result of `identify_phases`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from ase.atoms import Atoms

from .. import info_keys
from .._utils.validation import PathLike
from ..crystal.classification import classify_structure
from ..crystal.composition import parse_formula
from ..reporting.columns import Row, build_row, format_rows
from ..reporting.tables import format_html_table, format_text_table
from .acceptance import find_failed_mixture_criteria
from .mixture_profile import MixtureModel
from .peaks import ProcessedPattern
from .profile import compute_rwp, compute_total_profile, find_unexplained_peaks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_LISTED_PEAKS = 10


def format_unexplained_peaks(peaks: list[tuple[float, float]]) -> list[str]:
    """Return a footnote that lists the first of `peaks`, each (2θ, relative height), or none if `peaks` is empty."""
    listed = ", ".join(f"{angle:.2f}° ({height:.0%})" for angle, height in sorted(peaks[:MAX_LISTED_PEAKS]))
    remainder = f" and {len(peaks) - MAX_LISTED_PEAKS} weaker ones" if len(peaks) > MAX_LISTED_PEAKS else ""
    return [f"Unexplained peaks: {listed}{remainder}"] if peaks else []


def describe_radiation(pattern: ProcessedPattern, is_assumed: bool) -> str:
    """Return the name of the radiation of `pattern`, for a title."""
    return pattern.radiation.name + (" assumed" if is_assumed else "")


def describe_phase(atoms: Atoms) -> str:
    """Return text such as "TiO2 P4_2/mnm rutile, 25 wt%" for a phase of a `Mixture`."""
    info, formula = atoms.info, parse_formula(atoms).reduced.name
    name = f"{formula} {info[info_keys.SPACEGROUP_SYMBOL]} {info.get(info_keys.STRUCTURE_TYPE, '')}".strip()
    return f"{name}, {100 * info[info_keys.WEIGHT_FRACTION]:.0f} wt%"


@dataclass(frozen=True, repr=False)
class Mixture:
    """The phases that explain a powder pattern. It displays as a table, also in a notebook.

    Attributes:
        phases: The structures in their refined cells, by descending `info["weight_fraction"]`.
        incomplete_reasons: A message for each criterion that the explanation fails; empty if it is complete.
        model: The joint refinement, with its components in the order of `phases`.
        is_wavelength_assumed: Whether neither the caller nor the file specified the wavelength.
    """

    phases: list[Atoms]
    incomplete_reasons: list[str]
    model: MixtureModel
    is_wavelength_assumed: bool

    @classmethod
    def from_model(cls, model: MixtureModel, *, is_wavelength_assumed: bool) -> Self:
        """Annotate the components of the refined `model`."""
        pattern = model.pattern
        shared_info = {
            info_keys.FIT: model.fit,
            info_keys.RWP: compute_rwp(pattern, model),
            info_keys.WAVELENGTH: pattern.radiation.wavelengths[0],
            info_keys.ZERO_SHIFT: float(model.parameters.zero_shift_degrees),
        }
        phases = [component.build_atoms() for component in model.components]
        for rank, (atoms, fraction) in enumerate(zip(phases, model.weight_fractions, strict=True), 1):
            info_keys.remove_invalidated_keys(atoms.info, info_keys.Stage.RELAXATION)
            atoms.wrap()
            atoms.info |= {info_keys.RANK: rank, info_keys.WEIGHT_FRACTION: fraction, **shared_info}
            atoms.info |= classify_structure(atoms)
        return cls(phases, find_failed_mixture_criteria(model), model, is_wavelength_assumed)

    @property
    def complete(self) -> bool:
        """Whether the phases explain the pattern. If not, they are only the closest explanation that was found."""
        return not self.incomplete_reasons

    @property
    def fit(self) -> float:
        """The fraction of the signal that the phases explain together, from 0 to 1."""
        return self.model.fit

    @property
    def rwp(self) -> float:
        """Rietveld's weighted profile residual."""
        return compute_rwp(self.model.pattern, self.model)

    @property
    def unexplained(self) -> list[tuple[float, float]]:
        """(2θ in degrees, relative height) of the observed peaks that all phases lack, highest first."""
        return find_unexplained_peaks(self.model.pattern, self.model)

    @property
    def title(self) -> str:
        """The title of the table and of the plot."""
        count, radiation = len(self.phases), describe_radiation(self.model.pattern, self.is_wavelength_assumed)
        summary = f"{count} phase{'' if count == 1 else 's'}, fit {self.fit:.3f}, Rwp {self.rwp:.1%}; {radiation}"
        return summary if self.complete else f"INCOMPLETE: {summary}"

    @property
    def footnotes(self) -> list[str]:
        """The lines below the table."""
        return self.incomplete_reasons + format_unexplained_peaks(self.unexplained)

    def rows(self) -> list[Row]:
        """Return one dict of plain values per phase, including its lattice parameters, for `pandas.DataFrame`."""
        excluded_keys = (info_keys.FIT, info_keys.RWP, info_keys.DIMENSIONALITY)
        return [
            build_row(atoms, excluded_keys=excluded_keys) | {info_keys.COMPOUND: parse_formula(atoms).reduced.name}
            for atoms in self.phases
        ]

    def plot(self, path: PathLike | None = None, *, title: str | None = None) -> Figure:
        """Return a matplotlib figure of the fit with a row of marks for each phase, and save it to any `path`."""
        from ..reporting.pattern_plot import plot_pattern_fit  # matplotlib is slow to import

        pattern, pairs = self.model.pattern, zip(self.phases, self.model.components, strict=True)
        return plot_pattern_fit(
            pattern.two_theta,
            pattern.counts,
            compute_total_profile(pattern, self.model),
            [(describe_phase(atoms), component.model.compute_angles(component.vector)) for atoms, component in pairs],
            [angle for angle, _ in self.unexplained],
            label="Calculated",
            title=title or self.title,
            path=path,
        )

    def __repr__(self) -> str:
        return format_text_table(self.title, format_rows(self.rows()), self.footnotes)

    def _repr_html_(self) -> str:
        return format_html_table(self.title, format_rows(self.rows()), self.footnotes)
