"""`StabilityReport`: the result of `assess_stability`."""

from __future__ import annotations  # `inspect.signature` must not evaluate the lazily imported names

from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
from ase.atoms import Atoms
from phonopy import Phonopy

from .. import info_keys
from .._utils.validation import PathLike
from ..crystal.composition import parse_formula
from ..reporting.columns import MEV_PER_EV, Row, build_row, get_extrapolation_footnotes
from ..reporting.tables import format_html_table, format_text_table
from ..screening.hull import Hull
from .modes import SOFT_MODES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BAND_POINT_COUNT = 200


def _describe_structure(atoms: Atoms) -> str:
    """Return the space group, the structure type if it has a name, and the atom count."""
    info = atoms.info
    group = f"{info[info_keys.SPACEGROUP_SYMBOL]} ({info[info_keys.SPACEGROUP_NUMBER]})"
    size = f"{len(atoms)} atom{'s' * (len(atoms) > 1)}"
    return ", ".join(filter(None, [group, info.get(info_keys.STRUCTURE_TYPE), size]))


@dataclass(frozen=True, repr=False, eq=False)
class StabilityReport:
    """The stability of one crystal. It prints as a table, and displays as one in a notebook.

    Attributes:
        structure: The relaxed primitive cell, with its energy.
        min_frequency_thz: The lowest frequency, negative if it is imaginary. A stable crystal has 0, within the noise.
        soft_qpoint: The wave vector of the softest mode in the reciprocal basis of `structure`, or None if stable.
        min_stiffness_gpa: The lowest eigenvalue of the stiffness tensor, or None if a phonon is imaginary.
        lower_structure: The structure to which the soft modes lead, or None. `info["unstable"]` is its own verdict.
        phonopy: The `Phonopy` object with the force constants.
        hull: The `Hull` of the chemical system with these structures, or None if it was not requested.
        hull_structure: `structure` as it is in `hull`, relaxed by the hull's potential.
    """

    structure: Atoms
    min_frequency_thz: float
    soft_qpoint: np.ndarray | None
    min_stiffness_gpa: float | None
    lower_structure: Atoms | None
    phonopy: Phonopy
    hull: Hull | None = None
    hull_structure: Atoms | None = None

    @property
    def structures(self) -> list[Atoms]:
        """`structure`, followed by `lower_structure` if there is one."""
        return [self.structure] if self.lower_structure is None else [self.structure, self.lower_structure]

    @property
    def dynamically_stable(self) -> bool:
        """Whether no phonon and no strain lowers the enthalpy."""
        return self.soft_qpoint is None

    @property
    def energy_above_hull(self) -> float | None:
        """The enthalpy above the convex hull in eV/atom, or None without a hull."""
        return None if self.hull_structure is None else self.hull_structure.info[info_keys.ENERGY_ABOVE_HULL]

    @property
    def decomposition(self) -> dict[str, float] | None:
        """The stable compounds at this composition with their atomic fractions. Empty on the hull; None without one."""
        if self.hull is None:
            return None
        return self.hull.get_decomposition(self.structure) if self.energy_above_hull else {}

    @property
    def known_type(self) -> bool | None:
        """Whether the checkpoint's training data hold the structure type, or None if it records no types."""
        return self.structure.info.get(info_keys.KNOWN_TYPE)

    @property
    def title(self) -> str:
        """The title of the table and the plot."""
        info, name = self.structure.info, parse_formula(self.structure).reduced.name
        potential = info[info_keys.POTENTIAL]
        return f"{name} {info[info_keys.SPACEGROUP_SYMBOL]} by {potential} at {info[info_keys.PRESSURE_GPA]:g} GPa"

    def rows(self) -> list[Row]:
        """Return a dict of plain values for each of `structures`. The first has the verdicts."""
        names = "dynamically_stable", "min_frequency_thz", "energy_above_hull", "decomposition", "known_type"
        first_row, *other_rows = map(build_row, self.structures)
        return [first_row | {name: getattr(self, name) for name in names}, *other_rows]

    def _describe_dynamics(self) -> str:
        if self.soft_qpoint is None:
            return f"yes: no imaginary frequency beyond {SOFT_MODES.noise_thz:g} THz"
        if self.min_stiffness_gpa is not None:
            return f"NO: a strain has a stiffness of {self.min_stiffness_gpa:.1f} GPa"
        qpoint = ", ".join(str(Fraction(value).limit_denominator()) for value in self.soft_qpoint)
        return f"NO: {-self.min_frequency_thz:.2f}i THz at q = ({qpoint})"

    def _describe_lower_structure(self) -> str:
        if (lower := self.lower_structure) is None:
            return "" if self.dynamically_stable else "none found"
        decrease = self.structure.info[info_keys.ENTHALPY_PER_ATOM] - lower.info[info_keys.ENTHALPY_PER_ATOM]
        verdict = "with a soft mode left" if lower.info[info_keys.UNSTABLE] else "dynamically stable"
        return f"{_describe_structure(lower)}: {MEV_PER_EV * decrease:.2f} meV/atom lower, {verdict}"

    def _describe_hull(self) -> dict[str, str]:
        if self.hull is None or self.hull_structure is None:
            return {}
        info, heading = self.hull_structure.info, f"Above the hull of {self.hull.potential}"
        compound, energy = info[info_keys.COMPOUND], f"{MEV_PER_EV * info[info_keys.ENERGY_ABOVE_HULL]:.1f} meV/atom"
        if not (decomposition := self.decomposition):
            margin = info.get(info_keys.HULL_MARGIN)
            depth = "" if margin is None else f", {MEV_PER_EV * margin:.1f} meV/atom below the other compounds"
            return {heading: f"0: on the hull{depth}"}
        if compound in decomposition:
            polymorph = next(atoms for atoms in self.hull.stable if atoms.info[info_keys.COMPOUND] == compound)
            return {heading: energy, "Stable polymorph": _describe_structure(polymorph)}
        products = " + ".join(f"{name} ({fraction:.0%})" for name, fraction in decomposition.items())
        return {heading: energy, "Decomposes to": products}

    def _build_table(self) -> tuple[str, list[dict[str, str]], list[str]]:
        results = {
            "Relaxed structure": _describe_structure(self.structure),
            "Known type": {True: "yes", False: "no: not in the checkpoint's training data", None: ""}[self.known_type],
            "Phonon supercell": f"{len(self.phonopy.supercell)} atoms",
            "Dynamically stable": self._describe_dynamics(),
            "Lower structure": self._describe_lower_structure(),
            **self._describe_hull(),
        }
        footnotes = get_extrapolation_footnotes([self.structure], self.structure.info[info_keys.POTENTIAL])
        if not self.structure.info[info_keys.CONVERGED]:
            footnotes.append("NOT CONVERGED: residual forces can make the lowest frequencies wrong")
        if self.hull is not None:
            footnotes += self.hull.failure_footnotes
        return self.title, [{"Test": name, "Result": text} for name, text in results.items() if text], footnotes

    def __repr__(self) -> str:
        return format_text_table(*self._build_table())

    def _repr_html_(self) -> str:
        return format_html_table(*self._build_table())

    def plot(self, path: PathLike | None = None) -> Figure:
        """Return a matplotlib figure of the phonon bands, and save it to `path` if that is given."""
        from ..reporting.phonon_plot import plot_bands  # matplotlib is slow to import

        band_path = self.structure.cell.bandpath(npoints=BAND_POINT_COUNT)
        frequencies = self.phonopy.run_qpoints(band_path.kpts).frequencies
        title = f"{self.title}: dynamically {'stable' if self.dynamically_stable else 'unstable'}"
        return plot_bands(
            *band_path.get_linear_kpoint_axis(), frequencies, SOFT_MODES.noise_thz, title=title, path=path
        )
