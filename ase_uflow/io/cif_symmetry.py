"""The symmetry operations of a CIF data block, and the expansion of its asymmetric unit."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import gemmi
import numpy as np
from ase.atoms import Atoms
from ase.cell import Cell
from gemmi import cif

from ..crystal.lattice import wrap_displacements
from ..crystal.symmetry.symbols import find_setting
from .cif_parser import UNREADABLE_CIF, find_stated_tags, get_tag_value, get_tag_values
from .validation import InvalidStructureError

OPERATION_TAGS = ("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz")
MAGNETIC_OPERATION_TAGS = ("_space_group_symop_magn_operation_xyz", "_magnetic_space_group_symop_operation_xyz")
MAGNETIC_CENTRING_TAG = "_space_group_symop_magn_centering_xyz"
SUPERSPACE_TAG_PATTERN = r"^_(space_group|symmetry)\w*_ssg|^_cell_wave_vector_x"
SYMMETRY_TAG_PATTERN = r"space_group_magn|magnetic_space_group|space_group_symop|symmetry_equiv"
HALL_TAGS = ("_space_group_name_Hall", "_symmetry_space_group_name_Hall")
SYMBOL_TAGS = ("_space_group_name_H-M_alt", "_symmetry_space_group_name_H-M")
NUMBER_TAGS = ("_space_group_IT_number", "_symmetry_Int_Tables_number")
ORIGIN_TAG = "_space_group_IT_coordinate_system_code"
# The ICSD appends S or Z to a symbol for the origin choice, and R or H for the axes, which the cell already determines.
ICSD_SUFFIXES = {"S": ":1", "Z": ":2", "R": "", "H": ""}
COORDINATE_DECIMALS = 12  # rounding before wrapping maps -1e-17 to 0 instead of 1


@dataclass(frozen=True)
class CifSymmetryTolerances:
    """Tolerances for the rounded cell parameters and coordinates of a CIF."""

    same_site_angstrom: float = 0.1  # images of a rounded special position are closer; split sites are further apart
    metric_fraction: float = 0.04  # change of a metric tensor element under a rotation, relative to the axis lengths
    rhombohedral_angle_spread_degrees: float = 1.0


CIF_SYMMETRY_TOLERANCES = CifSymmetryTolerances()


def _find_declared_group(block: cif.Block, symbol: str) -> gemmi.SpaceGroup | None:
    if symbol:
        return find_setting(symbol)
    number = get_tag_value(block, *NUMBER_TAGS)
    return gemmi.find_spacegroup_by_name(number) if number.isdecimal() else None


def _find_declared_settings(block: cif.Block, cell: Cell) -> list[gemmi.GroupOps]:
    """Return the settings that match the block's symbol or number: two if the origin choice is unspecified."""
    for hall_symbol in get_tag_values(block, *HALL_TAGS):
        with suppress(ValueError, RuntimeError):
            return [gemmi.symops_from_hall(hall_symbol.replace("_", " "))]
    symbol = re.sub(r"(?<=\S) ([SZRH])$", lambda match: ICSD_SUFFIXES[match[1]], get_tag_value(block, *SYMBOL_TAGS))
    group = _find_declared_group(block, symbol)
    if group is None:
        return []
    if group.ext in "HR":
        is_rhombohedral = np.ptp(cell.angles()) < CIF_SYMMETRY_TOLERANCES.rhombohedral_angle_spread_degrees
        extensions = ["R" if is_rhombohedral else "H"]
    elif group.ext not in "12":
        return [group.operations()]
    elif ":" in symbol:
        extensions = [group.ext]
    else:
        extensions = [code[0] for code in get_tag_values(block, ORIGIN_TAG) if code[0] in "12"] or ["1", "2"]
    return [gemmi.find_spacegroup_by_name(f"{group.hm}:{extension}").operations() for extension in extensions]


def _parse_operations(block: cif.Block, *tags: str) -> set[gemmi.Op]:
    """Return the operations under the first of `tags`, without the time reversal that follows a magnetic one."""
    triplets = (",".join(value.lower().split(",")[:3]) for value in get_tag_values(block, *tags))
    try:
        return {gemmi.Op(re.sub(r"(?<=\d)(?=[xyz])", "*", triplet)).wrap() for triplet in triplets}
    except (ValueError, RuntimeError) as error:
        raise InvalidStructureError(UNREADABLE_CIF, str(error)) from error


