"""Random changes of a structure that preserve its symmetry. Each modifies `trial.atoms` in place."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ..crystal.strain import STRAIN_BASIS, compute_stretch
from ..potentials.base import Configuration
from ..relaxation.preconditioner import Preconditioner

# Takes the trial, the random generator and whether the cell is fixed.
type Move = Callable[[Configuration, np.random.Generator, bool], None]


@dataclass(frozen=True)
class MoveConfig:
    """The sizes of the moves. A pair is a range, from which each move draws uniformly.

    Attributes:
        soft_mode_angstrom: The largest displacement along soft modes.
        noise_angstrom: The standard deviation of the coordinates that a relocation or an exchange leaves in place.
        relocation_angstrom: That of the coordinates of a relocated orbit.
        relocation_strain: That of each strain component in a relocation.
        mean_relocated_count: The mean number of relocated orbits.
        shear_angstrom: The standard deviation of all coordinates in a shear.
        shear_strain: That of each strain component in a shear.
        mean_exchange_count: The mean number of orbits of one element that an exchange moves, if their sizes allow it.
    """

    soft_mode_angstrom: tuple[float, float] = (0.3, 1.0)
    noise_angstrom: float = 0.15
    relocation_angstrom: float = 1.5
    relocation_strain: tuple[float, float] = (0.0, 0.15)
    mean_relocated_count: float = 3.0
    shear_angstrom: tuple[float, float] = (0.2, 0.7)
    shear_strain: tuple[float, float] = (0.1, 0.4)
    mean_exchange_count: float = 1.7


MOVES = MoveConfig()


def copy_configuration(configuration: Configuration) -> Configuration:
    """Return `configuration` with its own `Atoms`, which have no `info`."""
    atoms = configuration.atoms.copy()
    atoms.info = {}
    return Configuration(atoms, configuration.symmetry)


def _perturb_geometry(
    trial: Configuration, amplitudes: np.ndarray | float, strain: float, rng: np.random.Generator
) -> None:
    """Add noise with the standard deviations `amplitudes` (Å, for each orbit) and `strain`, at constant volume."""
    atoms, symmetry, (_, orbit_indices, sizes) = trial.atoms, trial.symmetry, trial.symmetry.orbits
    noise = rng.normal(size=(len(atoms), 3)) * (amplitudes * np.sqrt(sizes))[orbit_indices, None]
    tensor = np.tensordot(rng.normal(0, strain, 6), STRAIN_BASIS, 1)
    displacements, tensor = symmetry.symmetrise_forces_and_stress(atoms.cell.array, noise, tensor)
    atoms.positions += displacements
    stretch = compute_stretch(np.tensordot(STRAIN_BASIS, tensor, 2))
    atoms.set_cell(atoms.cell @ stretch / np.cbrt(np.linalg.det(stretch)), scale_atoms=True)


def excite_soft_modes(trial: Configuration, rng: np.random.Generator, fixed_cell: bool) -> None:
    """Take a thermal sample of the preconditioner's spring model, in which the softest modes dominate."""
    atoms = trial.atoms
    springs = Preconditioner.from_atoms(atoms, trial.symmetry, np.zeros(len(atoms), dtype=bool), fixed_cell=fixed_cell)
    if len(springs):
        step = rng.normal(size=len(springs))
        step *= rng.uniform(*MOVES.soft_mode_angstrom) / springs.measure_step(step)
        atoms.cell, atoms.positions = springs.compute_geometry(step)


def relocate_orbits(trial: Configuration, rng: np.random.Generator, fixed_cell: bool) -> None:
    """Move a few orbits far, and leave the others near their positions."""
    is_relocated = rng.permutation(len(trial.symmetry.orbits.sizes)) < rng.geometric(1 / MOVES.mean_relocated_count)
    amplitudes = np.where(is_relocated, MOVES.relocation_angstrom, MOVES.noise_angstrom)
    _perturb_geometry(trial, amplitudes, rng.uniform(*MOVES.relocation_strain) * (not fixed_cell), rng)


def shear_cell(trial: Configuration, rng: np.random.Generator, fixed_cell: bool) -> None:
    """Change the shape of the cell strongly, and displace all atoms."""
    _perturb_geometry(
        trial, rng.uniform(*MOVES.shear_angstrom), rng.uniform(*MOVES.shear_strain) * (not fixed_cell), rng
    )


def exchange_elements(trial: Configuration, rng: np.random.Generator, fixed_cell: bool) -> None:
    """Exchange the elements of two sets of orbits that have equally many atoms, or relocate orbits if none have."""
    representatives, orbit_indices, sizes = trial.symmetry.orbits
    numbers, exchanges = trial.atoms.numbers[representatives], []
    for pair in combinations(np.unique(numbers), 2):
        first, second = (rng.permutation(np.flatnonzero(numbers == number)) for number in pair)
        _, first_ends, second_ends = np.intersect1d(
            np.cumsum(sizes[first]), np.cumsum(sizes[second]), return_indices=True
        )
        if len(first_ends):
            index = min(rng.geometric(1 / MOVES.mean_exchange_count), len(first_ends)) - 1
            exchanges.append((first[: first_ends[index] + 1], second[: second_ends[index] + 1]))
    if not exchanges:
        relocate_orbits(trial, rng, fixed_cell)
        return
    first, second = exchanges[rng.integers(len(exchanges))]
    numbers[first], numbers[second] = numbers[second[0]], numbers[first[0]]
    trial.atoms.numbers = numbers[orbit_indices]
    _perturb_geometry(trial, MOVES.noise_angstrom, 0, rng)
