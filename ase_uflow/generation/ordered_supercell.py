"""`build_ordered_supercell`: an ordered model of a user's own disordered crystal."""

import os
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

import numpy as np
from ase.atoms import Atoms
from ase.data import atomic_numbers
from pymatgen.core import IStructure, Structure

from .._utils.validation import PathLike, make_value_error, validate_existing_path
from ..crystal.average import AverageCrystal, format_occupancy
from ..crystal.classification import classify_structure
from ..crystal.composition import NominalComposition
from ..crystal.occupancy import OCCUPANCY_TOLERANCE
from ..crystal.symmetry.tolerances import TIGHT_SYMPREC
from ..disorder.averaging import symmetrise_average
from ..disorder.ordering import build_supercell
from ..disorder.parents import PARENTS
from ..disorder.request import DisorderRequest, validate_max_atoms
from ..disorder.site_counts import MAX_SUPERCELL_ATOMS
from ..io.delimited import read_text
from ..io.disordered_cif import read_average_cif
from ..io.validation import InvalidStructureError, validate_crystal
from .request import RandomLike, resolve_seed

MAX_OCCUPANCY_SUM = 1 + 2 * OCCUPANCY_TOLERANCE  # allows for several rounded occupancies
FORMULA_DIGITS = 4
MAX_TRIAL_SIZES = 3  # rounding up may put more atoms on a set of split sites than it holds


def _convert_species(amounts: Mapping[str, float]) -> dict[int, float]:
    """Return the occupancies `amounts` by atomic number. Deuterium is hydrogen."""
    site: dict[int, float] = {}
    for symbol, amount in amounts.items():
        if not (number := atomic_numbers.get("H" if symbol in ("D", "T") else symbol)):
            raise make_value_error("structure", "contain only elements", symbol)
        site[number] = site.get(number, 0) + float(amount)
    return site


def _load_average_crystal(structure: PathLike | Structure | Atoms) -> AverageCrystal:
    if isinstance(structure, str | os.PathLike):
        path = validate_existing_path("structure", structure)
        try:
            if path.is_dir():
                raise InvalidStructureError("the path is a directory")
            return read_average_cif(read_text(path))
        except InvalidStructureError as error:
            raise ValueError(f"{structure}: {error}") from error
    if isinstance(structure, Atoms) and structure.pbc.all() and len(structure):
        # ASE's CIF reader stores the occupancies by the index of each atom's site in the asymmetric unit.
        by_kind, kinds = structure.info.get("occupancy", {}), structure.arrays.get("spacegroup_kinds", [])
        if by_kind and not len(kinds):
            raise make_value_error("structure", "have the array spacegroup_kinds beside its occupancies", structure)
        symbols = structure.get_chemical_symbols()
        species = [by_kind[str(kind)] for kind in kinds] if by_kind else [{symbol: 1} for symbol in symbols]
        cell, fractional = structure.cell.array, structure.get_scaled_positions()
    else:
        if not isinstance(structure, IStructure) or not len(structure):
            raise make_value_error("structure", "be a CIF's path, a pymatgen Structure or a periodic Atoms", structure)
        species = [site.species.get_el_amt_dict() for site in structure]
        cell, fractional = structure.lattice.matrix, structure.frac_coords
    return AverageCrystal.from_sites(cell, fractional, list(map(_convert_species, species)))


def _normalise_occupancies(average: AverageCrystal) -> AverageCrystal:
    """Fill each site whose occupancies sum to 1 within their rounding. Raise `ValueError` for an overfull site."""
    totals = average.occupancies.sum(axis=1, keepdims=True)
    if totals.max() > MAX_OCCUPANCY_SUM:
        site = format_occupancy(average.get_site(int(totals.argmax())))
        raise make_value_error("structure", "have occupancies that sum to at most 1 on each site", site)
    return replace(average, occupancies=average.occupancies / np.where(totals > 1 - PARENTS.tolerance, totals, 1))


def _derive_formula(average: AverageCrystal) -> NominalComposition:
    """Return the formula of `average` for the smallest whole numbers of sites of each occupancy."""
    formula_count = np.gcd.reduce(np.unique(average.species_ids, return_counts=True)[1])
    amounts = (Fraction(f"{amount / formula_count:.{FORMULA_DIGITS}g}") for amount in average.amounts)
    return NominalComposition(dict(zip(average.elements.tolist(), amounts, strict=True)))


def build_ordered_supercell(
    structure: PathLike | Structure | Atoms, *, max_atoms: int | None = None, rng: RandomLike = 0
) -> Atoms:
    """Build a special quasirandom supercell of a disordered crystal. The cell's geometry is not relaxed.

    Args:
        structure: The path of a CIF, a pymatgen `Structure`, or an `Atoms` that ASE read from a CIF.
        max_atoms: The maximum number of atoms. By default 80, or more if necessary.
        rng: A seed, a numpy `Generator` or a `RandomState`. Another seed gives another arrangement.

    Returns:
        The supercell whose composition is nearest to the crystal's and includes every element. That composition is in
        `info["supercell_formula"]`, and the crystal's is in `info["input_formula"]`. Two partly occupied sites that
        overlap are never both filled.

    Example:
        >>> build_ordered_supercell("measured.cif", max_atoms=60).info["supercell_formula"]
        'Zr0.8Y0.2O1.9'
    """
    max_atoms, seed = validate_max_atoms("max_atoms", max_atoms), resolve_seed(rng)
    average = _normalise_occupancies(_load_average_crystal(structure))
    if len(average) > 2 * MAX_SUPERCELL_ATOMS:
        raise make_value_error("structure", f"have at most {2 * MAX_SUPERCELL_ATOMS:,} sites", len(average))
    average = symmetrise_average(average, average.species_ids, TIGHT_SYMPREC)
    request = DisorderRequest(_derive_formula(average), max_atoms)
    errors = []
    for site_counts in request.find_site_counts(average)[:MAX_TRIAL_SIZES]:
        atoms = build_supercell(average, site_counts, request.nominal, np.random.default_rng(seed))
        try:
            validate_crystal(atoms)
        except InvalidStructureError as error:
            errors.append(error)
            continue
        atoms.info |= classify_structure(atoms)
        return atoms
    raise ValueError(f"structure must have an ordering without overlaps; got {errors[0]}")
