"""Wyckoff positions and equivalent settings of each space group, derived from spglib's operations.

Checkpoints store the site numbering that this module derives, so the order of the sites must not change.
"""

import warnings
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
import spglib

from ..constants import GRID_SIZE, HALL_SETTING_COUNT
from ..lattice import CENTRING_MATRICES
from ..strain import compute_strain_rotations

# An orbit is represented by its point nearest to ANCHOR. The anchor is generic, so that the boundaries of the
# asymmetric unit avoid the special coordinates that atoms often have.
ANCHOR = np.array([0.193, 0.151, 0.117])
GENERIC_OFFSET = np.array([0.0131, 0.0077, 0.0043])  # moves a site's origin off any site of higher symmetry
SITE_TOLERANCE = 1e-4  # a distance in the reference cell, whose conventional edges have length 1
MAX_OFF_SITE_DISTANCE = 10 * SITE_TOLERANCE

NEIGHBOUR_CELLS = np.array(list(product((-1, 0, 1), repeat=3)))
GRID_POINTS = np.array(list(product(range(GRID_SIZE), repeat=3)))
HEXAGONAL_FRAME = np.array([[1, 0, 0], [-0.5, 0.75**0.5, 0], [0, 0, 1]])
HEXAGONAL_FAMILY_GROUPS = range(143, 195)
HEXAGONAL_HOLOHEDRY_GROUP = 191  # P6/mmm


@dataclass(frozen=True, eq=False)
class WyckoffSite:
    """One Wyckoff position, in the Cartesian frame of the reference cell."""

    origin: np.ndarray  # (3,) the point of the site nearest to ANCHOR
    projector: np.ndarray  # (3, 3) onto the directions of the free coordinates
    cosets: np.ndarray  # (multiplicity,) indices of the operations that generate the orbit


class _SiteArrays(NamedTuple):
    """The sites of one multiplicity, stacked."""

    indices: np.ndarray
    origins: np.ndarray
    projectors: np.ndarray
    penalties: np.ndarray  # (sites, 3, 3) scale a displacement off the site by 1 / SITE_TOLERANCE


