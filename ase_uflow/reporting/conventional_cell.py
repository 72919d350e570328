"""The conventional cell of a structure, as tables and plots report it."""

from ase.atoms import Atoms
from ase.geometry import cell_to_cellpar

from .. import info_keys
from ..crystal.average import find_average_crystal
from ..crystal.symmetry.detection import SpglibCell, find_symmetry_dataset, to_spglib_cell
from ..crystal.symmetry.tolerances import REPORTED_SYMPREC


def find_conventional_cell(atoms: Atoms) -> SpglibCell:
    """Return spglib's standard cell at `atoms.info["symprec"]`, or the cell of `atoms` if spglib fails.

    For the supercell of a disordered crystal, it is the cell of the average crystal, with the majority elements.
    """
    if (average := find_average_crystal(atoms)) is not None:
        conventional = average.find_conventional_cell()
        return conventional.cell, conventional.fractional, conventional.majority_numbers
    cell = to_spglib_cell(atoms)
    dataset = find_symmetry_dataset(cell, atoms.info.get(info_keys.SYMPREC, REPORTED_SYMPREC))
    return (dataset.std_lattice, dataset.std_positions, dataset.std_types) if dataset else cell


def compute_lattice_parameters(atoms: Atoms) -> list[float]:
    """Return a, b, c in Å and alpha, beta, gamma in degrees for the conventional cell of `atoms`."""
    lattice, _, _ = find_conventional_cell(atoms)
    return cell_to_cellpar(lattice).tolist()
