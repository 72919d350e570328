"""Fit a structure's atomic positions to the observed intensities, with its cell and symmetry fixed.

A small population is optimised by Gauss-Newton steps. After each generation, mutants of the best members replace the
others. A mutation exchanges the elements of two orbits, or randomises the positions of some orbits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms

from ..crystal.overlaps import repair_overlaps
from ..crystal.symmetry.operations import SymmetryOperations
from ..crystal.validation import MIN_DISTANCE_RATIO_GENERATED, find_geometry_failure
from ..relaxation.preconditioner import compute_free_directions
from .numerics import EPSILON, compute_gauss_newton_step
from .pattern import Radiation
from .reflections import compute_scattering_vectors
from .scattering import Occupancies, compute_debye_waller_factor, compute_form_factors
from .smoothed_pattern import SMOOTHING, SmoothedPattern


@dataclass(frozen=True)
class AtomSearchConfig:
    """Thresholds of the direct-space search."""

    population_size: int = 12
    survivor_count: int = 4
    duplicate_cosine_decimals: int = 3
    validated_member_count: int = 8  # the best members, whose geometry is checked in turn
    max_q_per_angstrom: float = 4.6
    max_reflection_count: int = 160
    gauss_newton_steps: int = 5
    damping_per_angstrom2: float = 0.01
    max_step_angstrom: float = 0.5
    total_intensity_floor: float = 1e-20
    relative_intensity_floor: float = 1e-6  # bounds the derivative of an amplitude
    mutation_sigma_angstrom: float = 2.0
    swap_probability: float = 0.4
    swap_cosine_penalty: float = 0.003  # prevents noise from exchanging elements with similar form factors
    min_repairable_distance_ratio: float = 0.45  # of the contact radii; repairing a worse overlap would spoil the fit


ATOM_SEARCH = AtomSearchConfig()


class AtomSearchResult(NamedTuple):
    """The best structure with a valid geometry and its cosine similarity to the pattern, or None and 0."""

    atoms: Atoms | None
    cosine: float


class _Member(NamedTuple):
    cosine: float
    coordinates: np.ndarray
    species_indices: np.ndarray


class AtomSearch:
    """The direct-space search for one structure.

    A member of the population consists of `coordinates` (n_free,), its symmetry-preserving displacements from `atoms`
    in Å, and `species_indices` (n_atoms,), the index in `atoms` from which each atom takes its element.

    Args:
        atoms, symmetry: The starting structure, in a cell that matches the pattern.
        smoothed: The observed pattern.
        radiation: The X-ray source.
        zero_shift: The offset of the 2θ scale, in degrees.
        max_coordinate_count: With more free coordinates than this, or at least as many as reflections, the positions
            are fixed and only elements are exchanged.
        occupancies: The contents of the sites that each element stands for, if the crystal is disordered.

    Attributes:
        coordinate_count: The number of fitted coordinates, n_free.
    """

    def __init__(
        self,
        atoms: Atoms,
        symmetry: SymmetryOperations,
        smoothed: SmoothedPattern,
        radiation: Radiation,
        zero_shift: float,
        max_coordinate_count: int,
        occupancies: Occupancies | None = None,
    ) -> None:
        self.atoms, cell = atoms, atoms.cell.array
        vectors, weights = compute_scattering_vectors(cell, symmetry, radiation, ATOM_SEARCH.max_q_per_angstrom)
        q = np.linalg.norm(vectors, axis=1)
        grid_positions = smoothed.locate_reflections(radiation.to_q(radiation.to_two_theta(q) + zero_shift))
        selected = np.flatnonzero((grid_positions > 0) & (grid_positions < smoothed.size - 1))
        selected = selected[np.argsort(q[selected])[: ATOM_SEARCH.max_reflection_count]]
        self._vectors, q, grid_positions = vectors[selected].astype(np.float32), q[selected], grid_positions[selected]
        # The modulus is exact for one element and halves the cost of a step. The refinement uses the complex values.
        form_factors = compute_form_factors(atoms.numbers, q, radiation.wavelengths[0], occupancies)
        self._form_factors = np.abs(form_factors).astype(np.float32)

        # The pattern is sampled at the reflections. Overlapping reflections divide the weight of one sample.
        overlaps = np.exp(-0.5 * ((grid_positions[:, None] - grid_positions) / SMOOTHING.points_per_sigma) ** 2)
        sample_weights = 1 / overlaps.sum(axis=1)
        weights = weights[selected] * compute_debye_waller_factor(q**2)
        self._sampling_matrix = (weights[:, None] * overlaps * sample_weights).astype(np.float32)
        observed = np.interp(grid_positions, np.arange(smoothed.size), smoothed.amplitudes) * np.sqrt(sample_weights)
        self._observed = (observed / (np.linalg.norm(observed) + EPSILON)).astype(np.float32)

        _, self._orbit_indices, orbit_sizes = symmetry.orbits
        self._orbit_count = len(orbit_sizes)
        self._swappable_orbits = np.argwhere(np.triu(orbit_sizes[:, None] == orbit_sizes, 1))
        self._displacement_basis = self._build_displacement_basis(symmetry, min(max_coordinate_count, len(q) - 1))
        self.coordinate_count = len(self._displacement_basis)
        self._coordinate_orbits = self._orbit_indices[np.abs(self._displacement_basis).sum(axis=2).argmax(axis=1)]
        self._phase_derivatives = np.einsum("hx,pax->hap", self._vectors, self._displacement_basis)

    def _build_displacement_basis(self, symmetry: SymmetryOperations, max_count: int) -> np.ndarray:
        """Return (n_free, n_atoms, 3) the displacements for each coordinate; none if n_free exceeds `max_count`."""
        rotations = symmetry.compute_cartesian_rotations(self.atoms.cell.array)
        directions, coordinate_indices = compute_free_directions(symmetry, rotations, np.zeros(len(self.atoms), bool))
        count = int(coordinate_indices.max()) + 1 if directions.any() else 0
        is_driven = coordinate_indices[..., None] == np.arange(count if count <= max_count else 0)
        basis = np.einsum("adp,adx->pax", is_driven, directions)
        return (basis * np.sqrt(symmetry.orbits.sizes[self._orbit_indices])[:, None]).astype(np.float32)

    def _run_gauss_newton(self, coordinates: np.ndarray, species_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Refine `coordinates` (population, n_free), with the elements of `species_indices` (population, n_atoms).

        Returns:
            The refined coordinates, and the cosine similarity of each member to the observed pattern.
        """
        config, count = ATOM_SEARCH, self.coordinate_count
        form_factors = self._form_factors[:, species_indices]  # (n_reflections, population, n_atoms)
        damping = config.damping_per_angstrom2 * np.eye(count, dtype=np.float32)
        step_count = config.gauss_newton_steps if count else 0
        for step in range(step_count + 1):
            positions = self.atoms.positions.astype(np.float32) + np.tensordot(coordinates, self._displacement_basis, 1)
            phases = (self._vectors @ positions.reshape(-1, 3).T).reshape(form_factors.shape)
            real_terms, imaginary_terms = form_factors * np.cos(phases), form_factors * np.sin(phases)
            real, imaginary = real_terms.sum(axis=2, keepdims=True), imaginary_terms.sum(axis=2, keepdims=True)
            intensities = (real**2 + imaginary**2)[..., 0].T @ self._sampling_matrix
            totals = intensities.sum(axis=1, keepdims=True) + config.total_intensity_floor
            amplitudes = np.sqrt(intensities / totals + config.relative_intensity_floor)
            if step == step_count:
                break
            slopes = (imaginary * real_terms - real * imaginary_terms) @ self._phase_derivatives
            slopes = slopes.reshape(len(self._vectors), -1).T @ self._sampling_matrix
            slopes = slopes.reshape(len(coordinates), count, -1) / (amplitudes * totals)[:, None]
            slopes -= (slopes @ amplitudes[..., None]) * amplitudes[:, None]  # projects out the overall scale
            update = compute_gauss_newton_step(slopes.mT, self._observed - amplitudes, damping)
            coordinates = coordinates + update.clip(-config.max_step_angstrom, config.max_step_angstrom)
        return coordinates, amplitudes @ self._observed

    def _mutate_member(self, coordinates: np.ndarray, species_indices: np.ndarray, rng: np.random.Generator) -> None:
        """Change `coordinates` (n_free,) or `species_indices` (n_atoms,) in place."""
        orbit_species = np.zeros(self._orbit_count, dtype=int)
        orbit_species[self._orbit_indices] = species_indices
        first_numbers, second_numbers = self.atoms.numbers[orbit_species[self._swappable_orbits]].T
        pairs, count = self._swappable_orbits[first_numbers != second_numbers], self.coordinate_count
        if len(pairs) and (not count or rng.random() < ATOM_SEARCH.swap_probability):
            pair = pairs[rng.integers(len(pairs))]
            orbit_species[pair] = orbit_species[pair[::-1]]
            species_indices[:] = orbit_species[self._orbit_indices]
        elif count:
            is_randomised = (rng.random(self._orbit_count) < rng.random() ** 2)[self._coordinate_orbits]
            is_randomised |= self._coordinate_orbits == self._coordinate_orbits[rng.integers(count)]
            coordinates += is_randomised * rng.normal(0, ATOM_SEARCH.mutation_sigma_angstrom, count)

    def _build_atoms(self, member: _Member) -> Atoms | None:
        """Return the structure of `member` with its overlaps repaired, or None if its geometry is invalid."""
        cell, numbers = self.atoms.cell.array, self.atoms.numbers[member.species_indices]
        positions = self.atoms.positions + np.tensordot(member.coordinates.astype(float), self._displacement_basis, 1)
        fractional = positions @ np.linalg.inv(cell)
        if find_geometry_failure(cell, fractional, numbers, ATOM_SEARCH.min_repairable_distance_ratio) is not None:
            return None
        fractional = repair_overlaps(cell, fractional, numbers)
        if find_geometry_failure(cell, fractional, numbers, MIN_DISTANCE_RATIO_GENERATED) is not None:
            return None
        return Atoms(numbers, cell=cell, scaled_positions=fractional % 1, pbc=True, info=self.atoms.info)

    def run_generations(self, generation_count: int, rng: np.random.Generator) -> AtomSearchResult:
        """Evolve a population from the starting structure, and return the best valid member of any generation."""
        config, numbers = ATOM_SEARCH, self.atoms.numbers
        coordinates = np.zeros((config.population_size, self.coordinate_count), dtype=np.float32)
        species_indices = np.tile(np.arange(len(numbers)), (config.population_size, 1))
        survivor_count, archive = 1, list[_Member]()
        for _ in range(generation_count):
            for index in range(survivor_count, config.population_size):
                parent_index = index % survivor_count
                coordinates[index], species_indices[index] = coordinates[parent_index], species_indices[parent_index]
                self._mutate_member(coordinates[index], species_indices[index], rng)
            coordinates, cosines = self._run_gauss_newton(coordinates, species_indices)
            cosines -= config.swap_cosine_penalty * (numbers[species_indices] != numbers).any(axis=1)
            _, ranked = np.unique(-cosines.round(config.duplicate_cosine_decimals), return_index=True)
            best = ranked[: config.survivor_count]
            archive += map(_Member, cosines[best].tolist(), coordinates[best], species_indices[best], strict=True)
            survivor_count = len(best)
            coordinates[:survivor_count], species_indices[:survivor_count] = coordinates[best], species_indices[best]
        for member in sorted(archive, key=lambda member: -member.cosine)[: config.validated_member_count]:
            if (atoms := self._build_atoms(member)) is not None:
                return AtomSearchResult(atoms, member.cosine)
        return AtomSearchResult(None, 0.0)
