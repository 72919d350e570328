"""A canonical description of a crystal, independent of its input cell, origin and atom order.

Isostructural compounds get the same label and similar coordinates. The flow therefore learns one mode, where the
normaliser of the space group would allow up to hundreds.
"""

from dataclasses import dataclass

import numpy as np

from ..constants import ENANTIOMORPH_REPRESENTATIVES, GRID_SIZE
from ..elements import get_element_ranks
from ..lattice import wrap_displacements
from ..strain import compute_strain, compute_strain_rotations, compute_stretch
from .detection import SpglibCell, find_primitive_cell, find_symmetry_dataset, is_possible_supercell
from .tolerances import STANDARDISATION_SYMPRECS
from .wyckoff import ANCHOR, SpaceGroup, get_space_group

MAX_SUPERCELL_FACTOR = 32  # a cell with more than this many times `max_atoms` is rejected without a symmetry search
WRAP_LOWER_BOUND = -0.04  # coordinates are wrapped to [-0.04, 0.96), so that values near 0 stay together

# Generic weights of linear sort keys, which make accidental ties unlikely.
STRAIN_WEIGHTS = np.array([1.0, 0.1, -1.1, 0.83, 1.37, 0.59])  # prefer a < b < c and obtuse angles
POLAR_WEIGHTS = np.array([0.011, 0.017, 0.023])  # distinguish the two senses of a polar axis
POSITION_WEIGHTS = np.array([0.31, 0.53, 1.0])


@dataclass(frozen=True, eq=False)
class CanonicalStructure:
    """A crystal as orbits of a space group, and as the atoms of its standard primitive cell."""

    group: int
    strain: np.ndarray  # (6,) relative to the group's reference cell
    orbit_numbers: np.ndarray  # (orbits,) atomic numbers
    orbit_sites: np.ndarray  # (orbits,) indices into the group's `sites`
    orbit_offsets: np.ndarray  # (orbits, 3) from the origin of the site
    cell: np.ndarray  # (3, 3) in Å
    numbers: np.ndarray  # (atoms,)
    fractional: np.ndarray  # (atoms, 3); the atoms of each orbit are consecutive


def _make_symmetry_error() -> ValueError:
    tolerance = STANDARDISATION_SYMPRECS[-1]
    return ValueError(f"structure must have a symmetry that spglib can determine; got no result at symprec={tolerance}")


def find_primitive_within_limit(cell: SpglibCell, max_atoms: int) -> SpglibCell | None:
    """Return the primitive cell of `cell`, or None if it has more than `max_atoms` atoms."""
    if len(cell[2]) > MAX_SUPERCELL_FACTOR * max_atoms:
        return None
    primitive = find_primitive_cell(cell, STANDARDISATION_SYMPRECS[-1]) if is_possible_supercell(cell) else cell
    if primitive is None:
        raise _make_symmetry_error()
    return primitive if len(primitive[2]) <= max_atoms else None


def _standardise_cell(primitive: SpglibCell) -> tuple[int, SpglibCell]:
    """Return the group and the idealised standard primitive cell at the loosest tolerance that keeps the atom count."""
    lattice, fractional, numbers = primitive
    for symprec in STANDARDISATION_SYMPRECS:
        dataset = find_symmetry_dataset(primitive, symprec)
        if dataset is None or len(set(dataset.mapping_to_primitive)) != len(numbers):
            continue
        if dataset.number in ENANTIOMORPH_REPRESENTATIVES:
            return _standardise_cell((lattice, -fractional, numbers))
        vectors = get_space_group(dataset.number).primitive_vectors
        atom_indices = np.unique(dataset.std_mapping_to_primitive, return_index=True)[1]
        positions = dataset.std_positions[atom_indices] @ np.linalg.inv(vectors)
        return dataset.number, (vectors @ dataset.std_lattice, positions, dataset.std_types[atom_indices])
    raise _make_symmetry_error()


def _find_orbits(group: SpaceGroup, fractional: np.ndarray) -> list[np.ndarray]:
    """Return the atom indices of each orbit."""
    transformed = fractional @ group.rotations + group.translations[:, None] / GRID_SIZE
    displacements = wrap_displacements(transformed[:, :, None] - fractional)
    representatives = np.abs(displacements).max(axis=-1).argmin(axis=-1).min(axis=0)
    return [np.flatnonzero(representatives == representative) for representative in np.unique(representatives)]


