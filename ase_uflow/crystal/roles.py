"""The chemistry of roles. A *role* of a structure type is a set of atoms that one element occupies."""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum

import numpy as np
from ase.data import atomic_numbers, covalent_radii

from .neighbours import find_pair_lengths
from .symmetry.detection import SpglibCell

BOND_CUTOFF_ANGSTROM = 3.0
MAX_BOND_RADII_RATIO = 1.25  # of a covalent bond's length to the sum of the covalent radii


class RoleClass(IntEnum):
    """How anionic an element is in a crystal. Isostructural compounds differ by at most one class in each role."""

    CATION = 0  # a metal, or a non-metal that is bonded to a more electronegative one, as S is in a sulfate
    METALLOID = 1  # occurs on the anion sites of salts and on the sites of intermetallic compounds
    ANION = 2


# The elements that can be anions, by increasing electronegativity.
METALLOID_SYMBOLS = ("Bi", "Sb", "Si", "Ge", "B", "Te", "As", "P")
ANION_SYMBOLS = ("H", "Se", "C", "S", "I", "Br", "N", "Cl", "O", "F")
_ANION_RANKS = np.zeros(len(covalent_radii), dtype=int)
for _rank, _symbol in enumerate(METALLOID_SYMBOLS + ANION_SYMBOLS, start=1):
    _ANION_RANKS[atomic_numbers[_symbol]] = _rank


def classify_elements(crystal: SpglibCell) -> dict[int, RoleClass]:
    """Return the class of each atomic number of `crystal`. The atoms of a crystal of one element are all `CATION`."""
    lattice, fractional, numbers = crystal
    elements = np.unique(numbers)
    ranks = _ANION_RANKS[numbers]
    is_cation = (ranks == 0) | (len(elements) == 1)
    if np.count_nonzero(_ANION_RANKS[elements]) > 1:
        centres, neighbours, lengths = find_pair_lengths(lattice, fractional % 1 @ lattice, BOND_CUTOFF_ANGSTROM)
        radii = covalent_radii[numbers]
        is_bond = lengths < MAX_BOND_RADII_RATIO * (radii[centres] + radii[neighbours])
        is_oxidising = (ranks[neighbours] > ranks[centres]) & (ranks[neighbours] > len(METALLOID_SYMBOLS))
        is_cation[centres[is_bond & is_oxidising]] = True
    classes = {}
    for number in elements.tolist():
        anion_class = RoleClass.ANION if _ANION_RANKS[number] > len(METALLOID_SYMBOLS) else RoleClass.METALLOID
        classes[number] = RoleClass.CATION if is_cation[numbers == number].all() else anion_class
    return classes


def is_chemically_similar(first: Sequence[RoleClass], second: Sequence[RoleClass]) -> bool:
    """Return whether two compounds, given as the class of each role, can have the same structure type.

    No anion may be in the role of a cation, and if either has an anion, the two must share a most anionic role.
    """
    pairs, most_anionic = list(zip(first, second, strict=True)), (max(first), max(second))
    if any(abs(one - other) > 1 for one, other in pairs):
        return False
    return RoleClass.ANION not in most_anionic or most_anionic in pairs


def iter_role_assignments(role_counts: Sequence[int], element_counts: Mapping[int, int]) -> Iterator[tuple[int, ...]]:
    """Yield each tuple of one atomic number per role that gives `element_counts`. A number may fill several roles."""
    if not role_counts:
        if not any(element_counts.values()):
            yield ()
        return
    for number, count in element_counts.items():
        if count >= role_counts[0]:
            for remainder in iter_role_assignments(role_counts[1:], {**element_counts, number: count - role_counts[0]}):
                yield number, *remainder
