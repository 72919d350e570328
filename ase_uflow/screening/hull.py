"""The convex hull of formation enthalpies from one potential."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from ase.atoms import Atoms
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition

from .. import info_keys
from .._utils.validation import PathLike
from ..crystal.composition import FormulaLike, is_metallic, parse_formula
from ..errors import UFlowError
from ..io.records import format_names
from ..reporting.columns import (
    MARGINAL_HULL_MARGIN_EV_PER_ATOM,
    Row,
    build_row,
    format_rows,
    get_extrapolation_footnotes,
)
from ..reporting.tables import format_html_table, format_text_table
from .compositions import validate_system_elements
from .corrections import compute_correction, needs_corrections
from .export import RowError, write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TABLE_ROWS = 50
ENTHALPY_DECIMALS = 8  # energies above the hull, in eV/atom, that differ by less are rounding errors
FRACTION_DECIMALS = 8  # atomic fractions that differ by less are equal
# These keys compare the structures of one compound, and would mislead in a table of several compounds.
PER_COMPOUND_KEYS = (info_keys.RANK, info_keys.LOWEST_ENTHALPY)


def _create_entry(atoms: Atoms) -> PDEntry:
    """Return the entry of `atoms`. If its potential needs corrections, add them and record them in its `info`."""
    enthalpy = atoms.info[info_keys.ENTHALPY_PER_ATOM]
    if needs_corrections(atoms.info[info_keys.POTENTIAL]):
        if info_keys.ENERGY_CORRECTION not in atoms.info:
            atoms.info[info_keys.ENERGY_CORRECTION] = compute_correction(atoms)
        enthalpy += atoms.info[info_keys.ENERGY_CORRECTION]
    composition = Composition(atoms.get_chemical_formula())
    return PDEntry(composition, enthalpy * len(atoms), name=parse_formula(atoms).reduced.name, attribute=atoms.info)


def _get_sort_key(atoms: Atoms) -> tuple[float, float]:
    return atoms.info[info_keys.ENERGY_ABOVE_HULL], atoms.info[info_keys.FORMATION_ENTHALPY]


def _get_prior(atoms: Atoms) -> float:
    return atoms.info.get(info_keys.UFLOW_PRIOR, 0)


class Hull:
    """The convex hull of a chemical system. It prints as a table, and displays as one in a notebook.

    Attributes:
        structures: Sorted by `info["energy_above_hull"]`, and with `info["formation_enthalpy"]`, both in eV/atom.
            Both include `info["energy_correction"]`, if the potential needs one. A structure above the hull names the
            stable phases at its composition in `info["decomposition"]`.
        stable: The structures on the hull. A compound's `info["hull_margin"]` is its depth below the hull of the other
            compounds, in eV/atom.
        problems: The compositions and included structures that gave no structure.
        interrupted: The `problems` that run again on resume. The hull is incomplete unless this is empty.
        diagram: pymatgen's `PhaseDiagram`.
        coefficients: The checkpoint's fitted ranking coefficients. Without them, no polymorph is `likelier`.
    """

    def __init__(
        self,
        elements: Sequence[str],
        structures: Iterable[Atoms],
        problems: Sequence[RowError] = (),
        interrupted: Sequence[RowError] = (),
        coefficients: Mapping[str, float] | None = None,
    ) -> None:
        self.coefficients = dict(coefficients or {})
        self.elements = list(elements)
        self.structures = list(structures)
        self.problems = list(problems)
        self.interrupted = list(interrupted)
        entries = [_create_entry(atoms) for atoms in self.structures]
        if missing_elements := [element for element in elements if all(entry.name != element for entry in entries)]:
            cause = next((f": {error.reason}" for error in problems if error.text in missing_elements), "")
            raise UFlowError(
                f"a hull needs a structure of each element; got none of {', '.join(missing_elements)}{cause}"
            )
        self.diagram: Any = PhaseDiagram(entries)
        for atoms, entry in zip(self.structures, entries, strict=True):
            self._write_hull_info(atoms, entry)
            if entry in self.diagram.stable_entries and not entry.is_element:
                atoms.info[info_keys.HULL_MARGIN] = -float(self.diagram.get_equilibrium_reaction_energy(entry))
        self.structures.sort(key=_get_sort_key)
        self.potential = self.structures[0].info[info_keys.POTENTIAL]
        self.pressure_gpa = self.structures[0].info[info_keys.PRESSURE_GPA]

    def _write_hull_info(self, atoms: Atoms, entry: PDEntry) -> None:
        """Write the position of `entry` relative to the hull into `atoms.info`, replacing that for any other hull."""
        for key in info_keys.HULL_MARGIN, info_keys.DECOMPOSITION:
            atoms.info.pop(key, None)
        energy = entry.energy_per_atom - self.diagram.get_hull_energy_per_atom(entry.composition)
        atoms.info[info_keys.FORMATION_ENTHALPY] = float(self.diagram.get_form_energy_per_atom(entry))
        atoms.info[info_keys.ENERGY_ABOVE_HULL] = float(energy) if energy >= 10.0**-ENTHALPY_DECIMALS else 0.0
        if atoms.info[info_keys.ENERGY_ABOVE_HULL]:
            atoms.info[info_keys.DECOMPOSITION] = " + ".join(self.get_decomposition(atoms))

    def get_decomposition(self, formula: FormulaLike) -> dict[str, float]:
        """Return the stable compounds at the composition of `formula` with their atomic fractions, largest first."""
        composition = parse_formula(formula)
        validate_system_elements("formula", composition, self.elements)
        fraction_by_entry = self.diagram.get_decomposition(Composition(composition.counts))
        products = [(entry.name, float(fraction)) for entry, fraction in fraction_by_entry.items()]
        return dict(sorted(products, key=lambda product: (-round(product[1], FRACTION_DECIMALS), product[0])))

    @property
    def stable(self) -> list[Atoms]:
        """The structures on the hull, lowest formation enthalpy first."""
        return [atoms for atoms in self.structures if not atoms.info[info_keys.ENERGY_ABOVE_HULL]]

    @property
    def title(self) -> str:
        """The title of the table and the plot."""
        suffix = ", INCOMPLETE" if self.interrupted else ""
        return f"{'-'.join(self.elements)} by {self.potential} at {self.pressure_gpa:g} GPa{suffix}"

    @property
    def failure_footnotes(self) -> list[str]:
        """The lines that name the `problems`. If the hull is incomplete, the first one says so."""
        footnotes = []
        if self.interrupted:
            compounds = ", ".join(error.text for error in self.interrupted)
            footnotes.append(
                f"The hull lacks {compounds}, so structures on it may not be stable: {self.interrupted[0].reason}"
            )
        if errors := [error for error in self.problems if error not in self.interrupted]:
            names = format_names([error.text for error in errors])
            footnotes.append(f"No structure for {names}: {errors[0].reason}")
        return footnotes

    @property
    def footnotes(self) -> list[str]:
        """The lines below the table."""
        footnotes = self.failure_footnotes
        margins = [atoms.info.get(info_keys.HULL_MARGIN, math.inf) for atoms in self.structures]
        if min(margins) < MARGINAL_HULL_MARGIN_EV_PER_ATOM:
            footnotes.append(
                f"Marginal: stable by less than {1000 * MARGINAL_HULL_MARGIN_EV_PER_ATOM:.0f} meV/atom, "
                "which is within the error of a potential"
            )
        if needs_corrections(self.potential):
            footnotes.append("Formation enthalpies include the Materials Project's MP2020 corrections")
        return footnotes + get_extrapolation_footnotes(self.stable, self.potential)

    def _compute_score(self, atoms: Atoms) -> float:
        """Return the terms of the probability's logit that depend on the prior and the enthalpy of `atoms`."""
        weights = self.coefficients
        enthalpy_weight = weights.get("enthalpy", 0) + is_metallic(atoms) * weights.get("metal_enthalpy", 0)
        prior_term = weights.get("log_prior", 0) * math.log(_get_prior(atoms))
        return prior_term + enthalpy_weight * atoms.info[info_keys.ENERGY_ABOVE_HULL]

    def _find_likelier_polymorph(self, stable_atoms: Atoms) -> Atoms | None:
        """Return the polymorph of `stable_atoms` with the highest score, or None if none exceeds its own."""
        if not _get_prior(stable_atoms):
            return None
        compound = stable_atoms.info[info_keys.COMPOUND]
        polymorphs = [atoms for atoms in self.structures if atoms.info[info_keys.COMPOUND] == compound]
        likeliest = max([stable_atoms, *filter(_get_prior, polymorphs)], key=self._compute_score)
        return None if likeliest is stable_atoms else likeliest

    def rows(self) -> list[Row]:
        """Return dicts of plain values, as `pandas.DataFrame` accepts them.

        There is a row for the lowest structure of each composition and for each included structure, and one with
        `likelier=True` for each polymorph of a stable structure whose higher prior outweighs its higher enthalpy.
        """
        lowest_by_compound = {atoms.info[info_keys.COMPOUND]: atoms for atoms in reversed(self.structures)}
        likelier_ids = {id(self._find_likelier_polymorph(atoms)) for atoms in self.stable}
        listed_ids = likelier_ids | set(map(id, lowest_by_compound.values()))
        return [
            build_row(atoms, excluded_keys=PER_COMPOUND_KEYS)
            | ({"likelier": True} if id(atoms) in likelier_ids else {})
            for atoms in self.structures
            if id(atoms) in listed_ids or info_keys.INCLUDED in atoms.info
        ]

    def _build_table(self) -> tuple[str, list[dict[str, str]], list[str]]:
        rows = self.rows()
        printed_rows = [row for index, row in enumerate(rows) if index < MAX_TABLE_ROWS or info_keys.INCLUDED in row]
        for row in printed_rows:
            del row[info_keys.ENTHALPY_PER_ATOM]  # it lacks the corrections, and does not compare compounds
            row.pop(info_keys.POLYTYPES, None)
        truncation = [f"and {len(rows) - len(printed_rows):,} more"] if len(rows) > len(printed_rows) else []
        return self.title, format_rows(printed_rows), truncation + self.footnotes

    def __repr__(self) -> str:
        return format_text_table(*self._build_table())

    def _repr_html_(self) -> str:
        return format_html_table(*self._build_table())

    def plot(self, path: PathLike | None = None) -> "Figure":  # noqa: UP037  (imported only for type checkers)
        """Return a matplotlib figure of a binary or ternary hull, and save it to `path` if that is given."""
        from ..reporting.hull_plot import plot_hull  # matplotlib is slow to import

        diagram = self.diagram
        entries = list(diagram.all_entries)
        index_by_entry = {entry: index for index, entry in enumerate(entries)}
        rows = [entry.attribute for entry in entries]
        fractions = [[entry.composition.get_atomic_fraction(element) for element in self.elements] for entry in entries]
        facets = [[index_by_entry[diagram.qhull_entries[vertex]] for vertex in facet] for facet in diagram.facets]
        return plot_hull(self.elements, rows, np.array(fractions), np.array(facets), title=self.title, path=path)

    def write_csv(self, path: PathLike) -> None:
        """Write a CSV file with one row for each structure and each of `problems`."""
        write_csv(path, self.structures, self.problems, info_keys.CsvTable.HULL)
