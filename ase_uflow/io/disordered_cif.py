"""Conversion of CIF text with partial occupancies to an `AverageCrystal`."""

import re
from collections.abc import Iterator, Mapping, Sequence

import gemmi
import numpy as np
from ase.cell import Cell
from ase.data import chemical_symbols
from gemmi import cif

from ..crystal.average import AverageCrystal
from ..crystal.lattice import wrap_displacements
from .cif import (
    parse_atomic_numbers,
    parse_cell,
    parse_declared_formula,
    parse_first_block,
    parse_site_rows,
    select_setting,
    validate_composition,
)
from .cif_symmetry import CIF_SYMMETRY_TOLERANCES, expand_asymmetric_unit
from .validation import InvalidStructureError

# A declared formula is rounded, and often comes from a chemical analysis and not from the refinement.
ATOM_FRACTION_TOLERANCE = 0.03
MIXED_NAME_TERM = r"(\d*\.?\d+)\s*([A-Z][a-z]?)"


def _iter_site_entries(block: cif.Block) -> Iterator[tuple[str, float, np.ndarray]]:
    """Yield the name, occupancy and coordinates of each element of each site. "0.6Fe + 0.4Co" names two."""
    rows, coordinates = parse_site_rows(block)
    for row, position in zip(rows, coordinates, strict=True):
        name, occupancy = row.type_symbol or row.label, cif.as_number(row.occupancy, 1)
        if not occupancy > 0:
            raise InvalidStructureError("invalid occupancy", f"{row.label or name} has occupancy {row.occupancy}")
        if re.fullmatch(rf"{MIXED_NAME_TERM}(\s*\+\s*{MIXED_NAME_TERM})*", name):
            for fraction, symbol in re.findall(MIXED_NAME_TERM, name):
                yield symbol, occupancy * float(fraction), position
        else:
            yield name, occupancy, position


def _expand_entries(
    entries: Sequence[tuple[int, float, np.ndarray]], cell: Cell, operations: Sequence[gemmi.Op]
) -> AverageCrystal:
    """Apply `operations` to the atomic numbers, occupancies and coordinates in `entries`, and merge equal sites."""
    fractional, sites = np.empty((0, 3)), list[dict[int, float]]()
    for number, occupancy, position in entries:
        for image in expand_asymmetric_unit([number], position[None], cell, operations).get_scaled_positions():
            distances = np.linalg.norm(wrap_displacements(fractional - image) @ cell.array, axis=1)
            if distances.min(initial=np.inf) < CIF_SYMMETRY_TOLERANCES.same_site_angstrom:
                site = sites[distances.argmin()]
                if not site.get(number) == occupancy == 1:  # a full orbit that is listed twice counts once
                    site[number] = site.get(number, 0) + occupancy
            else:
                fractional = np.vstack([fractional, image])
                sites.append({number: occupancy})
    return AverageCrystal.from_sites(cell.array, fractional, sites)


def _get_amounts(average: AverageCrystal) -> Mapping[str, float]:
    return {chemical_symbols[number]: amount for number, amount in zip(average.elements, average.amounts, strict=True)}


def read_average_cif(text: str) -> AverageCrystal:
    """Return the first crystal in CIF `text` with its occupancies, in the cell that the text declares.

    Raises:
        InvalidStructureError: If the text is malformed, or the crystal is ambiguous or inconsistent.
    """
    block = parse_first_block(text)
    cell, declared_amounts = parse_cell(block), parse_declared_formula(block)
    names, occupancies, coordinates = zip(*_iter_site_entries(block), strict=True)
    entries = list(zip(parse_atomic_numbers(names, declared_amounts), occupancies, coordinates, strict=True))

    def build_average(operations: Sequence[gemmi.Op]) -> tuple[AverageCrystal, float]:
        average = _expand_entries(entries, cell, operations)
        validate_composition(_get_amounts(average), declared_amounts, ATOM_FRACTION_TOLERANCE)
        return average, float(average.amounts.sum())

    return select_setting(block, cell, declared_amounts, build_average)
