"""Give isostructural crystals the same setting, orbit representatives and orbit order.

A canonical form that depends on one structure alone is discontinuous: a small displacement can change the setting, an
orbit's representative or the order of two orbits. A family that straddles such a boundary has several modes for the
flow to learn. Each structure therefore copies these choices from a similar, earlier one: its *reference*.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from ase_uflow._utils.progress import track_progress
from ase_uflow.crystal.lattice import wrap_displacements
from ase_uflow.crystal.strain import compute_deviatoric_strain
from ase_uflow.crystal.symmetry.canonical import CanonicalStructure, assemble_structure, transform_to_all_settings
from ase_uflow.crystal.symmetry.wyckoff import SITE_TOLERANCE, get_space_group


@dataclass(frozen=True)
class AlignmentConfig:
    """The limits and costs of an alignment. Costs are in units of the squared normalised displacement."""

    max_strain: float = 0.3  # between the two cells at equal volume
    max_normalised_rms: float = 0.3  # RMS displacement, divided by the cube root of the volume per atom
    max_references: int = 5  # tried for each structure
    reference_size_weight: float = 0.02  # strain subtracted for each unit of log(member count) when they are ordered
    site_tolerance: float = 10 * SITE_TOLERANCE  # distance of an atom from the reference's Wyckoff site
    unmatched_cost: float = 100.0  # of two orbits that cannot correspond
    strain_cost_weight: float = 0.25  # multiplies the squared strain
    identity_setting_bonus: float = 1e-3  # subtracted from the cost of the unchanged setting


ALIGNMENT = AlignmentConfig()


class _AlignedStructure:
    """A structure with the derived arrays that alignment needs."""

    def __init__(self, structure: CanonicalStructure) -> None:
        self.structure = structure
        self.group = get_space_group(structure.group)
        self.member_count = 1  # itself, and the structures aligned to it
        self.sites = [self.group.sites[site] for site in structure.orbit_sites]
        self.multiplicities = np.array([len(site.cosets) for site in self.sites])
        self.orbit_starts = np.cumsum(self.multiplicities) - self.multiplicities
        self.element_counts = np.bincount(structure.numbers)[structure.orbit_numbers]
        self.shape = compute_deviatoric_strain(structure.strain)

    @cached_property
    def group_key(self) -> tuple[object, ...]:
        """The space group and the sites of each element. Only structures with equal keys are compared."""
        numbers, sites = self.structure.orbit_numbers, self.structure.orbit_sites
        return self.structure.group, *sorted(tuple(sites[numbers == number].tolist()) for number in set(numbers))

    @property
    def has_free_coordinates(self) -> bool:
        return any(site.projector.trace() > 0.5 for site in self.sites)  # the trace is the number of free coordinates

    @cached_property
    def representatives(self) -> np.ndarray:
        """(orbits, 3) the position of each orbit's representative atom, in the group's reference frame."""
        return np.array([site.origin for site in self.sites]) + self.structure.orbit_offsets

    @cached_property
    def fixed_projectors(self) -> np.ndarray:
        """(orbits, 3, 3) projectors onto the directions in which symmetry fixes each orbit."""
        return np.eye(3) - np.array([site.projector for site in self.sites])

    @cached_property
    def unit_stretch(self) -> np.ndarray:
        """(3, 3) the map from the reference frame to Cartesian coordinates, at unit volume per atom."""
        cell = self.structure.cell
        return self.group.to_fractional @ cell / (np.linalg.det(cell) / self.multiplicities.sum()) ** (1 / 3)


def _align_to_reference(
    reference: _AlignedStructure, member: _AlignedStructure, points: np.ndarray, strains: np.ndarray
) -> tuple[float, CanonicalStructure | None]:
    """Return the cost of the best setting and `member` in that setting, or (inf, None) if it exceeds the limits.

    `points` (settings, atoms, 3) and `strains` (settings, 6) describe `member` in each candidate setting.
    """
    group, structure, config = member.group, member.structure, ALIGNMENT
    # (settings, reference orbits, atoms, 3)
    displacements = (points[:, None] - reference.representatives[:, None]) @ group.to_fractional
    displacements = wrap_displacements(displacements) @ group.basis
    can_match = ((displacements @ reference.fixed_projectors) ** 2).sum(axis=-1) < config.site_tolerance**2
    # Corresponding orbits have the same multiplicity, and their elements have the same atom count.
    can_match &= reference.multiplicities[:, None] == np.repeat(member.multiplicities, member.multiplicities)
    can_match &= reference.element_counts[:, None] == np.repeat(member.element_counts, member.multiplicities)
    atom_costs = np.where(
        can_match, ((displacements @ reference.unit_stretch) ** 2).sum(axis=-1), config.unmatched_cost
    )
    # (settings, member orbits, reference orbits)
    orbit_costs = np.minimum.reduceat(atom_costs, member.orbit_starts, axis=2).mT
    setting_shifts = (points - structure.fractional @ group.basis) @ group.to_fractional
    is_identity = np.abs(wrap_displacements(setting_shifts)).max(axis=(1, 2)) < SITE_TOLERANCE
    squared_strains = ((compute_deviatoric_strain(strains) - reference.shape) ** 2).sum(axis=1)
    penalties = config.strain_cost_weight * squared_strains - config.identity_setting_bonus * is_identity
    setting = (orbit_costs.min(axis=1).mean(axis=1) + penalties).argmin()
    member_orbits, reference_orbits = linear_sum_assignment(orbit_costs[setting])
    cost = orbit_costs[setting, member_orbits, reference_orbits].mean()
    element_pairs = set(zip(structure.orbit_numbers, reference.structure.orbit_numbers[reference_orbits], strict=True))
    if cost > config.max_normalised_rms**2 or len(element_pairs) > len(set(structure.orbit_numbers)):
        return np.inf, None
    orbits = np.split(np.arange(len(structure.numbers)), member.orbit_starts[1:])
    nearest_atoms = [
        orbit[atom_costs[setting, reference_orbit, orbit].argmin()]
        for orbit, reference_orbit in zip(orbits, reference_orbits, strict=True)
    ]
    offsets = (
        reference.structure.orbit_offsets[reference_orbits] + displacements[setting, reference_orbits, nearest_atoms]
    )
    orbit_data = structure.orbit_numbers, reference.structure.orbit_sites[reference_orbits], offsets
    aligned = assemble_structure(
        structure.group, strains[setting], points[setting], orbits, orbit_data, reference_orbits
    )
    return cost + penalties[setting], aligned


def _align_to_nearest(
    member: _AlignedStructure, references: list[_AlignedStructure]
) -> tuple[CanonicalStructure, _AlignedStructure] | None:
    """Return `member` aligned to the nearest of `references`, and that reference; None if none is within the limits."""
    structure, config = member.structure, ALIGNMENT
    points, strains = transform_to_all_settings(member.group, (structure.cell, structure.fractional, structure.numbers))
    reference_shapes = np.array([reference.shape for reference in references])
    shape_distances = np.linalg.norm(reference_shapes[:, None] - compute_deviatoric_strain(strains), axis=2)
    log_sizes = np.log([reference.member_count for reference in references])
    priorities = shape_distances.min(axis=1) - config.reference_size_weight * log_sizes
    best_cost, best = np.inf, None
    for index in priorities.argsort()[: config.max_references]:
        if (is_similar := shape_distances[index] < config.max_strain).any():
            cost, aligned = _align_to_reference(references[index], member, points[is_similar], strains[is_similar])
            if aligned is not None and cost < best_cost:
                best_cost, best = cost, (aligned, references[index])
    return best


def align_structures(structures: list[CanonicalStructure], progress: bool = False) -> list[CanonicalStructure]:
    """Return `structures`, aligned and in the same order. Each result depends only on the structures before it."""
    references_by_key: dict[tuple[object, ...], list[_AlignedStructure]] = defaultdict(list)
    results = []
    with track_progress("Aligning", len(structures), progress) as on_progress:
        for member in map(_AlignedStructure, structures):
            result = member.structure
            if member.has_free_coordinates:
                references = references_by_key[member.group_key]
                if references and (match := _align_to_nearest(member, references)):
                    result, reference = match
                    reference.member_count += 1
                else:
                    references.append(member)
            results.append(result)
            on_progress(1)
    return results
