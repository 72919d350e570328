"""The element and space-group tables that every data set and checkpoint stores.

Each group has a reference cell in which its operations are orthogonal: the primitive cell of a unit cube, or of a unit
hexagonal prism. A real cell is ``basis @ expm(strain)``. Vectors are rows. A *site* is one Wyckoff position of one
group. Group 0, with its single site 0, means "no label".
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

MULTIPLICITY_TABLE_SIZE = 53  # rows of an embedding of site multiplicities, which are at most 48
DESCRIPTOR_COUNT = 4


@dataclass(frozen=True, eq=False)
class SymmetryTables:
    """Arrays indexed by atomic number (119), space-group number (231) or site."""

    descriptors: np.ndarray  # (119, 4) standardised electronegativity, radius, period and group
    element_rank: np.ndarray  # (119,) index in the canonical order: by electronegativity, then by atomic number
    element_frequency: np.ndarray  # (119,) number of training structures that contain the element
    log_volume: np.ndarray  # (119,) fitted contribution of the element to the log volume per atom, in Å³
    basis: np.ndarray  # (231, 3, 3) reference primitive cell
    rotations: np.ndarray  # (231, 48, 3, 3) acting on fractional coordinates of the reference cell
    translations: np.ndarray  # (231, 48, 3) in units of 1 / GRID_SIZE
    strain_projector: np.ndarray  # (231, 6, 6) onto the strains that the group allows
    first_site: np.ndarray  # (232,) the sites of group g are first_site[g]:first_site[g + 1]
    multiplicity: np.ndarray  # (sites,) atoms of one orbit in the primitive cell
    origin: np.ndarray  # (sites, 3) a point of the site, in the reference cell's Cartesian frame
    projector: np.ndarray  # (sites, 3, 3) onto the directions in which that point may move
    cosets: np.ndarray  # (sites, 48) operation indices, of which the first `multiplicity` generate the orbit
    site_images: np.ndarray  # (sites, settings) the site's image in each equivalent setting

    @cached_property
    def degrees_of_freedom(self) -> np.ndarray:
        """The number of free coordinates (sites,)."""
        return np.rint(np.trace(self.projector, axis1=1, axis2=2)).astype(np.int64)
