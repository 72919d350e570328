"""Finds the soft modes of a crystal: the phonons and the strains along which its enthalpy decreases.

Frequencies are exact only at the wave vectors that are commensurate with the supercell. An imaginary frequency at any
other can be an artefact of the interpolation, so it counts only if a frozen phonon confirms it.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms
from ase.build import make_supercell
from ase.units import GPa
from phonopy import Phonopy
from phonopy.harmonic.dynmat_to_fc import get_commensurate_points

from ..crystal.strain import STRAIN_BASIS
from ..relaxation.state import RelaxationState, compute_enthalpy_and_virial
from ..search.context import RelaxationContext
from .phonons import DISPLACEMENT_ANGSTROM, evaluate_structures
from .supercells import find_commensurate_supercell


@dataclass(frozen=True)
class SoftModeConfig:
    """The thresholds of the search for soft modes. `python -m benchmarks.phonons` measures the noise.

    Attributes:
        noise_thz: An imaginary frequency of at most this magnitude is numerical noise.
        noise_gpa: The same for a negative eigenvalue of the stiffness tensor.
        degeneracy_thz: Frequencies that differ by less belong to one mode.
        mesh_sizes: The Γ-centred meshes on which frequencies are interpolated.
        max_frozen_phonons: The number of interpolated imaginary frequencies to test.
        strain: The step of the finite differences for the stiffness.
    """

    noise_thz: float = 0.3
    noise_gpa: float = 1.0
    degeneracy_thz: float = 0.01
    mesh_sizes: tuple[int, ...] = (4, 6)
    max_frozen_phonons: int = 4
    strain: float = 0.003


SOFT_MODES = SoftModeConfig()
QPOINT_DECIMALS = 6


class SoftMode(NamedTuple):
    """A set of degenerate distortions, in the smallest cell that holds them.

    Attributes:
        atoms: The undistorted cell.
        displacements: (k, atoms, 3) vectors that span the mode, with an arbitrary norm.
        strains: (k, 3, 3) the strain that belongs to each.
        qpoint: (3,) the wave vector, in the reciprocal basis of the primitive cell.
        frequency_thz: Negative for an imaginary frequency, and 0 for a strain.
    """

    atoms: Atoms
    displacements: np.ndarray
    strains: np.ndarray
    qpoint: np.ndarray
    frequency_thz: float


class DynamicStability(NamedTuple):
    """The `phonons` and `soft_modes` of a crystal, softest first. The stiffness is None if a phonon is soft."""

    phonons: Phonopy
    soft_modes: list[SoftMode]
    min_frequency_thz: float
    min_stiffness_gpa: float | None


def _select_irreducible_qpoints(qpoints: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Return the first index of each set of `qpoints` that the fractional `rotations` or time reversal relate."""
    images = qpoints @ np.concatenate([rotations, -rotations]).mT
    keys = (images.round(QPOINT_DECIMALS) % 1).round(QPOINT_DECIMALS)
    smallest_images = [min(map(tuple, star)) for star in keys.swapaxes(0, 1).tolist()]
    return np.sort(np.unique(smallest_images, axis=0, return_index=True)[1])


