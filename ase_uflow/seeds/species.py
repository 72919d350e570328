"""The element order and cell composition that a search code requires. `ase.io` imports this, so imports are light."""

from collections.abc import Iterable, Sequence

import numpy as np
from ase.atoms import Atoms
from ase.data import chemical_symbols

from .._utils.validation import make_value_error


def parse_species(species: Sequence[str] | str | None) -> Sequence[str] | None:
    """Split a string such as "Si O" or "Si,O" into symbols; return any other `species` unchanged."""
    return species.replace(",", " ").split() if isinstance(species, str) else species


def validate_species(species: Sequence[str], present_symbols: Iterable[str]) -> None:
    """Raise `ValueError` unless `species` is distinct element symbols that include all `present_symbols`."""
    if unknown_symbols := [symbol for symbol in species if symbol not in chemical_symbols[1:]]:
        raise make_value_error("species", "contain only element symbols", unknown_symbols[0])
    if len(set(species)) < len(species):
        raise make_value_error("species", "name each element once", list(species))
    if missing_symbols := [symbol for symbol in present_symbols if symbol not in species]:
        raise make_value_error("species", "name every element", list(species), f"Add {', '.join(missing_symbols)}")


def sort_by_species(structures: Iterable[Atoms], species: Sequence[str] | None) -> list[Atoms]:
    """Return wrapped, right-handed copies of `structures` without `info`, with the atoms in the order of `species`.

    If `species` is None, the elements are in order of first appearance.
    """
    structures = list(structures)
    present_symbols = list(dict.fromkeys(symbol for atoms in structures for symbol in atoms.get_chemical_symbols()))
    species = present_symbols if species is None else list(species)
    validate_species(species, present_symbols)
    sorted_structures = []
    for atoms in structures:
        indices = np.argsort([species.index(symbol) for symbol in atoms.get_chemical_symbols()], kind="stable")
        cell = atoms.cell.array * atoms.cell.handedness
        sorted_atoms = Atoms(atoms.numbers[indices], positions=atoms.positions[indices], cell=cell, pbc=True)
        sorted_atoms.wrap()
        sorted_structures.append(sorted_atoms)
    return sorted_structures


def validate_single_cell_formula(structures: Iterable[Atoms], format_name: str) -> None:
    """Raise `ValueError`, naming `format_name`, if the cells of `structures` differ in their atom counts."""
    from ..crystal.composition import get_cell_formula

    formulas = sorted({get_cell_formula(atoms) for atoms in structures})
    if len(formulas) > 1:
        constraint = f"have one cell formula for {format_name}"
        raise make_value_error("structures", constraint, formulas, "Generate them with a fixed z")
