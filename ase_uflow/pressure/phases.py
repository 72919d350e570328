"""`PressureScan`: the enthalpies of phases against pressure, and their stability ranges."""

from __future__ import annotations  # `inspect.signature` must not evaluate the lazily imported `Figure`

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from ase.atoms import Atoms
from ase.units import GPa
from scipy.interpolate import CubicHermiteSpline

from .. import info_keys
from .._utils.validation import PathLike
from ..crystal.classification import classify_structure
from ..crystal.composition import format_compound_name
from ..reporting.columns import Row, build_row, format_rows, get_extrapolation_footnotes
from ..reporting.tables import format_html_table, format_text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Transitions are located on a grid with this many points between consecutive scanned pressures.
INTERVAL_SUBDIVISIONS = 1000
# In comparisons only, a merged phase lies this far above its representative, so that rounding creates no transition.
MERGED_PENALTY_EV_PER_ATOM = 1e-6


@dataclass(frozen=True, eq=False)
class Phase:
    """One structure, relaxed under its own symmetry at each pressure at which it does not collapse.

    Attributes:
        structures: The structure at each pressure in GPa, in ascending order.
        found_at: The pressure in GPa at which the search found the phase.
        merged_pressures_gpa: The pressures at which the structure is a duplicate of another phase's.
        refinements: Further structures by pressure, near the transitions. They serve only for interpolation.
    """

    structures: dict[float, Atoms]
    found_at: float
    merged_pressures_gpa: set[float] = field(default_factory=set)
    refinements: dict[float, Atoms] = field(default_factory=dict)

    def get_nearest_structure(self, pressure_gpa: float) -> Atoms:
        """Return the structure at the scanned pressure nearest to `pressure_gpa`.

        Its space group and structure type are computed on first access and cached in its `info`.
        """
        atoms = self.structures[min(self.structures, key=lambda scanned_gpa: abs(scanned_gpa - pressure_gpa))]
        if info_keys.SPACEGROUP_SYMBOL not in atoms.info:
            atoms.info |= classify_structure(atoms, exact=True)
        return atoms

    @property
    def name(self) -> str:
        """The space-group symbol and the structure type at `found_at`."""
        info = self.get_nearest_structure(self.found_at).info
        return f"{info[info_keys.SPACEGROUP_SYMBOL]} {info.get(info_keys.STRUCTURE_TYPE, '')}".strip()

    def enthalpy_at(self, pressures_gpa: np.ndarray) -> np.ndarray:
        """Return the enthalpies in eV/atom at `pressures_gpa`, or NaN outside the range of `structures`."""
        return _interpolate_enthalpy(self, pressures_gpa, merged_penalty=0.0)


def _interpolate_enthalpy(phase: Phase, pressures_gpa: np.ndarray, merged_penalty: float) -> np.ndarray:
    """Evaluate a cubic spline with slope dH/dP = V, after adding `merged_penalty` eV/atom at the merged pressures."""
    if len(phase.structures) < 2:
        return np.full(np.shape(pressures_gpa), np.nan)
    knots = dict(sorted((phase.structures | phase.refinements).items()))
    enthalpies = [
        atoms.info[info_keys.ENTHALPY_PER_ATOM] + merged_penalty * (pressure_gpa in phase.merged_pressures_gpa)
        for pressure_gpa, atoms in knots.items()
    ]
    slopes = [atoms.cell.volume / len(atoms) * GPa for atoms in knots.values()]
    return CubicHermiteSpline(list(knots), enthalpies, slopes, extrapolate=False)(pressures_gpa)


class StabilityRange(NamedTuple):
    """The pressure range in which `phase` has the lowest enthalpy."""

    from_gpa: float
    to_gpa: float
    phase: Phase

    @property
    def middle_gpa(self) -> float:
        """The midpoint of the range."""
        return (self.from_gpa + self.to_gpa) / 2

    @property
    def atoms(self) -> Atoms:
        """The structure at the scanned pressure nearest to `middle_gpa`."""
        return self.phase.get_nearest_structure(self.middle_gpa)

    @property
    def final_atoms(self) -> Atoms:
        """The structure at the scanned pressure nearest to `to_gpa`."""
        return self.phase.get_nearest_structure(self.to_gpa)


class Transition(NamedTuple):
    """A phase transition, with the structures at the nearest scanned pressures below and above it."""

    pressure_gpa: float
    before: Atoms
    after: Atoms