def _sort_operations(operations: Iterable[gemmi.Op]) -> list[gemmi.Op]:
    return sorted(operations, key=lambda operation: operation.triplet())


def find_candidate_settings(block: cif.Block, cell: Cell) -> list[list[gemmi.Op]]:
    """Return the operations of each setting that `block` may describe.

    A magnetic space group gives the spatial parts of its operations. Otherwise the listed operations take precedence,
    unless they are a proper subset of the declared space group. A block with no symmetry information is P1.
    """
    if superspace_tags := find_stated_tags(block, SUPERSPACE_TAG_PATTERN):
        detail = f"it has {superspace_tags[0]}; export a commensurate supercell or the average structure"
        raise InvalidStructureError("modulated structure", detail)
    if magnetic_operations := _parse_operations(block, *MAGNETIC_OPERATION_TAGS):
        centrings = _parse_operations(block, MAGNETIC_CENTRING_TAG) | {gemmi.Op("x,y,z")}
        return [_sort_operations({centring * operation for centring in centrings for operation in magnetic_operations})]
    listed_operations = _parse_operations(block, *OPERATION_TAGS)
    settings = [list(operations) for operations in _find_declared_settings(block, cell)]
    if listed_operations:
        supersets = [setting for setting in settings if listed_operations < {operation.wrap() for operation in setting}]
        if len(supersets) == 1 or (supersets and len(listed_operations) == 1):
            return supersets
        return [_sort_operations(listed_operations)]
    if not settings and (names := get_tag_values(block, *HALL_TAGS, *SYMBOL_TAGS, *NUMBER_TAGS)):
        raise InvalidStructureError("unknown space group", f"{names[0]!r}, and no symmetry operations are listed")
    if not settings and (symmetry_tags := find_stated_tags(block, SYMMETRY_TAG_PATTERN)):
        raise InvalidStructureError("unknown space group", f"it has {symmetry_tags[0]}, but no symmetry operations")
    return settings or [[gemmi.Op("x,y,z")]]


def _validate_metric(cell: Cell, rotations: np.ndarray) -> None:
    metric = cell.array @ cell.array.T
    relative_changes = (rotations.mT @ metric @ rotations - metric) / np.outer(cell.lengths(), cell.lengths())
    if np.abs(relative_changes).max() > CIF_SYMMETRY_TOLERANCES.metric_fraction:
        raise InvalidStructureError("cell and space group disagree", "the symbol may name the wrong setting")


def expand_asymmetric_unit(
    site_numbers: Sequence[int], site_coordinates: np.ndarray, cell: Cell, operations: Sequence[gemmi.Op]
) -> Atoms:
    """Apply `operations` to the fractional `site_coordinates` (n_sites, 3) with atomic numbers `site_numbers`.

    Coincident images of a site are replaced by their mean. An orbit that is listed twice is expanded once.
    """
    matrices = np.array([operation.float_seitz() for operation in operations])
    rotations, translations = matrices[:, :3, :3], matrices[:, :3, 3]
    _validate_metric(cell, rotations)
    numbers, coordinates = np.empty(0, dtype=int), np.empty((0, 3))
    for number, site in zip(site_numbers, site_coordinates, strict=True):
        images = rotations @ site + translations
        displacements = wrap_displacements(np.vstack([images, coordinates[numbers == number]]) - images[:, None])
        is_coincident = ((displacements @ cell.array) ** 2).sum(axis=-1) < CIF_SYMMETRY_TOLERANCES.same_site_angstrom**2
        if is_coincident[:, len(images) :].any():
            continue
        representatives = np.unique(is_coincident.argmax(axis=1))
        mask = is_coincident[representatives]
        mean_offsets = (displacements[representatives] * mask[..., None]).sum(axis=1) / mask.sum(axis=1)[:, None]
        numbers = np.append(numbers, [number] * len(representatives))
        coordinates = np.vstack([coordinates, images[representatives] + mean_offsets])
    return Atoms(numbers, cell=cell, scaled_positions=coordinates.round(COORDINATE_DECIMALS) % 1, pbc=True)
