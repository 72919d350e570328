"""Comparison of two primitive cells up to scale, orientation, inversion, origin and atom order.

pymatgen's `StructureMatcher` solves an assignment problem for every basis and origin, which is slow for a large
cubic cell. Here a few atoms eliminate most bases and origins, and the remaining ones are compared in one array.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from .lattice import reduce_lattice, wrap_displacements
from .symmetry.detection import SpglibCell

LATTICE_POINTS = np.array([point for point in product(range(-2, 3), repeat=3) if any(point)])
# Each stage compares this many atoms, and then keeps this many superpositions. None means all.
COMPARISON_STAGES = ((3, None), (16, 6), (None, None))
MAPPING_BATCH_SIZE = 16


@dataclass(frozen=True)
class MatchTolerances:
    """Limits on the difference of two cells. Displacements are in units of the cube root of the volume per atom."""

    length_fraction: float
    angle_degrees: float
    rms_displacement: float
    max_displacement: float


def reduce_cell(crystal: SpglibCell) -> SpglibCell:
    """Return `crystal` in a reduced basis of its lattice."""
    lattice, fractional, species = crystal
    reduced = reduce_lattice(lattice)
    return reduced, fractional @ lattice @ np.linalg.inv(reduced) % 1, species


def _normalise_lattice(lattice: np.ndarray, atom_count: int = 1) -> np.ndarray:
    """Return `lattice` scaled to a volume of `atom_count`."""
    return lattice * np.cbrt(atom_count / abs(np.linalg.det(lattice)))


def find_lattice_mappings(lattice: np.ndarray, reference: np.ndarray, tolerances: MatchTolerances) -> np.ndarray:
    """Return the unimodular matrices (k, 3, 3) that give the reduced `lattice` the shape of the reduced `reference`.

    They are sorted by strain. At constant volume, the norm of a deformation gradient increases with the strain.
    """
    vectors, reference = LATTICE_POINTS @ _normalise_lattice(lattice), _normalise_lattice(reference)
    lengths, reference_lengths = np.linalg.norm(vectors, axis=1), np.linalg.norm(reference, axis=1)
    has_length = np.abs(np.log(lengths / reference_lengths[:, None])) < np.log1p(tolerances.length_fraction)
    indices = [np.flatnonzero(row) for row in has_length]
    directions, reference_directions = vectors / lengths[:, None], reference / reference_lengths[:, None]

    def compare_angles(first: int, second: int) -> np.ndarray:
        angles = np.arccos((directions[indices[first]] @ directions[indices[second]].T).clip(-1, 1))
        expected = np.arccos(reference_directions[first] @ reference_directions[second])
        return np.abs(angles - expected) < np.radians(tolerances.angle_degrees)

    triples = np.nonzero(compare_angles(0, 1)[:, :, None] & compare_angles(0, 2)[:, None] & compare_angles(1, 2))
    matrices = np.stack([LATTICE_POINTS[rows[triple]] for rows, triple in zip(indices, triples, strict=True)], axis=1)
    matrices = matrices[np.abs(np.rint(np.linalg.det(matrices))) == 1]
    deformations = np.linalg.inv(reference) @ matrices @ _normalise_lattice(lattice)
    return matrices[np.argsort(np.linalg.norm(deformations, axis=(1, 2)), kind="stable")]


def _compute_mismatch(
    crystal: SpglibCell, reference: SpglibCell, mappings: np.ndarray, tolerances: MatchTolerances
) -> float | None:
    """Return the lowest RMS displacement over the lattice `mappings` and all origins, or None if none is tolerated."""
    (_, fractional, species), (reference_lattice, reference_fractional, reference_species) = crystal, reference
    atom_count = len(species)
    anchor = np.bincount(reference_species)[reference_species].argmin()
    mapped = fractional @ np.linalg.inv(mappings)
    origins = mapped[:, species == reference_species[anchor]] - reference_fractional[anchor]
    mapping_indices, origins = np.repeat(np.arange(len(mappings)), origins.shape[1]), origins.reshape(-1, 3)
    metric = _normalise_lattice(reference_lattice, atom_count)

    for sample_size, retained_count in COMPARISON_STAGES:
        if sample_size is not None and sample_size >= atom_count:
            continue
        sample = np.linspace(0, atom_count, sample_size or atom_count, endpoint=False).astype(int)
        points = reference_fractional[sample] + origins[:, None]
        vectors = wrap_displacements(mapped[mapping_indices, None] - points[:, :, None])
        cartesian = (vectors.reshape(-1, 3) @ metric).reshape(vectors.shape)
        squared = np.einsum("...i,...i", cartesian, cartesian)
        nearest = np.where(reference_species[sample, None] == species, squared, np.inf).argmin(axis=2)
        displacements = vectors[np.arange(len(vectors))[:, None], np.arange(len(sample)), nearest]
        displacements -= displacements.mean(axis=1, keepdims=True)
        distances = np.linalg.norm(displacements @ metric, axis=2)
        rms_distances = np.sqrt((distances**2).mean(axis=1))
        if sample_size is None:
            is_bijective = (np.sort(nearest, axis=1) == sample).all(axis=1)
            is_close = (distances.max(axis=1) < tolerances.max_displacement) & is_bijective
            is_close &= rms_distances < tolerances.rms_displacement
        else:  # the mean displacement of a sample is not that of all atoms, so only its variance is bounded
            is_close = rms_distances < tolerances.max_displacement
        retained = np.flatnonzero(is_close)
        if not len(retained):
            return None
        retained = retained[np.argsort(rms_distances[retained], kind="stable")[:retained_count]]
        mapping_indices, origins = mapping_indices[retained], origins[retained]
    return float(rms_distances[retained[0]])


def iter_mismatches(crystal: SpglibCell, reference: SpglibCell, tolerances: MatchTolerances) -> Iterator[float]:
    """Lazily yield RMS displacements of superpositions of `crystal` on `reference` that are within `tolerances`.

    The lowest one is among them. Both cells must have a reduced lattice, and the same number of atoms of each species.
    """
    mappings = find_lattice_mappings(crystal[0], reference[0], tolerances)
    for start in range(0, len(mappings), MAPPING_BATCH_SIZE):
        mismatch = _compute_mismatch(crystal, reference, mappings[start : start + MAPPING_BATCH_SIZE], tolerances)
        if mismatch is not None:
            yield mismatch
