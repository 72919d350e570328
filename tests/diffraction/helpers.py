"""Simulated powder patterns. The intensities come from pymatgen's calculator, which is independent of ours."""

from importlib import import_module

import numpy as np
from ase import Atoms
from ase.spacegroup import crystal
from pymatgen.analysis.diffraction.xrd import XRDCalculator

from ase_uflow import info_keys
from ase_uflow.crystal.similarity import to_pymatgen
from ase_uflow.crystal.symmetry.detection import to_spglib_cell
from ase_uflow.crystal.symmetry.operations import SymmetryOperations
from ase_uflow.diffraction import phase_library
from ase_uflow.diffraction.candidate_sources import FittedPositionSource, IndexedCellSource, SubgroupSource
from ase_uflow.diffraction.impurities import ImpuritySearch
from ase_uflow.diffraction.peaks import ProcessedPattern
from ase_uflow.diffraction.readers import read_pattern
from ase_uflow.diffraction.reflections import Reflections
from ase_uflow.diffraction.trial_phase import TrialPhase

TWO_THETA = np.arange(1000, 8000, 2) / 100
CU_WAVELENGTHS = (1.540593, 1.544427)
SOLVE_MODULE = import_module("ase_uflow.diffraction.solve")


def build_anatase():
    return crystal("TiO", [(0, 0, 0), (0, 0, 0.208)], spacegroup=141, cellpar=[3.785, 3.785, 9.514, 90, 90, 90])


def build_cubic_perovskite(symbols, a):
    """Return the cell with its cations first, followed by the three anions."""
    return crystal(symbols, [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0)], spacegroup=221, cellpar=[a, a, a, 90, 90, 90])


def disable_slow_sources(monkeypatch):
    """Skip the searches that follow a poor fit, which take several seconds."""
    for source in FittedPositionSource, IndexedCellSource, SubgroupSource:
        monkeypatch.setattr(source, "propose_candidates", lambda *_: None)
    monkeypatch.setattr(ImpuritySearch, "find_mixture", lambda *_: None)


def _simulate_profile(atoms, wavelengths=CU_WAVELENGTHS, width=0.1, zero_shift=0.0, texture=0.0, scaled=True):
    profile = np.zeros(len(TWO_THETA))
    for wavelength, weight in zip(wavelengths, (1, 0.5), strict=False):
        structure = to_pymatgen(atoms) if isinstance(atoms, Atoms) else atoms  # or a crystal with occupancies
        lines = XRDCalculator(wavelength).get_pattern(structure, scaled=scaled, two_theta_range=(9, 81))
        heights = lines.y * np.random.default_rng(1).lognormal(0, texture, len(lines.y))
        profile += weight / (1 + (2 * (TWO_THETA[:, None] - lines.x - zero_shift) / width) ** 2) ** 1.5 @ heights
    return profile


def _add_background_and_noise(profile):
    expected = 3000 * profile / profile.max() + 100 + 600 * np.exp(-TWO_THETA / 15)
    return TWO_THETA, np.random.default_rng(0).poisson(expected)


def simulate_scan(atoms, wavelengths=CU_WAVELENGTHS, width=0.1, zero_shift=0.0, texture=0.0):
    """Return (two_theta, counts) with a background and Poisson noise. `width` and `zero_shift` are in degrees."""
    return _add_background_and_noise(_simulate_profile(atoms, wavelengths, width, zero_shift, texture))


def simulate_mixture_scan(phases):
    """Return the scan of `phases`, which are pairs of a structure and its weight fraction."""
    profiles = [
        fraction * _simulate_profile(atoms, scaled=False) / (atoms.get_masses().sum() * atoms.cell.volume)
        for atoms, fraction in phases
    ]
    return _add_background_and_noise(sum(profiles))


def process_scan(scan, wavelength=None):
    return ProcessedPattern.from_pattern(read_pattern(scan, wavelength))


def find_operations(atoms):
    return SymmetryOperations.from_cell(to_spglib_cell(atoms), 1e-4)


def compute_reflections(atoms, radiation, max_q):
    return Reflections.from_atoms(atoms, find_operations(atoms), radiation, max_q)


def stub_generator(monkeypatch, *batches):
    """Make `solve` receive `batches`, lists of structures with equal priors, in place of the generator's."""
    structures = [atoms for batch in batches for atoms in batch]
    for atoms in structures:
        atoms.info[info_keys.UFLOW_PRIOR] = 1 / len(structures)
    monkeypatch.setattr(SOLVE_MODULE, "_generate_batches", lambda *_: iter(batches))


def stub_library(monkeypatch, structures):
    """Make `structures` the only trial phases of a mixture search, besides those that the caller expects."""

    def add_structures(library, _):
        is_added = any(not phase.is_fixed for phase in library.phases)
        library.phases += [TrialPhase.from_atoms(atoms, -1, library.pattern) for atoms in structures if not is_added]

    monkeypatch.setattr(phase_library, "rank_compositions", lambda *_, **__: [])
    monkeypatch.setattr(phase_library.PhaseLibrary, "add_polymorphs", lambda *_: [])
    monkeypatch.setattr(phase_library.PhaseLibrary, "add_batch", add_structures)