def transform_to_all_settings(group: SpaceGroup, crystal: SpglibCell) -> tuple[np.ndarray, np.ndarray]:
    """Return the Cartesian points (k, atoms, 3) and strains (k, 6) of `crystal` in each equivalent setting of `group`.

    In a polar group, each atom of the rarest elements defines one more origin.
    """
    lattice, fractional, numbers = crystal
    rotations, shifts = group.settings
    points = fractional @ group.basis @ rotations + shifts[:, None]
    if group.polar_projector.round(6).any():
        counts = np.bincount(numbers)[numbers]
        to_anchor = (ANCHOR - points[:, counts == counts.min()]) @ group.polar_projector
        polar_shifts = (to_anchor[:, :, None] + group.polar_centrings).reshape(len(points), -1, 3)
        points = (points[:, None] + polar_shifts[:, :, None]).reshape(-1, len(numbers), 3)
        rotations = np.repeat(rotations, polar_shifts.shape[1], axis=0)
    return points, compute_strain(group.to_fractional @ lattice) @ compute_strain_rotations(rotations)


def _select_setting(sites: np.ndarray, numbers: np.ndarray, geometry_costs: np.ndarray) -> int:
    """Return the index of the canonical setting, given `sites` (settings, orbits) and `geometry_costs` (settings,).

    The criteria that isostructural compounds share come first: the sites, then the geometry, and then the elements.
    """
    elements = sorted(set(numbers), key=lambda number: get_element_ranks()[number])
    sites_by_element = [np.sort(sites[:, numbers == element]).tolist() for element in elements]
    labels = list(zip(*sites_by_element, strict=True))
    return min(
        range(len(sites)), key=lambda index: (sorted(labels[index]), round(geometry_costs[index], 6), labels[index])
    )


def canonicalise_structure(primitive: SpglibCell) -> CanonicalStructure:
    """Return the canonical description of the cell `primitive`. Mirror images have the same description."""
    number, standard_cell = _standardise_cell(primitive)
    _, fractional, numbers = standard_cell
    group = get_space_group(number)
    orbits = _find_orbits(group, fractional)
    points, strains = transform_to_all_settings(group, standard_cell)
    locations = [group.locate_orbits(points[:, orbit]) for orbit in orbits]
    sites = np.stack([site for site, _ in locations], axis=1)
    offsets = np.stack([offset for _, offset in locations], axis=1)
    orbit_numbers = numbers[[orbit[0] for orbit in orbits]]

    offset_costs = (offsets**2).sum(axis=(1, 2)) + offsets.sum(axis=1) @ group.polar_projector @ POLAR_WEIGHTS
    best = _select_setting(sites, orbit_numbers, offset_costs + strains @ STRAIN_WEIGHTS)
    orbit_arrays = orbit_numbers, sites[best], offsets[best]
    return assemble_structure(
        number, strains[best], points[best], orbits, orbit_arrays, offsets[best] @ POSITION_WEIGHTS
    )


def assemble_structure(
    number: int,
    strain: np.ndarray,
    points: np.ndarray,
    orbits: list[np.ndarray],
    orbit_arrays: tuple[np.ndarray, np.ndarray, np.ndarray],
    sort_keys: np.ndarray,
) -> CanonicalStructure:
    """Return a structure whose orbits are sorted by element rank, then by site, and then by `sort_keys`.

    Args:
        number: The space-group number.
        strain: (6,) relative to the group's reference cell.
        points: (atoms, 3) Cartesian positions in the reference cell.
        orbits: The indices into `points` of each orbit.
        orbit_arrays: The atomic numbers (orbits,), site indices (orbits,) and offsets (orbits, 3).
        sort_keys: (orbits,) orders the orbits of one element on one site.
    """
    group = get_space_group(number)
    orbit_numbers, sites, offsets = orbit_arrays
    order = np.lexsort((sort_keys, sites, get_element_ranks()[orbit_numbers]))
    wrapped = (points @ group.to_fractional - WRAP_LOWER_BOUND) % 1 + WRAP_LOWER_BOUND
    sorted_orbits = [orbits[index][np.argsort(wrapped[orbits[index]] @ POSITION_WEIGHTS)] for index in order]
    return CanonicalStructure(
        group=number,
        strain=strain,
        orbit_numbers=orbit_numbers[order],
        orbit_sites=sites[order],
        orbit_offsets=offsets[order],
        cell=group.basis @ compute_stretch(strain),
        numbers=np.repeat(orbit_numbers[order], list(map(len, sorted_orbits))),
        fractional=wrapped[np.concatenate(sorted_orbits)],
    )
