"""Interstitial sites: the orbits of the voids of a crystal."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from ase.atom import Atom
from ase.data import chemical_symbols, covalent_radii
from scipy.spatial import KDTree, Voronoi

from ..crystal.average import OCCUPANCY_EPSILON, AverageCrystal
from ..crystal.lattice import wrap_displacements
from ..crystal.symmetry.operations import SymmetryOperations
from ..crystal.symmetry.tolerances import EXACT_SYMPREC
from .parents import Parent
from .site_preferences import EnergyFunction

IMAGE_SHIFTS = np.array(list(product((-1, 0, 1), repeat=3)))
FACE_TOLERANCE = 1e-6  # retains a vertex that rounding has moved out of the cell


@dataclass(frozen=True)
class VoidConfig:
    """The thresholds of `find_void_orbits`."""

    min_separation_angstrom: float = 1.3  # closer vertices belong to one void
    min_distance_ratio: float = 0.8  # to the nearest atom, of the sum of the covalent radii
    min_small_atom_ratio: float = 0.65  # the same for H, B, C, N, O and F, which push their neighbours apart
    max_small_radius_angstrom: float = 0.9
    max_void_width_angstrom: float = 1.8
    neighbour_count: int = 12
    max_orbit_count: int = 5


VOIDS = VoidConfig()


def _expand_orbit(point: np.ndarray, symmetry: SymmetryOperations, cell: np.ndarray) -> np.ndarray:
    """Return the orbit (k, 3) of the centre of the images of the fractional `point` that are in the same void."""
    images = point @ symmetry.rotations + symmetry.translations
    displacements = wrap_displacements(images - point)
    is_same_void = np.linalg.norm(displacements @ cell, axis=1) < VOIDS.min_separation_angstrom
    if np.abs(shift := displacements[is_same_void].mean(axis=0)).max() > FACE_TOLERANCE:
        return _expand_orbit(point + shift, symmetry, cell)
    distances = np.linalg.norm(wrap_displacements(images[:, None] - images) @ cell, axis=2)
    return images[np.unique((distances < VOIDS.min_separation_angstrom).argmax(axis=1))] % 1


def find_void_orbits(average: AverageCrystal, number: int, min_size: float) -> list[np.ndarray]:
    """Return the fractional orbits of at least `min_size` voids that can hold the element `number`, largest first.

    A void is found from the vertices of the Voronoi tessellation. `average` must have a reduced lattice.
    """
    cell, symmetry = average.cell, SymmetryOperations.from_cell(average.spglib_cell, EXACT_SYMPREC)
    points = (average.fractional % 1 + IMAGE_SHIFTS[:, None]).reshape(-1, 3) @ cell
    contact_distances = np.tile(covalent_radii[average.majority_numbers], len(IMAGE_SHIFTS)) + covalent_radii[number]
    vertices = Voronoi(points).vertices @ np.linalg.inv(cell)
    margins = VOIDS.max_void_width_angstrom / 2 * np.linalg.norm(np.linalg.inv(cell), axis=0)
    vertices = vertices[(np.abs(vertices - 0.5) < 0.5 + margins).all(axis=1)]
    # Between atoms of different sizes, the centre of a void lies between two vertices.
    pairs = KDTree(vertices @ cell).query_pairs(VOIDS.max_void_width_angstrom, output_type="ndarray")
    trials = np.vstack([vertices, vertices[pairs].mean(axis=1)])
    trials = trials[(np.abs(trials - 0.5) < 0.5 + FACE_TOLERANCE).all(axis=1)]

    def compute_ratios(fractional: np.ndarray) -> np.ndarray:
        distances, indices = KDTree(points).query(fractional @ cell, k=VOIDS.neighbour_count)
        return (distances / contact_distances[indices]).min(axis=-1).round(6)

    is_small = covalent_radii[number] < VOIDS.max_small_radius_angstrom
    min_ratio = VOIDS.min_small_atom_ratio if is_small else VOIDS.min_distance_ratio
    orbits, visited, ratios = [], np.empty((0, 3)), compute_ratios(trials)
    for vertex in trials[np.argsort(-ratios, kind="stable")[: (ratios >= min_ratio).sum()]]:
        if (
            np.linalg.norm(wrap_displacements(visited - vertex) @ cell, axis=1) < VOIDS.min_separation_angstrom / 2
        ).any():
            continue
        orbit = _expand_orbit(vertex, symmetry, cell)
        visited = np.vstack([visited, orbit, vertex @ symmetry.rotations + symmetry.translations])
        if len(orbit) >= min_size and compute_ratios(orbit[0]) >= min_ratio:
            orbits.append(orbit)
        if len(orbits) == VOIDS.max_orbit_count:
            break
    return orbits


def add_parent_interstitials(
    average: AverageCrystal, parent: Parent, compute_energies: EnergyFunction | None
) -> AverageCrystal:
    """Return the `average` crystal of `parent` with the parent's interstitials, if any, on one orbit of voids.

    The orbit is that in which one atom has the lowest energy. Without `compute_energies`, it has the largest voids.

    Raises:
        ValueError: If no orbit has room for them.
    """
    if not parent.interstitials:
        return average
    ((number, amount),) = parent.interstitials.items()
    amount *= len(average) / parent.composition.atom_count
    if not (orbits := find_void_orbits(average, number, amount - OCCUPANCY_EPSILON)):
        raise ValueError(
            f"formula must leave room for its interstitials; got {chemical_symbols[number]} in {parent.composition}"
        )
    best = orbits[0]
    if compute_energies is not None and len(orbits) > 1:
        host_crystal = average.build_majority_atoms()
        energies = compute_energies([host_crystal + Atom(number, orbit[0] @ average.cell) for orbit in orbits])
        best = orbits[np.nan_to_num(energies, nan=np.inf).argmin()]
    occupancies = np.tile((average.elements == number) * min(amount / len(best), 1), (len(best), 1))
    fractional = np.vstack([average.fractional, best])
    return replace(average, fractional=fractional, occupancies=np.vstack([average.occupancies, occupancies]))