def _compute_eigenmodes(phonons: Phonopy, qpoint: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending frequencies at `qpoint` in THz, and the mass-weighted eigenvectors as columns."""
    result = phonons.run_qpoints(qpoint[None], with_eigenvectors=True)
    assert result.eigenvectors is not None
    return result.frequencies[0], result.eigenvectors[0]


def _build_phonon_mode(primitive: Atoms, phonons: Phonopy, qpoint: np.ndarray) -> SoftMode:
    """Return the lowest mode at `qpoint`. Its displacements are sorted by descending norm."""
    frequencies, eigenvectors = _compute_eigenmodes(phonons, qpoint)
    polarizations = eigenvectors.T[frequencies < frequencies[0] + SOFT_MODES.degeneracy_thz].reshape(
        -1, len(primitive), 3
    )
    atoms = make_supercell(primitive, find_commensurate_supercell(qpoint, primitive.cell.array), order="atom-major")
    phases = np.exp(2j * np.pi * primitive.cell.scaled_positions(atoms.positions) @ qpoint)
    waves = polarizations.repeat(len(atoms) // len(primitive), axis=1) * (phases / atoms.get_masses() ** 0.5)[:, None]
    displacements = np.concatenate([waves.real, waves.imag])
    displacements = displacements[np.argsort(-np.linalg.norm(displacements, axis=(1, 2)), kind="stable")]
    return SoftMode(atoms, displacements, np.zeros((len(displacements), 3, 3)), qpoint, float(frequencies[0]))


def build_distortion(atoms: Atoms, displacements: np.ndarray | float, strain: np.ndarray | float) -> Atoms:
    """Return a copy of `atoms` with `displacements` (atoms, 3) in Å, followed by `strain` (3, 3)."""
    distorted = atoms.copy()
    distorted.positions += displacements
    distorted.set_cell(distorted.cell.array @ (np.eye(3) + strain), scale_atoms=True)
    return distorted


def _freeze_phonon(mode: SoftMode, phonons: Phonopy, context: RelaxationContext) -> SoftMode:
    """Return `mode` with the frequency from the curvature along it. That is an upper bound on the lowest frequency."""
    step = DISPLACEMENT_ANGSTROM * mode.displacements[0] / np.linalg.norm(mode.displacements[0], axis=1).max()
    forward, backward = evaluate_structures([build_distortion(mode.atoms, sign * step, 0) for sign in (1, -1)], context)
    eigenvalue = np.vdot(backward.forces - forward.forces, step) / 2 / (mode.atoms.get_masses() @ step**2).sum()
    return mode._replace(
        frequency_thz=float(np.sign(eigenvalue) * abs(eigenvalue) ** 0.5 * phonons.unit_conversion_factor)
    )


def _find_soft_phonons(
    state: RelaxationState, phonons: Phonopy, context: RelaxationContext
) -> tuple[list[SoftMode], float]:
    """Return the lowest mode at each inequivalent wave vector where it is soft, and the lowest frequency in THz."""
    commensurate = get_commensurate_points(phonons.supercell_matrix)
    meshes = [np.array(list(product(range(size), repeat=3))) / size for size in SOFT_MODES.mesh_sizes]
    qpoints = np.vstack([commensurate, *meshes])
    indices = _select_irreducible_qpoints(qpoints, state.symmetry.rotations)
    qpoints, is_exact = qpoints[indices] - np.rint(qpoints[indices]), indices < len(commensurate)
    frequencies = phonons.run_qpoints(qpoints).frequencies[:, 0]
    order = np.argsort(frequencies, kind="stable")
    soft_indices = order[frequencies[order] < -SOFT_MODES.noise_thz]
    modes = [_build_phonon_mode(state.atoms, phonons, qpoints[index]) for index in soft_indices[is_exact[soft_indices]]]
    for index in soft_indices[~is_exact[soft_indices]][: SOFT_MODES.max_frozen_phonons]:
        modes.append(_freeze_phonon(_build_phonon_mode(state.atoms, phonons, qpoints[index]), phonons, context))
    min_frequency = min(frequencies[is_exact].min(), *(mode.frequency_thz for mode in modes), 0)
    soft_modes = [mode for mode in modes if mode.frequency_thz < -SOFT_MODES.noise_thz]
    soft_modes.sort(key=lambda mode: (round(mode.frequency_thz / SOFT_MODES.degeneracy_thz), len(mode.atoms)))
    return soft_modes, float(min_frequency)


def compute_stiffness(
    state: RelaxationState, phonons: Phonopy, context: RelaxationContext, step: float = SOFT_MODES.strain
) -> np.ndarray:
    """Return the curvature (6, 6) of the enthalpy per volume in GPa, along `STRAIN_BASIS` and with relaxed atoms.

    A negative eigenvalue makes the longest acoustic waves imaginary, and no supercell of a practical size holds those.
    """
    atoms = state.atoms
    strained = [build_distortion(atoms, 0, sign * step * strain) for sign in (1, -1) for strain in STRAIN_BASIS]
    evaluations = evaluate_structures(strained, context)
    virials = np.array(
        [
            compute_enthalpy_and_virial(*pair, state.settings.pressure_gpa)[1]
            for pair in zip(strained, evaluations, strict=True)
        ]
    )
    forces = np.array([evaluation.forces / atoms.get_masses()[:, None] ** 0.5 for evaluation in evaluations])
    clamped = np.tensordot(virials[:6] - virials[6:], STRAIN_BASIS, ((1, 2), (1, 2))) / (2 * step)
    frequencies, eigenvectors = _compute_eigenmodes(phonons, np.zeros(3))
    couplings = (forces[:6] - forces[6:]).reshape(6, -1) @ eigenvectors / (2 * step)
    eigenvalues = (np.maximum(frequencies, SOFT_MODES.noise_thz) / phonons.unit_conversion_factor) ** 2
    curvature = (clamped + clamped.T) / 2 - ((couplings / eigenvalues) @ couplings.conj().T).real
    return curvature / atoms.cell.volume / GPa


def assess_dynamic_stability(state: RelaxationState, phonons: Phonopy, context: RelaxationContext) -> DynamicStability:
    """Return the soft modes of the relaxed `state`, whose force constants are in `phonons`."""
    soft_modes, min_frequency = _find_soft_phonons(state, phonons, context)
    if soft_modes:
        return DynamicStability(phonons, soft_modes, min_frequency, None)
    eigenvalues, eigenvectors = np.linalg.eigh(compute_stiffness(state, phonons, context))
    strains = np.tensordot(eigenvectors.T[eigenvalues < -SOFT_MODES.noise_gpa], STRAIN_BASIS, 1)
    if len(strains):
        soft_modes = [SoftMode(state.atoms, np.zeros((len(strains), len(state.atoms), 3)), strains, np.zeros(3), 0.0)]
    return DynamicStability(phonons, soft_modes, min_frequency, float(eigenvalues[0]))
