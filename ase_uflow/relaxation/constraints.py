"""The constraints of a relaxation: fixed atoms, and the symmetry of the input structure."""

import numpy as np
from ase.atoms import Atoms
from ase.constraints import FixAtoms, FixSymmetry

from ..crystal.supercell import SupercellMap, find_primitive_mapping
from ..crystal.symmetry.detection import to_spglib_cell
from ..crystal.symmetry.operations import SymmetryOperations


def get_fixed_mask(atoms: Atoms) -> np.ndarray:
    """Return the mask (atoms,) of the atoms under `FixAtoms`. Raise a ValueError for an unsupported constraint."""
    fixed_mask = np.zeros(len(atoms), dtype=bool)
    for constraint in atoms.constraints:
        if isinstance(constraint, FixAtoms):
            fixed_mask[constraint.index] = True
        elif not isinstance(constraint, FixSymmetry):  # every relaxation preserves the symmetry
            raise ValueError(f"constraints must be FixAtoms or FixSymmetry; got {type(constraint).__name__}")
    return fixed_mask


def _assign_species_ids(atoms: Atoms) -> np.ndarray:
    """Return an integer (atoms,) that differs between atoms that a calculator or a constraint can distinguish."""
    attributes = [
        get_fixed_mask(atoms),
        atoms.get_tags(),
        atoms.get_initial_magnetic_moments(),
        atoms.get_initial_charges(),
    ]
    if not any(values.any() for values in attributes):
        return atoms.numbers
    return np.unique(np.column_stack([atoms.numbers, *attributes]), axis=0, return_inverse=True)[1].ravel()


def impose_symmetry(atoms: Atoms, symprec: float) -> tuple[Atoms, SymmetryOperations, SupercellMap | None]:
    """Find the symmetry of `atoms` within `symprec` (Å) and make it exact.

    Return the idealised primitive cell, its operations, and the map back to the cell of `atoms`. If `atoms` is
    primitive, it is idealised in place and returned, and the map is None.
    """
    supercell_map = None
    if mapping := find_primitive_mapping(atoms, _assign_species_ids(atoms), symprec):
        atoms, supercell_map = mapping
    lattice, fractional, _ = to_spglib_cell(atoms)
    symmetry = SymmetryOperations.from_cell((lattice, fractional, _assign_species_ids(atoms)), symprec)
    lattice, fractional = symmetry.idealise_geometry(lattice, fractional)
    atoms.cell, atoms.positions = lattice, fractional @ lattice
    return atoms, symmetry, supercell_map
