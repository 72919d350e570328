"""Build the symmetry and element tables that are stored in a data set and in its checkpoints."""

from functools import cache

import numpy as np

from ase_uflow.crystal.constants import ELEMENT_COUNT, GROUP_COUNT
from ase_uflow.crystal.elements import compute_element_descriptors, get_element_ranks
from ase_uflow.crystal.symmetry.canonical import WRAP_LOWER_BOUND
from ase_uflow.crystal.symmetry.wyckoff import WyckoffSite, get_space_group
from ase_uflow.model.tables import SymmetryTables

MAX_OPERATIONS = 48  # of a space group in its primitive cell
VOLUME_RIDGE_PENALTY = 0.01  # gives an element that the data lack the mean log volume


@cache
def build_symmetry_arrays() -> dict[str, np.ndarray]:
    """Return the fields of `SymmetryTables` that do not depend on the data. Group 0 and site 0 mean "no label"."""
    basis = np.tile(np.eye(3), (GROUP_COUNT, 1, 1))
    rotations = np.tile(np.eye(3, dtype=np.int8), (GROUP_COUNT, MAX_OPERATIONS, 1, 1))
    translations = np.zeros((GROUP_COUNT, MAX_OPERATIONS, 3), dtype=np.int8)
    strain_projector = np.tile(np.eye(6), (GROUP_COUNT, 1, 1))
    sites = [WyckoffSite(origin=np.full(3, WRAP_LOWER_BOUND + 0.5), projector=np.eye(3), cosets=np.zeros(1, dtype=int))]
    first_site = [0, 1]
    site_images = [np.zeros(1, dtype=int)]
    for number in range(1, GROUP_COUNT):
        group = get_space_group(number)
        basis[number] = group.basis
        strain_projector[number] = group.strain_projector
        rotations[number, : len(group.rotations)] = group.rotations
        translations[number, : len(group.rotations)] = group.translations
        site_images += list(len(sites) + group.compute_site_images())
        sites += group.sites
        first_site.append(len(sites))
    max_setting_count = max(map(len, site_images))
    return {
        "basis": basis,
        "rotations": rotations,
        "translations": translations,
        "strain_projector": strain_projector,
        "first_site": np.array(first_site),
        "multiplicity": np.array([len(site.cosets) for site in sites]),
        "origin": np.array([site.origin for site in sites]),
        "projector": np.array([site.projector for site in sites]),
        "cosets": np.array([np.resize(site.cosets, MAX_OPERATIONS) for site in sites], dtype=np.int8),
        "site_images": np.array([np.resize(row, max_setting_count) for row in site_images], dtype=np.int16),
    }


def build_tables(counts: np.ndarray, volumes: np.ndarray) -> SymmetryTables:
    """Return the tables for training structures with atom `counts` (n, 119) and cell `volumes` (n,) in Å³.

    `log_volume` is a ridge regression of the log volume per atom on the atomic fractions.
    """
    atom_counts = counts.sum(axis=1)
    fractions = counts / atom_counts[:, None]
    log_volumes = np.log(volumes / atom_counts)
    mean_log_volume = log_volumes.mean()
    normal_matrix = fractions.T @ fractions + VOLUME_RIDGE_PENALTY * np.eye(ELEMENT_COUNT)
    return SymmetryTables(
        descriptors=compute_element_descriptors(),
        element_rank=get_element_ranks(),
        element_frequency=(counts > 0).sum(axis=0),
        log_volume=mean_log_volume + np.linalg.solve(normal_matrix, fractions.T @ (log_volumes - mean_log_volume)),
        **build_symmetry_arrays(),
    )
