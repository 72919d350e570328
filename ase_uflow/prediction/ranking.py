"""`Ranking`: the result of `predict`, `rank` and `solve`."""

from __future__ import annotations  # `inspect.signature` must not evaluate the lazily imported `Figure`

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, overload

from ase.atoms import Atoms

from .. import info_keys
from .._utils.validation import PathLike
from ..crystal.average import AverageCrystal, find_average_crystal
from ..crystal.composition import format_compound_name, parse_formula
from ..errors import Failure
from ..reporting.columns import Row, build_row, format_rows, get_extrapolation_footnotes
from ..reporting.tables import format_html_table, format_text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pymatgen.core import Structure


class RejectedStructure(NamedTuple):
    """A structure that is not in the ranking. `reason` is a string with a `kind` attribute."""

    atoms: Atoms
    reason: Failure


@dataclass(frozen=True, repr=False)
class Ranking(Sequence[Atoms]):
    """A sequence of distinct relaxed structures, best first. It displays as a table, also in a notebook.

    Attributes:
        structures: The structures, as a list.
        rejected: All other candidates, each as `(atoms, reason)`.
        potential: The name of the potential that gave the energies.
        pressure_gpa: The pressure, in GPa.
        order: The sort criterion: "probability", "enthalpy" or "fit".
        hints: Further lines below the table.

    Example:
        >>> pandas.DataFrame(predict("TiO2").rows())
    """

    structures: list[Atoms]
    rejected: list[RejectedStructure]
    potential: str
    pressure_gpa: float
    order: str = "enthalpy"
    hints: tuple[str, ...] = field(default=(), kw_only=True)

    def __len__(self) -> int:
        return len(self.structures)

    @overload
    def __getitem__(self, index: int) -> Atoms: ...
    @overload
    def __getitem__(self, index: slice) -> list[Atoms]: ...
    def __getitem__(self, index: int | slice) -> Atoms | list[Atoms]:
        return self.structures[index]

    @property
    def average_structures(self) -> list[Structure]:
        """The conventional cell of each average crystal, with its occupancies. An ordered result is its own average."""
        averages = (find_average_crystal(atoms) or AverageCrystal.from_atoms(atoms) for atoms in self)
        return [average.find_conventional_cell().to_pymatgen() for average in averages]

    @property
    def has_common_composition(self) -> bool:
        """Whether the enthalpies are comparable. The supercells of a disordered formula may differ in composition."""
        return len({parse_formula(atoms).reduced for atoms in self}) <= 1

    @property
    def title(self) -> str:
        """The title of the table and of the plot."""
        compound = format_compound_name(self[0]) if self else "Nothing"
        return f"{compound} in order of {self.order}, by {self.potential} at {self.pressure_gpa:g} GPa"

    @property
    def footnotes(self) -> list[str]:
        """The lines below the table: the remaining probability, warnings, and the counts of rejected candidates."""
        footnotes = []
        if self and info_keys.PROBABILITY in self[0].info:
            total_probability = sum(atoms.info[info_keys.PROBABILITY] for atoms in self)
            footnotes.append(f"None of these: {max(1 - total_probability, 0):.0%}")
        elif self and self.order == "probability":
            footnotes.append("No probabilities: the checkpoint is not calibrated for this potential and pressure")
        footnotes += self._get_supercell_footnotes() + get_extrapolation_footnotes(self, self.potential)
        counts = Counter[str]()
        for atoms, reason in self.rejected:
            counts[reason.kind.prefix] += max(atoms.info.get(info_keys.CANDIDATES, 1), 1)
        if counts:
            footnotes.append("Other candidates: " + ", ".join(f"{count} {prefix}" for prefix, count in counts.items()))
        return [*footnotes, *self.hints]

    def _get_supercell_footnotes(self) -> list[str]:
        if not self or find_average_crystal(self[0]) is None:
            return []
        formula = self[0].info.get(info_keys.SUPERCELL_FORMULA)
        footnotes = [f"Space groups and cells are the average crystals'. The first supercell is {formula}"]
        if not self.has_common_composition:
            footnotes.append("The supercells differ in composition, so their enthalpies are not comparable")
        return footnotes

    def rows(self) -> list[Row]:
        """Return one dict of plain values per structure, including its lattice parameters, for `pandas.DataFrame`."""
        enthalpies = [atoms.info[info_keys.ENTHALPY_PER_ATOM] for atoms in self] if self.has_common_composition else []
        lowest_enthalpy = min(enthalpies, default=None)
        return [build_row(atoms, lowest_enthalpy_per_atom=lowest_enthalpy) for atoms in self]

    def plot(self, path: PathLike | None = None) -> Figure:
        """Return a matplotlib figure of the first ten structures, and save it to `path` if that is given."""
        from ..reporting.ranking_plot import plot_ranking  # matplotlib is slow to import

        return plot_ranking(self.structures, self.rows(), title=self.title, path=path)

    def __repr__(self) -> str:
        return format_text_table(self.title, format_rows(self.rows()), self.footnotes)

    def _repr_html_(self) -> str:
        return format_html_table(self.title, format_rows(self.rows()), self.footnotes)
