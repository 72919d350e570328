"""A numpy-only approximation of pymatgen's `StructureMatcher`, for structures in the same setting."""

from dataclasses import dataclass

import numpy as np

from ase_uflow._utils.ragged import ragged_arange
from ase_uflow.crystal.lattice import wrap_displacements
from ase_uflow.crystal.strain import compute_deviatoric_strain, compute_strain
from ase_uflow.model.representation import StructureBatch


@dataclass(frozen=True)
class ApproximateMatchTolerances:
    """The limits within which two structures match."""

    max_strain: float = 0.3  # between the two cells at equal volume
    max_normalised_rms: float = 0.35  # RMS displacement, divided by the cube root of the volume per atom


APPROXIMATE_TOLERANCES = ApproximateMatchTolerances()


def match_approximately(generated: StructureBatch, targets: StructureBatch) -> np.ndarray:
    """Return whether each generated structure matches its target (structures,).

    The displacement of a target atom is its distance from the nearest generated atom of the same element. Neither the
    origin nor the lattice basis is searched.
    """
    atom_counts = targets.atom_counts
    starts = np.cumsum(atom_counts) - atom_counts
    batch_index = np.repeat(np.arange(len(atom_counts)), atom_counts)
    pair_counts = atom_counts[batch_index]
    target_atoms = np.repeat(np.arange(len(batch_index)), pair_counts)
    pair_structures = batch_index[target_atoms]
    generated_atoms = starts[pair_structures] + ragged_arange(pair_counts)
    displacements = wrap_displacements(generated.fractional[generated_atoms] - targets.fractional[target_atoms])
    normalised_cells = targets.cells / np.cbrt(np.linalg.det(targets.cells) / atom_counts)[:, None, None]
    squared_distances = (np.einsum("pi,pij->pj", displacements, normalised_cells[pair_structures]) ** 2).sum(axis=1)
    squared_distances[generated.numbers[generated_atoms] != targets.numbers[target_atoms]] = np.inf
    nearest = np.minimum.reduceat(squared_distances, np.cumsum(pair_counts) - pair_counts)
    with np.errstate(divide="ignore", invalid="ignore"):  # an untrained network can generate a singular cell
        strains = compute_deviatoric_strain(compute_strain(np.linalg.solve(targets.cells, generated.cells)))
        strain_norms = np.linalg.norm(strains, axis=1)
    positions_match = np.add.reduceat(nearest, starts) / atom_counts < APPROXIMATE_TOLERANCES.max_normalised_rms**2
    return positions_match & (strain_norms < APPROXIMATE_TOLERANCES.max_strain)
