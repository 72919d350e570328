"""Reference structures of the elements, which are relaxed together with the generated candidates."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms
from ase.build import bulk
from ase.data import chemical_symbols, covalent_radii
from ase.spacegroup import crystal


class Diatomic(NamedTuple):
    """The bond length of a diatomic molecule, and its volume in the solid."""

    bond_length_angstrom: float
    volume_angstrom3: float


DIATOMICS = {
    "H": Diatomic(0.74, 25),
    "N": Diatomic(1.10, 45),
    "O": Diatomic(1.22, 35),
    "F": Diatomic(1.42, 33),
    "Cl": Diatomic(1.99, 58),
    "Br": Diatomic(2.28, 66),
    "I": Diatomic(2.70, 85),
}
FCC_SITES = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2
BOND_LENGTH_PER_COVALENT_RADIUS = 2.1
CUBIC_EDGE_PER_BOND_LENGTH = {"fcc": 2**0.5, "bcc": 2 / 3**0.5, "sc": 1, "diamond": 4 / 3**0.5}
IDEAL_HCP_AXIAL_RATIO = (8 / 3) ** 0.5


def _build_molecular_crystal(
    symbol: str, edge_ratios: list[float], centres: np.ndarray, bond_directions: list[list[float]]
) -> Atoms:
    """Return an orthorhombic crystal of diatomic molecules at fractional `centres` (n_molecules, 3)."""
    bond_length, molecule_volume = DIATOMICS[symbol]
    cell = np.diag(edge_ratios) * (molecule_volume * len(centres) / np.prod(edge_ratios)) ** (1 / 3)
    half_bonds = bond_length / 2 * np.array(bond_directions) / np.linalg.norm(bond_directions, axis=1, keepdims=True)
    positions = np.vstack([centres @ cell + half_bonds, centres @ cell - half_bonds])
    return Atoms(symbol * len(positions), positions=positions, cell=cell, pbc=True)


def _build_molecular_crystals(symbol: str) -> list[Atoms]:
    """Return the packings of α-N2 (along the body diagonals), the halogens (herringbone) and α-O2 (parallel)."""
    return [
        _build_molecular_crystal(symbol, [1, 1, 1], FCC_SITES, [[1, 1, 1], [1, -1, 1], [1, 1, -1], [-1, 1, 1]]),
        _build_molecular_crystal(symbol, [7.1, 4.7, 9.8], FCC_SITES, [[0, 5, 8], [0, -5, 8], [0, -5, 8], [0, 5, 8]]),
        _build_molecular_crystal(symbol, [5.4, 3.4, 3.8], FCC_SITES[[0, 3]], [[0.3, 0, 1], [0.3, 0, 1]]),
    ]


def _build_graphite() -> Atoms:
    sites = [[0, 0, 1 / 4], [0, 0, 3 / 4], [1 / 3, 2 / 3, 1 / 4], [2 / 3, 1 / 3, 3 / 4]]
    return Atoms("C4", scaled_positions=sites, cell=[2.46, 2.46, 6.71, 90, 90, 120], pbc=True)


def _build_alpha_sulfur() -> Atoms:
    sites = [(0.856, 0.953, 0.952), (0.707, 0.980, 0.004), (0.784, 0.030, 0.076), (0.786, 0.908, 0.129)]
    cell_parameters = [10.46, 12.87, 24.49, 90, 90, 90]
    return crystal("SSSS", sites, spacegroup=70, setting=2, cellpar=cell_parameters, primitive_cell=True)


ALLOTROPE_BUILDERS = {"C": _build_graphite, "S": _build_alpha_sulfur}


def build_reference_structures(atomic_number: int) -> list[Atoms]:
    """Return unrelaxed structures of an element.

    These are fcc, bcc, simple cubic, diamond, hcp and ASE's reference state, followed by three molecular crystals for
    a diatomic element, graphite for carbon, or α-sulfur for sulfur.
    """
    symbol = chemical_symbols[atomic_number]
    bond_length = BOND_LENGTH_PER_COVALENT_RADIUS * covalent_radii[atomic_number]
    structures = [bulk(symbol, lattice, a=bond_length * edge) for lattice, edge in CUBIC_EDGE_PER_BOND_LENGTH.items()]
    structures.append(bulk(symbol, "hcp", a=bond_length, c=bond_length * IDEAL_HCP_AXIAL_RATIO))
    with suppress(ValueError, RuntimeError, KeyError):  # ASE cannot build every element's reference state
        structures.append(bulk(symbol))
    if symbol in DIATOMICS:
        structures += _build_molecular_crystals(symbol)
    if build_allotrope := ALLOTROPE_BUILDERS.get(symbol):
        structures.append(build_allotrope())
    # Rebuilding drops the magnetic moments and the `info` that ASE's builders set.
    return [Atoms(atoms.numbers, positions=atoms.positions, cell=atoms.cell, pbc=True) for atoms in structures]
