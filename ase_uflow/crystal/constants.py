"""Sizes of the element and space-group tables, and relations between space-group numbers."""

import numpy as np

ELEMENT_COUNT = 119  # rows of a table indexed by atomic number; row 0 is unused
GROUP_COUNT = 231  # rows of a table indexed by space-group number; group 0 means "no label"
HALL_SETTING_COUNT = 530  # settings in spglib's database, numbered from 1
MAX_ELEMENTS = 52  # in one formula
MAX_SITES = 27  # Wyckoff positions in one group; Pmmm has the most
GRID_SIZE = 24  # every translation and special coordinate is a multiple of 1 / GRID_SIZE

LAST_GROUP_BY_CRYSTAL_SYSTEM = (0, 2, 15, 74, 142, 167, 194, 230)

# Maps the higher number of each of the 11 enantiomorphic pairs of space groups to the lower.
ENANTIOMORPH_REPRESENTATIVES = {
    78: 76,
    95: 91,
    96: 92,
    145: 144,
    153: 151,
    154: 152,
    170: 169,
    172: 171,
    179: 178,
    181: 180,
    213: 212,
}


def get_enantiomorph_representative(group: int) -> int:
    """Return the lower number of the enantiomorphic pair that contains `group`, or `group` if it is in no pair."""
    return ENANTIOMORPH_REPRESENTATIVES.get(group, group)


def get_crystal_system(groups: np.ndarray) -> np.ndarray:
    """Return the crystal system of each of `groups`: 1 (triclinic) to 7 (cubic), and 0 for group 0."""
    return np.searchsorted(LAST_GROUP_BY_CRYSTAL_SYSTEM, groups)