@dataclass(frozen=True, repr=False)
class PressureScan:
    """The result of `scan_pressure`. It displays as a table, also in a notebook.

    Attributes:
        pressures_gpa: The scanned pressures, in ascending order.
        phases: All phases. Each has a `name`, its `structures` by pressure, and `enthalpy_at(pressures_gpa)`.
        potential: The name of the potential that gave the energies.
        collapse_pressure_gpa: The requested pressure at which the stable phase collapsed, so that `pressures_gpa` ends
            before it; otherwise None.
    """

    pressures_gpa: list[float]
    phases: list[Phase]
    potential: str
    collapse_pressure_gpa: float | None = None

    def _compute_curves(self, pressures_gpa: np.ndarray) -> np.ndarray:
        """Return the enthalpies (n_phases, n_pressures) in eV/atom, with ties between merged phases broken."""
        return np.array(
            [_interpolate_enthalpy(phase, pressures_gpa, MERGED_PENALTY_EV_PER_ATOM) for phase in self.phases]
        )

    @cached_property
    def ranges(self) -> list[StabilityRange]:
        """The stability ranges in ascending order. Each has `from_gpa`, `to_gpa`, `phase` and `atoms`."""
        grid = np.unique([np.linspace(*bounds, INTERVAL_SUBDIVISIONS + 1) for bounds in pairwise(self.pressures_gpa)])
        phase_indices = np.nan_to_num(self._compute_curves(grid), nan=np.inf).argmin(axis=0)
        start_indices = [0, *np.flatnonzero(np.diff(phase_indices)) + 1]
        return [
            StabilityRange(float(grid[start]), float(grid[end]), self.phases[phase_indices[start]])
            for start, end in pairwise([*start_indices, -1])
        ]

    @property
    def transitions(self) -> list[Transition]:
        """The transitions in ascending order. Each has `pressure_gpa`, and the `Atoms` `before` and `after`."""
        transitions = []
        for lower, upper in pairwise(self.ranges):
            below_gpa = max(pressure for pressure in self.pressures_gpa if pressure < lower.to_gpa)
            above_gpa = min(pressure for pressure in self.pressures_gpa if pressure >= lower.to_gpa)
            before, after = lower.phase.get_nearest_structure(below_gpa), upper.phase.get_nearest_structure(above_gpa)
            transitions.append(Transition(lower.to_gpa, before, after))
        return transitions

    @property
    def stable_structures(self) -> dict[float, Atoms]:
        """The structure of lowest enthalpy at each of `pressures_gpa`."""
        return {
            pressure_gpa: stable.phase.structures[pressure_gpa]
            for stable in self.ranges
            for pressure_gpa in self.pressures_gpa
            if stable.from_gpa <= pressure_gpa <= stable.to_gpa and pressure_gpa in stable.phase.structures
        }

    @property
    def extrapolated_from_gpa(self) -> float | None:
        """The middle of the scanned interval in which the stable structure becomes extrapolated, or None."""
        marked = [
            pressure for pressure, atoms in self.stable_structures.items() if atoms.info.get(info_keys.EXTRAPOLATED)
        ]
        if not marked:
            return None
        previous_gpa = self.pressures_gpa[max(self.pressures_gpa.index(min(marked)) - 1, 0)]
        return (previous_gpa + min(marked)) / 2

    @property
    def title(self) -> str:
        """The title of the table and of the plot."""
        return f"Stable phases of {format_compound_name(self.ranges[0].atoms)}, by {self.potential}"

    @property
    def footnotes(self) -> list[str]:
        """The warnings below the table."""
        footnotes = get_extrapolation_footnotes([stable.final_atoms for stable in self.ranges], self.potential)
        if self.collapse_pressure_gpa is not None:
            footnotes.append(
                f"The scan ends at {self.pressures_gpa[-1]:g} GPa: with {self.potential}, the stable phase collapses "
                f"at {self.collapse_pressure_gpa:g} GPa"
            )
        return footnotes

    def rows(self) -> list[Row]:
        """Return one dict of plain values per range, for `pandas.DataFrame`. `extrapolated` refers to `to_gpa`."""
        return [
            {"from_gpa": stable.from_gpa, "to_gpa": stable.to_gpa}
            | build_row(stable.atoms, excluded_keys=(info_keys.ENTHALPY_PER_ATOM,))
            | {info_keys.EXTRAPOLATED: stable.final_atoms.info.get(info_keys.EXTRAPOLATED, False)}
            for stable in self.ranges
        ]

    def plot(self, path: PathLike | None = None) -> Figure:
        """Return a matplotlib figure of enthalpy against pressure, and save it to `path` if that is given."""
        from ..reporting.pressure_plot import build_pressure_grid, plot_enthalpy_curves  # matplotlib is slow to import

        transition_pressures = [transition.pressure_gpa for transition in self.transitions]
        grid = build_pressure_grid(self.pressures_gpa, transition_pressures)
        names = [phase.name for phase in self.phases]
        return plot_enthalpy_curves(
            grid,
            self._compute_curves(grid),
            names,
            transition_pressures,
            title=self.title,
            extrapolated_from_gpa=self.extrapolated_from_gpa,
            path=path,
        )

    def __repr__(self) -> str:
        return format_text_table(self.title, format_rows(self.rows()), self.footnotes)

    def _repr_html_(self) -> str:
        return format_html_table(self.title, format_rows(self.rows()), self.footnotes)
