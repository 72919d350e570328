"""Conversion of CIF text to `Atoms`, checked against the formula that the CIF declares."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import gemmi
import numpy as np
from ase.atoms import Atoms
from ase.cell import Cell
from ase.data import atomic_numbers
from gemmi import cif
from pymatgen.core import Composition

from .. import info_keys
from ..crystal.composition import parse_formula
from ..crystal.formula_corrections import ELEMENT_SYMBOLS, format_amount
from ..crystal.occupancy import OCCUPANCY_TOLERANCE
from .cif_parser import UNREADABLE_CIF, get_tag_value, get_tag_values, parse_cif, split_data_blocks
from .cif_symmetry import expand_asymmetric_unit, find_candidate_settings
from .validation import DISORDERED, InvalidStructureError, validate_crystal

CELL_TAGS = [f"_cell_length_{axis}" for axis in "abc"] + [f"_cell_angle_{name}" for name in ("alpha", "beta", "gamma")]
SITE_TAGS = ["fract_x", "fract_y", "fract_z", "?type_symbol", "?label", "?occupancy", "?calc_flag"]  # "?": optional
ATOM_FRACTION_TOLERANCE = 0.002  # between the sites and the declared formula, for each element
# The header that `writers.format_symmetrized_cif` writes. Group 1 is the formula of the cell before standardization.
UFLOW_HEADER_PATTERN = r"(?m)^data_(\w+)_\d+\n(?:# .*\n)*# (?:symprec|uflow_index) = "
PRESSURE_COMMENT_PATTERN = rf"(?m)^# {info_keys.PRESSURE_GPA} = (-?\d[\d.e+-]*)\s*$"


class SiteRow(NamedTuple):
    """The values of `SITE_TAGS` for one site; an absent value is an empty string."""

    x: str
    y: str
    z: str
    type_symbol: str
    label: str
    occupancy: str
    calc_flag: str


def parse_declared_formula(block: cif.Block) -> dict[str, float]:
    """Return the amount of each element in `_chemical_formula_sum`; empty if the tag is absent or invalid."""
    for formula in get_tag_values(block, "_chemical_formula_sum"):
        if " " in formula:  # spaces delimit the elements, so "CO" is cobalt
            formula = re.sub(r"\b[A-Z]{2}(?![A-Za-z])", lambda match: match[0].capitalize(), formula)
        with suppress(ValueError):
            amounts = Composition(re.sub(r"D(?![a-z])", "H", formula)).get_el_amt_dict()
            if set(amounts) <= ELEMENT_SYMBOLS:
                return amounts
    return {}


def _parse_atomic_number(site_name: str, declared_amounts: Mapping[str, float], *, is_uppercase_file: bool) -> int:
    """Return the atomic number for a type symbol or label such as "Fe2+", "CO1", "Ob2" or "Wat".

    If both a one-letter and a two-letter symbol match, an element of `declared_amounts` is preferred.
    """
    uncharged = re.sub(r"^([A-Z][a-z]?)\d\+(?!.*\+)", r"\1", site_name)  # AMCSD writes "Fe3+M1" for Fe3+ on M1
    if re.match(r"[\d.]+\s*[A-Z]", site_name) or re.search(r"[+/,]\s*[\d.]*[A-Z]", uncharged):
        raise InvalidStructureError(DISORDERED, f"site {site_name!r} names several elements")
    name = re.sub(r"(?i)^wat.*", "O", re.sub(r"^D(?![a-zY])", "H", site_name))
    prefixes = [name[:1].upper(), name[:2].capitalize()]
    if is_uppercase_file or name[1:2].islower():
        prefixes.reverse()
    symbols = [prefix for prefix in prefixes if prefix in ELEMENT_SYMBOLS]
    if not symbols:
        raise InvalidStructureError("unknown element", f"site {site_name!r}")
    return atomic_numbers[next((symbol for symbol in symbols if symbol in declared_amounts), symbols[0])]


def parse_atomic_numbers(names: Sequence[str], declared_amounts: Mapping[str, float]) -> list[int]:
    """Return the atomic number for each of the site `names` of one file."""
    is_uppercase_file = not any(letter.islower() for name in names for letter in name)
    return [_parse_atomic_number(name, declared_amounts, is_uppercase_file=is_uppercase_file) for name in names]


def parse_site_rows(block: cif.Block) -> tuple[list[SiteRow], np.ndarray]:
    """Return the occupied sites of the asymmetric unit, and their fractional coordinates (n_sites, 3)."""
    sites = [
        SiteRow(*(row.str(index) if row.has(index) else "" for index in range(len(SITE_TAGS))))
        for row in block.find("_atom_site_", SITE_TAGS)
    ]
    sites = [site for site in sites if cif.as_number(site.occupancy, 1) != 0 and site.calc_flag != "dum"]
    if not sites:
        raise InvalidStructureError(UNREADABLE_CIF, "no fractional coordinates")
    coordinates = np.array([[cif.as_number(value) for value in (site.x, site.y, site.z)] for site in sites])
    if not np.isfinite(coordinates).all():
        raise InvalidStructureError(UNREADABLE_CIF, "a coordinate is missing")
    return sites, coordinates


def parse_cell(block: cif.Block) -> Cell:
    parameters = np.array([cif.as_number(get_tag_value(block, tag)) for tag in CELL_TAGS])
    if (parameters > 0).all():
        with suppress(AssertionError):  # ASE asserts that the three angles can form a cell
            cell = Cell.fromcellpar(parameters)
            if cell.volume > 0:
                return cell
    raise InvalidStructureError(UNREADABLE_CIF, f"the cell parameters are missing or invalid: {parameters.tolist()}")


def validate_composition(amounts: Mapping[str, float], declared_amounts: Mapping[str, float], tolerance: float) -> None:
    """Raise `InvalidStructureError` if an atomic fraction differs from the declared one by more than `tolerance`."""
    total, declared_total = sum(amounts.values()), sum(declared_amounts.values())
    if declared_amounts and any(
        abs(amounts.get(symbol, 0) / total - declared_amounts.get(symbol, 0) / declared_total) > tolerance
        for symbol in {*declared_amounts, *amounts}
    ):
        formula = "".join(f"{symbol}{format_amount(amounts[symbol], decimals=3)}" for symbol in sorted(amounts))
        declared_formula = " ".join(f"{symbol}{amount:g}" for symbol, amount in declared_amounts.items())
        detail = f"the sites give {formula}, the file declares {declared_formula}"
        raise InvalidStructureError("sites and formula disagree", detail)


def select_setting[Crystal](
    block: cif.Block,
    cell: Cell,
    declared_amounts: Mapping[str, float],
    build_crystal: Callable[[Sequence[gemmi.Op]], tuple[Crystal, float]],
) -> Crystal:
    """Expand `block` in each candidate setting and return the only valid result.

    `build_crystal` returns the crystal for a setting's operations and its number of atoms.
    """
    results, errors = [], []
    for operations in find_candidate_settings(block, cell):
        try:
            results.append(build_crystal(operations))
        except InvalidStructureError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    if len(results) > 1:
        formula_units = cif.as_number(get_tag_value(block, "_cell_formula_units_Z"))
        declared_atom_count = formula_units * sum(declared_amounts.values())
        results = [(crystal, count) for crystal, count in results if abs(count - declared_atom_count) < 0.5]
        if len(results) != 1:
            raise InvalidStructureError(
                "origin choice not stated", "append :1 or :2 to the space-group symbol, or list its operations"
            )
    return results[0][0]


def parse_first_block(text: str) -> cif.Block:
    """Return the first data block of CIF `text` that describes a structure."""
    document = parse_cif(split_data_blocks(text)[0] + "\n")
    if not len(document):
        raise InvalidStructureError(UNREADABLE_CIF, "no data block")
    return document[0]


def _build_crystal(block: cif.Block) -> Atoms:
    cell, declared_amounts = parse_cell(block), parse_declared_formula(block)
    sites, coordinates = parse_site_rows(block)
    for site in sites:
        if abs(cif.as_number(site.occupancy, 1) - 1) > OCCUPANCY_TOLERANCE:
            raise InvalidStructureError(DISORDERED, f"{site.label or site.type_symbol} has occupancy {site.occupancy}")
    numbers = parse_atomic_numbers([site.type_symbol or site.label for site in sites], declared_amounts)

    def build_atoms(operations: Sequence[gemmi.Op]) -> tuple[Atoms, float]:
        atoms = expand_asymmetric_unit(numbers, coordinates, cell, operations)
        validate_composition(Counter(atoms.get_chemical_symbols()), declared_amounts, ATOM_FRACTION_TOLERANCE)
        return validate_crystal(atoms), len(atoms)

    return select_setting(block, cell, declared_amounts, build_atoms)


def read_cif(text: str) -> Atoms:
    """Return the first crystal in CIF `text`, in the cell that the text declares.

    Raises:
        InvalidStructureError: If the text is malformed, or the crystal is disordered, ambiguous or inconsistent.
    """
    atoms = _build_crystal(parse_first_block(text))
    if header := re.search(UFLOW_HEADER_PATTERN, text):
        with suppress(ValueError):
            atoms.info[info_keys.UFLOW_CELL_ATOMS] = parse_formula(header[1]).atom_count
    if comment := re.search(PRESSURE_COMMENT_PATTERN, text):
        with suppress(ValueError):
            atoms.info[info_keys.PRESSURE_GPA] = float(comment[1])
    return atoms
