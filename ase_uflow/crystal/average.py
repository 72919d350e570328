"""`AverageCrystal`: a crystal whose sites may be shared or partly empty, as diffraction sees it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from ase.atoms import Atoms
from ase.data import atomic_numbers, chemical_symbols

from .. import info_keys
from .formula_corrections import format_amount
from .symmetry.detection import SpglibCell, find_symmetry_dataset
from .symmetry.tolerances import EXACT_SYMPREC

if TYPE_CHECKING:
    from pymatgen.core import Structure

type SiteOccupancy = Mapping[int, float]  # atomic number -> the fraction of the site that the element occupies

STORED_DECIMALS = 7
DISPLAYED_DECIMALS = 3
OCCUPANCY_EPSILON = 1e-6  # occupancies that differ by less are equal
COPY_COUNT_TOLERANCE = 1e-5  # relative; allows for the precision of text files
SITE_SEPARATOR = "; "


def format_occupancy(site: SiteOccupancy, decimals: int = DISPLAYED_DECIMALS) -> str:
    """Return text such as "La0.7Sr0.3", majority first. A trace that would round to 0 gets more `decimals`."""
    return "".join(
        chemical_symbols[number] + format_amount(value, decimals if value >= 10**-decimals else STORED_DECIMALS)
        for number, value in sorted(site.items(), key=lambda item: -round(item[1], STORED_DECIMALS))
    )


@dataclass(frozen=True, eq=False)
class AverageCrystal:
    """A periodic set of sites with occupancies.

    Attributes:
        cell: (3, 3) lattice vectors in Å.
        fractional: (sites, 3) coordinates.
        elements: (elements,) atomic numbers. Of two with equal occupancy, the first is the majority element.
        occupancies: (sites, elements). A row sums to at most 1, and the remainder is vacant.
    """

    cell: np.ndarray
    fractional: np.ndarray
    elements: np.ndarray
    occupancies: np.ndarray

    @classmethod
    def from_sites(
        cls, cell: np.ndarray, fractional: np.ndarray, sites: Sequence[SiteOccupancy], elements: Sequence[int] = ()
    ) -> Self:
        """Create the crystal from one occupancy per site. `elements` sets the order; by default, that of `sites`."""
        numbers = list(dict.fromkeys([*elements, *(number for site in sites for number in site)]))
        occupancies = np.array([[site.get(number, 0.0) for number in numbers] for site in sites])
        return cls(np.array(cell), np.array(fractional), np.array(numbers), occupancies)

    @classmethod
    def from_atoms(cls, atoms: Atoms) -> Self:
        """Return the ordered `atoms` as a crystal whose sites are all full."""
        sites = [{number: 1.0} for number in atoms.numbers.tolist()]
        return cls.from_sites(atoms.cell.array, atoms.get_scaled_positions(), sites)

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse the result of `to_text`, or raise `ValueError`."""
        symbols, cell, *sites = (part.split() for part in text.split(SITE_SEPARATOR))
        table = np.array(sites, dtype=float).reshape(-1, 3 + len(symbols))
        if not len(table) or not set(symbols) <= set(atomic_numbers):
            raise ValueError(f"text must list elements, a cell and sites; got {text!r}")
        elements = np.array([atomic_numbers[symbol] for symbol in symbols])
        return cls(np.array(cell, dtype=float).reshape(3, 3), table[:, :3], elements, table[:, 3:])

    def to_text(self) -> str:
        """Return one line with the symbols, the cell, and each site's coordinates and occupancies.

        Unlike an array or a mapping, a string survives in every file format that stores `Atoms.info`.
        """
        rows = [self.cell.ravel(), *np.hstack([self.fractional, self.occupancies])]
        lines = [" ".join(f"{round(value, STORED_DECIMALS) + 0.0:.10g}" for value in row.tolist()) for row in rows]
        return SITE_SEPARATOR.join([" ".join(chemical_symbols[number] for number in self.elements), *lines])

    def __len__(self) -> int:
        return len(self.fractional)

    @property
    def volume(self) -> float:
        """The volume of the cell in Å³."""
        return float(abs(np.linalg.det(self.cell)))

    @property
    def amounts(self) -> np.ndarray:
        """(elements,) the mean number of atoms in the cell."""
        return self.occupancies.sum(axis=0)

    @property
    def majority_numbers(self) -> np.ndarray:
        """(sites,) the most abundant element of each site, even if the site is mostly vacant."""
        return self.elements[self.occupancies.round(STORED_DECIMALS - 1).argmax(axis=1)]

    @property
    def partial_mask(self) -> np.ndarray:
        """(sites,) whether each site is shared or partly empty."""
        return self.occupancies.max(axis=1) < 1 - OCCUPANCY_EPSILON

    @cached_property
    def species_ids(self) -> np.ndarray:
        """(sites,) the index of the first site that has the same occupancies."""
        differences = np.abs(self.occupancies[:, None] - self.occupancies).max(axis=2)
        return (differences < OCCUPANCY_EPSILON).argmax(axis=1)

    @property
    def spglib_cell(self) -> SpglibCell:
        """The crystal as spglib takes it, with a species for each distinct occupancy."""
        return self.cell, self.fractional, self.species_ids

    @cached_property
    def spacegroup(self) -> tuple[int, str]:
        """The space-group number and Hermann-Mauguin symbol; (1, "P1") if the search fails."""
        dataset = find_symmetry_dataset(self.spglib_cell, EXACT_SYMPREC)
        return (dataset.number, dataset.international) if dataset else (1, "P1")

    def scale_volume(self, factor: float) -> Self:
        """Return the crystal with its volume multiplied by `factor`."""
        return replace(self, cell=self.cell * np.cbrt(factor))

    def get_site(self, index: int) -> dict[int, float]:
        """Return the non-zero occupancies of the site at `index`, by atomic number."""
        pairs = zip(self.elements.tolist(), self.occupancies[index].tolist(), strict=True)
        return {number: value for number, value in pairs if value > 0}

    def replace_sites(self, crystal: SpglibCell) -> Self:
        """Return `crystal`, whose species are indices of this crystal's sites, with the occupancies of those sites."""
        cell, fractional, site_indices = crystal
        return replace(self, cell=cell, fractional=fractional, occupancies=self.occupancies[site_indices])

    def find_conventional_cell(self) -> Self:
        """Return the crystal in spglib's standard cell, or unchanged if spglib fails."""
        dataset = find_symmetry_dataset(self.spglib_cell, EXACT_SYMPREC)
        if dataset is None:
            return self
        return self.replace_sites((dataset.std_lattice, dataset.std_positions, dataset.std_types))

    def build_majority_atoms(self) -> Atoms:
        """Return the majority element on every site. It has the crystal's geometry but not its composition."""
        return Atoms(self.majority_numbers, scaled_positions=self.fractional, cell=self.cell, pbc=True)

    def format_partial_sites(self) -> str:
        """Return the distinct occupancies of the shared and partly empty sites, such as "La0.7Sr0.3, O0.98"."""
        indices = np.unique(self.species_ids[self.partial_mask])
        return ", ".join(dict.fromkeys(format_occupancy(self.get_site(index)) for index in indices))

    def to_pymatgen(self) -> Structure:
        """Return the crystal as a pymatgen structure with occupancies."""
        from pymatgen.core import Structure  # pymatgen is slow to import

        species = []
        for index in range(len(self)):
            site = self.get_site(index)
            total = max(sum(site.values()), 1)  # pymatgen rejects a sum that rounding has raised above 1
            species.append(
                {chemical_symbols[number]: round(value / total, STORED_DECIMALS + 2) for number, value in site.items()}
            )
        return Structure(self.cell, species, self.fractional)


def find_average_crystal(atoms: Atoms) -> AverageCrystal | None:
    """Return the crystal in `info["average_structure"]`, or None if there is none.

    It is also None if the elements or the volume of `atoms` have changed since it was stored.
    """
    with suppress(ValueError):
        average = AverageCrystal.from_text(str(atoms.info.get(info_keys.AVERAGE_STRUCTURE, "")))
        copy_count = atoms.cell.volume / average.volume
        is_supercell = abs(round(copy_count) - copy_count) < COPY_COUNT_TOLERANCE * copy_count
        if is_supercell and set(average.elements.tolist()) == set(atoms.numbers.tolist()):
            return average
    return None
