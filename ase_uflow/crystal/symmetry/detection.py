"""Symmetry detection and cell reduction with spglib. Each `symprec` is in Å."""

import os
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import spglib
from ase.atoms import Atoms

from ..lattice import wrap_displacements
from .tolerances import REPORTED_SYMPREC, SUPERCELL_PREFILTER_TOLERANCE

os.environ.setdefault("SPGLIB_WARNING", "OFF")  # the C library otherwise prints each retry

type SpglibCell = tuple[np.ndarray, np.ndarray, np.ndarray]  # lattice, fractional coordinates, species ids

MAX_PREFILTER_ATOMS = 200  # for more atoms spglib is faster than `is_possible_supercell`
CACHED_DATASET_COUNT = 32  # a relaxed structure is analysed for its symmetrisation, its name and its known type
COORDINATE_DECIMALS = 11  # coarser than the rounding errors of wrapping a structure into its cell


def to_spglib_cell(atoms: Atoms) -> SpglibCell:
    """Return the lattice, the unwrapped fractional coordinates and the atomic numbers of `atoms`."""
    return atoms.cell.array, atoms.get_scaled_positions(wrap=False), atoms.numbers


def _call_spglib(function: Callable[..., Any], cell: SpglibCell | np.ndarray, **options: Any) -> Any:
    """Return None on failure. Depending on a global flag, spglib either returns None or raises."""
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return function(cell, **options)
    except spglib.SpglibError:
        return None


@lru_cache(CACHED_DATASET_COUNT)
def _find_cached_dataset(lattice: bytes, fractional: bytes, species_ids: bytes, symprec: float) -> Any:
    cell = (
        np.frombuffer(lattice).reshape(3, 3),
        np.frombuffer(fractional).reshape(-1, 3),
        np.frombuffer(species_ids, int),
    )
    return _call_spglib(spglib.get_symmetry_dataset, cell, symprec=symprec)


def find_symmetry_dataset(cell: SpglibCell, symprec: float) -> spglib.SpglibDataset | None:
    """Return spglib's dataset for `cell`, or None if the search fails. It is cached, and must not be modified."""
    lattice, fractional, species_ids = cell
    wrapped = np.round(np.asarray(fractional, float) % 1, COORDINATE_DECIMALS) % 1
    arrays = np.asarray(lattice, float), wrapped, np.asarray(species_ids, int)
    return _find_cached_dataset(*(array.tobytes() for array in arrays), symprec)


def find_spacegroup(atoms: Atoms, symprec: float = REPORTED_SYMPREC) -> tuple[int, str]:
    """Return the space-group number and Hermann-Mauguin symbol of `atoms`; (1, "P1") if the search fails."""
    dataset = find_symmetry_dataset(to_spglib_cell(atoms), symprec)
    return (dataset.number, dataset.international) if dataset else (1, "P1")


def is_possible_supercell(cell: SpglibCell) -> bool:
    """Return False if no non-lattice translation maps each atom near one of its species. Much faster than spglib."""
    lattice, fractional, species_ids = cell
    counts = np.bincount(species_ids)
    if np.gcd.reduce(counts) == 1:
        return False
    if len(species_ids) > MAX_PREFILTER_ATOMS:
        return True
    rarest = fractional[species_ids == species_ids[counts[species_ids].argmin()]]
    translations = rarest[1:] - rarest[0]
    for position, species_id in zip(fractional[::-1], species_ids[::-1], strict=True):
        displacements = wrap_displacements((position + translations)[:, None] - fractional[species_ids == species_id])
        squared_distances = ((displacements @ lattice) ** 2).sum(axis=-1).min(axis=1)
        translations = translations[squared_distances < SUPERCELL_PREFILTER_TOLERANCE**2]
        if not len(translations):
            return False
    return True


def find_primitive_cell(cell: SpglibCell, symprec: float, *, idealise: bool = False) -> SpglibCell | None:
    """Return the standard primitive cell, symmetrised and reoriented if `idealise`, or None if the search fails."""
    return _call_spglib(spglib.standardize_cell, cell, to_primitive=True, no_idealize=not idealise, symprec=symprec)


def reduce_niggli(lattice: np.ndarray) -> np.ndarray:
    """Return the Niggli-reduced `lattice` (3, 3), or a copy of it if the reduction fails."""
    reduced = _call_spglib(spglib.niggli_reduce, lattice)
    return lattice.copy() if reduced is None else reduced