@cache
def _get_standard_settings() -> dict[int, tuple[int, str]]:
    """Return each group's Hall number and centring in spglib's standard setting, which has the lowest Hall number."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        group_types = filter(None, map(spglib.get_spacegroup_type, range(HALL_SETTING_COUNT, 0, -1)))
        return {group.number: (group.hall_number, group.international_short[0]) for group in group_types}


def _to_grid_indices(points: np.ndarray) -> np.ndarray:
    """Return the rows of `GRID_POINTS` that equal the integer `points` (..., 3) modulo the lattice."""
    return (points % GRID_SIZE) @ [GRID_SIZE**2, GRID_SIZE, 1]


def _compute_max_norm(vectors: np.ndarray) -> np.ndarray:
    """Return the largest absolute component of `vectors` (..., 3). `max(axis=-1)` is slow on so short an axis."""
    x, y, z = np.moveaxis(np.abs(vectors), -1, 0)
    return np.maximum(np.maximum(x, y), z)


class SpaceGroup:
    """The space group `number` in its reference cell; see `ase_uflow.crystal.strain`.

    Attributes:
        primitive_vectors: (3, 3) the primitive lattice vectors in the conventional basis.
        basis: (3, 3) the reference primitive cell; `to_fractional` is its inverse.
        rotations: (operations, 3, 3) acting on fractional row vectors of that cell.
        translations: (operations, 3) in units of 1 / `GRID_SIZE`.
        cartesian_rotations: (operations, 3, 3) acting on Cartesian row vectors.
    """

    def __init__(self, number: int) -> None:
        hall_number, centring = _get_standard_settings()[number]
        self.is_hexagonal = number in HEXAGONAL_FAMILY_GROUPS
        self.primitive_vectors = CENTRING_MATRICES[centring]
        self.basis = self.primitive_vectors @ (HEXAGONAL_FRAME if self.is_hexagonal else np.eye(3))
        self.to_fractional = np.linalg.inv(self.basis)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            operations = spglib.get_symmetry_from_database(hall_number)
        assert operations is not None
        distinct = np.sort(np.unique(operations["rotations"], axis=0, return_index=True)[1])
        to_primitive = np.linalg.inv(self.primitive_vectors)
        rotations = self.primitive_vectors @ operations["rotations"][distinct].mT @ to_primitive
        translations = operations["translations"][distinct] @ to_primitive
        self.rotations = np.rint(rotations).astype(int)
        self.translations = np.rint(translations * GRID_SIZE).astype(int) % GRID_SIZE
        self.cartesian_rotations = self.to_fractional @ self.rotations @ self.basis

    @cached_property
    def polar_projector(self) -> np.ndarray:
        """(3, 3) projector onto the polar directions, along which the origin is free."""
        return self.cartesian_rotations.mean(axis=0)

    @cached_property
    def polar_centrings(self) -> np.ndarray:
        """(k, 3) the distinct projections of the centring translations onto the polar directions."""
        conventional = (NEIGHBOUR_CELLS @ self.primitive_vectors).round(9) % 1
        shifts = conventional @ np.linalg.inv(self.primitive_vectors) @ self.basis @ self.polar_projector
        return shifts[np.unique(shifts.round(5) + 0.0, axis=0, return_index=True)[1]]  # adding 0.0 turns -0.0 into 0.0

    @cached_property
    def strain_projector(self) -> np.ndarray:
        """(6, 6) projector onto the strains that preserve the symmetry."""
        return compute_strain_rotations(self.cartesian_rotations).mean(axis=0)

    def translate_near_anchor(self, points: np.ndarray) -> np.ndarray:
        """Return the lattice translates (..., 27, 3) of the Cartesian `points` (..., 3) that surround `ANCHOR`."""
        wrapped = points - np.rint((points - ANCHOR) @ self.to_fractional) @ self.basis
        return wrapped[..., None, :] + NEIGHBOUR_CELLS @ self.basis

    @cached_property
    def sites(self) -> list[WyckoffSite]:
        """The Wyckoff positions, by decreasing multiplicity and number of free coordinates."""
        images = _to_grid_indices(GRID_POINTS @ self.rotations + self.translations[:, None]).T
        is_fixed = images == np.arange(len(images))[:, None]  # (points, operations)
        stabiliser_masks = is_fixed @ (1 << np.arange(is_fixed.shape[1]))
        translates = self.translate_near_anchor(GRID_POINTS / GRID_SIZE @ self.basis)
        squared_distances = ((translates - ANCHOR) ** 2).sum(axis=-1)
        unassigned_distances = squared_distances.min(axis=1)  # infinite once a point is assigned to a site
        sites = []
        while np.isfinite(unassigned_distances[point := unassigned_distances.argmin()]):
            position = translates[point, squared_distances[point].argmin()]
            projector = self.cartesian_rotations[is_fixed[point]].mean(axis=0)
            same_stabiliser = np.flatnonzero(stabiliser_masks == stabiliser_masks[point])
            off_site = (translates[same_stabiliser] - position) @ (np.eye(3) - projector)
            is_on_site = _compute_max_norm(off_site).min(axis=-1) < SITE_TOLERANCE
            unassigned_distances[images[same_stabiliser[is_on_site]]] = np.inf
            cosets = np.sort(np.unique(images[point], return_index=True)[1])
            sites.append(WyckoffSite(position + (ANCHOR - position) @ projector, projector, cosets))
        return sorted(sites, key=lambda site: (-len(site.cosets), -round(site.projector.trace())))

    @cached_property
    def settings(self) -> tuple[np.ndarray, np.ndarray]:
        """Cartesian rotations (k, 3, 3) and shifts (k, 3) that represent the cosets of the group in its normaliser.

        Shifts along a polar axis, and shears of a monoclinic or triclinic cell, are excluded.
        """
        index_by_rotation = {rotation.tobytes(): index for index, rotation in enumerate(self.rotations)}
        visited: set[bytes] = set()
        settings = []
        for cartesian in _get_holohedry(self.is_hexagonal):
            unrounded = self.basis @ cartesian @ self.to_fractional
            matrix = np.rint(unrounded).astype(int)
            if not np.allclose(unrounded, matrix) or matrix.tobytes() in visited:
                continue
            visited.update(member.tobytes() for member in self.rotations @ matrix)
            conjugates = np.rint(np.linalg.inv(matrix) @ self.rotations @ matrix).astype(int)
            if any(conjugate.tobytes() not in index_by_rotation for conjugate in conjugates):
                continue
            shifts = GRID_POINTS
            for conjugate, translation in zip(conjugates, self.translations, strict=True):
                expected = self.translations[index_by_rotation[conjugate.tobytes()]]
                residuals = (translation @ matrix + shifts - shifts @ conjugate - expected) % GRID_SIZE
                shifts = shifts[~residuals.any(axis=1)]
            settings += [(cartesian, shift) for shift in self._deduplicate_shifts(shifts / GRID_SIZE @ self.basis)]
        return np.array([rotation for rotation, _ in settings]), np.array([shift for _, shift in settings])

    def _deduplicate_shifts(self, shifts: np.ndarray) -> list[np.ndarray]:
        """Return one of each set of Cartesian `shifts` (k, 3) that differ only by lattice and polar translations."""
        distinct = []
        while len(shifts):
            distinct.append(shifts[0])
            differences = self.translate_near_anchor(shifts - shifts[0] + ANCHOR) - ANCHOR
            non_polar = differences @ (np.eye(3) - self.polar_projector)
            shifts = shifts[_compute_max_norm(non_polar).min(axis=-1) > SITE_TOLERANCE]
        return distinct

    def locate_orbits(self, orbits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the site indices (k,) and offsets (k, 3) of complete Cartesian `orbits` (k, multiplicity, 3).

        An offset is the displacement of the orbit's representative point from the origin of its site.
        """
        sites = self._sites_by_multiplicity[orbits.shape[1]]
        points = self.translate_near_anchor(orbits).reshape(-1, 3)
        scaled = points @ np.hstack(list(sites.penalties)) - (sites.origins[:, None] @ sites.penalties).ravel()
        costs = (scaled * scaled).reshape(len(orbits), -1, 3) @ np.ones(3)
        point_indices, site_rows = np.divmod(costs.argmin(axis=1), len(sites.indices))
        offsets = points.reshape(len(orbits), -1, 3)[np.arange(len(orbits)), point_indices] - sites.origins[site_rows]
        projected = (offsets[:, None] @ sites.projectors[site_rows])[:, 0]
        if (distance := np.abs(offsets - projected).max()) > MAX_OFF_SITE_DISTANCE:
            raise ValueError(
                f"orbits must lie on a Wyckoff position; got a distance of {distance:.2g} from the nearest"
            )
        return sites.indices[site_rows], projected

    @cached_property
    def _sites_by_multiplicity(self) -> dict[int, _SiteArrays]:
        multiplicities = np.array([len(site.cosets) for site in self.sites])
        origins = np.array([site.origin for site in self.sites])
        projectors = np.array([site.projector for site in self.sites])
        penalties = projectors + (np.eye(3) - projectors) / SITE_TOLERANCE
        arrays = np.arange(len(self.sites)), origins, projectors, penalties
        return {
            multiplicity: _SiteArrays(*(array[multiplicities == multiplicity] for array in arrays))
            for multiplicity in set(multiplicities.tolist())
        }

    def compute_site_images(self) -> np.ndarray:
        """Return (sites, k) site indices, whose columns are the distinct permutations of the sites by `settings`."""
        rotations, shifts = self.settings
        images = []
        for site in self.sites:
            point = (site.origin + GENERIC_OFFSET @ site.projector) @ self.to_fractional
            orbit = (point @ self.rotations[site.cosets] + self.translations[site.cosets] / GRID_SIZE) @ self.basis
            images.append(self.locate_orbits(orbit @ rotations + shifts[:, None])[0])
        return np.unique(images, axis=1)


@cache
def _get_holohedry(is_hexagonal: bool) -> list[np.ndarray]:
    """Return the Cartesian rotations of the point group 6/mmm if `is_hexagonal`, and otherwise those of m-3m."""
    if is_hexagonal:
        return list(get_space_group(HEXAGONAL_HOLOHEDRY_GROUP).cartesian_rotations)
    return [np.eye(3)[list(axes)] * signs for axes in permutations(range(3)) for signs in product((1, -1), repeat=3)]


@cache
def get_space_group(number: int) -> SpaceGroup:
    """Return the cached `SpaceGroup` for `number`, from 1 to 230."""
    return SpaceGroup(number)
