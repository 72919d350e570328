"""Classification of a structure by space group, structure type and dimensionality."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from .average import find_average_crystal
from .dimensionality import compute_dimensionality
from .matching import MatchTolerances, iter_mismatches
from .prototypes import Prototype, get_prototypes
from .roles import RoleClass, classify_elements, is_chemically_similar, iter_role_assignments
from .similarity import find_reduced_cell
from .symmetry.detection import SpglibCell, find_spacegroup
from .symmetry.tolerances import EXACT_SYMPREC, REPORTED_SYMPREC, TIGHT_SYMPREC

PROTOTYPE_TOLERANCES = MatchTolerances(length_fraction=0.2, angle_degrees=6, rms_displacement=0.2, max_displacement=0.3)
ROLE_CLASS_PENALTY = 0.03  # the RMS displacement that counts as much as one role of another `RoleClass`


def _iter_match_costs(
    crystal: SpglibCell, classes: dict[int, RoleClass], prototype: Prototype
) -> Iterator[tuple[int, float]]:
    """Yield the number of surplus roles and the mismatch of each match of `prototype` to `crystal`.

    `classes` is `classify_elements` of `crystal`.
    """
    surplus_count = len(prototype.role_counts) - len(classes)
    if surplus_count < 0 or (surplus_count and (prototype.has_formula_name or len(classes) == 1)):
        return
    lattice, fractional, _ = prototype.crystal
    for numbers in iter_role_assignments(prototype.role_counts, Counter(crystal[2].tolist())):
        role_classes = [classes[number] for number in numbers]
        if not is_chemically_similar(role_classes, prototype.role_classes):
            continue
        substituted = lattice, fractional, np.array(numbers)[prototype.roles]
        differing_count = np.not_equal(role_classes, prototype.role_classes).sum()
        for mismatch in iter_mismatches(crystal, substituted, PROTOTYPE_TOLERANCES):
            yield surplus_count, mismatch + ROLE_CLASS_PENALTY * differing_count


def identify_structure_type(atoms: Atoms, group: int) -> str | None:
    """Return the name of the closest chemically similar prototype in the space group `group`, or None.

    One element may fill several roles, as Fe does in the spinel Fe3O4. A prototype with fewer roles is preferred.
    """
    crystal = find_reduced_cell(atoms)
    prototypes = get_prototypes(group, len(crystal[2]))
    if not prototypes:
        return None
    classes = classify_elements(crystal)
    matches = [
        (cost, prototype.name) for prototype in prototypes for cost in _iter_match_costs(crystal, classes, prototype)
    ]
    return min(matches)[1] if matches else None


def classify_structure(atoms: Atoms, *, exact: bool = False) -> dict[str, Any]:
    """Return the `info` entries for the space group, its tolerance, the structure type (if any) and the dimensionality.

    The space group is the one at `REPORTED_SYMPREC`. With `exact`, it is the one at `EXACT_SYMPREC`, and the tolerance
    is the loosest of `REPORTED_SYMPREC`, `TIGHT_SYMPREC` and `EXACT_SYMPREC` that gives that group. The supercell of a
    disordered crystal is classified by its average crystal.
    """
    if (average := find_average_crystal(atoms)) is not None:
        return _build_entries(average.build_majority_atoms(), *average.spacegroup, EXACT_SYMPREC)
    (number, symbol), symprec = find_spacegroup(atoms), REPORTED_SYMPREC
    if exact and (exact_group := find_spacegroup(atoms, EXACT_SYMPREC))[0] != number:
        number, symbol = exact_group
        symprec = TIGHT_SYMPREC if find_spacegroup(atoms, TIGHT_SYMPREC) == exact_group else EXACT_SYMPREC
    return _build_entries(atoms, number, symbol, symprec)


def _build_entries(atoms: Atoms, number: int, symbol: str, symprec: float) -> dict[str, Any]:
    entries = {
        info_keys.SPACEGROUP_NUMBER: number,
        info_keys.SPACEGROUP_SYMBOL: symbol,
        info_keys.SYMPREC: symprec,
        info_keys.STRUCTURE_TYPE: identify_structure_type(atoms, number),
        info_keys.DIMENSIONALITY: compute_dimensionality(atoms),
    }
    return {key: value for key, value in entries.items() if value is not None}
