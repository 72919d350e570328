"""CASTEP's .castep file. ASE reads the structures, but not the status or all of the settings."""

import re
from pathlib import Path

import ase.io
from ase.atoms import Atoms

from . import dft_settings
from .delimited import read_text
from .dft_settings import NOT_USED, DftRun, DftSettings, join_setting_values

START_MARKER = "* Title *"
# ASE 3.30 stores the dispersion-corrected energies under these keys, and returns the uncorrected ones.
CORRECTED_KEYS_BY_RESULT = {
    "energy": ("energy_zero_with_dispersion_correlation", "energy_with_dispersion_correlation"),
    "free_energy": ("free_energy_with_dispersion_correlation", "energy_with_dispersion_correlation"),
}


def _find_parameter(text: str, label: str) -> str | None:
    """Return the value after the colon on the first line of `text` that starts with `label`."""
    match = re.search(rf"(?m)^ *{re.escape(label)} *: *(.*\S)", text)
    return " ".join(match[1].split()) if match else None


def _parse_settings(text: str) -> DftSettings:
    pseudopotentials = re.search(r"Files used for pseudopotentials: *\n((?:.*\S.*\n)+)", text)
    has_dispersion = _find_parameter(text, "DFT+D: Semi-empirical dispersion correction") == "on"
    functional = _find_parameter(text, "using functional")
    if functional and _find_parameter(text, "spin-orbit coupling") == "on":
        functional += " with spin-orbit coupling"
    return {
        dft_settings.CODE: "castep",
        dft_settings.CUTOFF: _find_parameter(text, "plane wave basis set cut-off"),
        dft_settings.FUNCTIONAL: functional,
        dft_settings.DISPERSION: (_find_parameter(text, "SEDC with") or "on") if has_dispersion else NOT_USED,
        dft_settings.HUBBARD_U: None if "Hubbard" in text else NOT_USED,
        dft_settings.PSEUDOPOTENTIALS: pseudopotentials and join_setting_values(pseudopotentials[1].splitlines()),
    }


def _find_status(text: str) -> str:
    if "has not reached the groundstate" in text.rpartition("SCF loop")[2]:
        return dft_settings.SCF_UNCONVERGED
    is_relaxation = _find_parameter(text, "type of calculation") == "geometry optimization"
    if is_relaxation and not re.search(r"optimization completed successfully|nothing to optimise", text):
        return dft_settings.RELAXATION_UNCONVERGED
    return dft_settings.CONVERGED


def _parse_pressure_gpa(text: str) -> float:
    """Return the mean of the diagonal of the external stress, which is printed as an upper triangle; else 0."""
    match = re.search(r"External pressure/stress \(GPa\)\s+(\S+) +\S+ +\S+\s+(\S+) +\S+\s+(\S+)", text)
    return round(sum(map(float, match.groups())) / 3, 5) if match else 0.0


def _apply_dispersion_correction(atoms: Atoms) -> None:
    results = atoms.calc.results
    for name, corrected_keys in CORRECTED_KEYS_BY_RESULT.items():
        if corrected_values := [results[key] for key in corrected_keys if key in results]:
            results[name] = corrected_values[0]


def read_castep_output(path: Path) -> DftRun:
    """Read the last run in the .castep file at `path`."""
    text = read_text(path).rpartition(START_MARKER)[2]
    frames = list(ase.io.iread(path, format="castep-castep", do_not_split_by_at_sign=True))
    for atoms in frames:
        _apply_dispersion_correction(atoms)
    return DftRun(frames, _parse_settings(text), _find_status(text), _parse_pressure_gpa(text))
