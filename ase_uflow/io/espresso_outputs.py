"""The standard output of Quantum ESPRESSO's pw.x. ASE reads the structures, but not the settings or the status."""

import re
from pathlib import Path, PurePosixPath

import ase.io
from ase.units import Bohr, GPa, Rydberg

from . import dft_settings
from .delimited import read_text
from .dft_settings import NOT_USED, DftRun, DftSettings, join_setting_values

START_MARKER = "Program PWSCF"
PRESSURE_DECIMALS = 3  # in GPa; the energies that give the pressure are rounded


def _describe_cutoff(text: str) -> str | None:
    cutoffs = dict(re.findall(r"(kinetic-energy|charge density) cutoff += +([\d.]+) +Ry", text))
    return ", ".join(f"{name} {float(value):g} Ry" for name, value in cutoffs.items()) or None


def _describe_hubbard_u(text: str) -> str | None:
    # Version 7.1 prints "U(Fe1-3d) = 5.2000". Earlier versions print a table of L, U, alpha, J0 and beta.
    values = [
        f"{name}({element}-{shell})={float(value):g}"
        for name, element, shell, value in re.findall(r"(?m)^ +(U|J0?)\(([A-Za-z]+)\w*-(\w+)\) *= *([\d.]+)", text)
    ]
    for table in re.findall(r"atomic species +L +U .*\n((?:.*\S.*\n)+)", text):
        values += [re.sub(r"^ *([A-Za-z]+)\S*", r"\1", row) for row in table.splitlines()]
    is_used = re.search(r"(?:LDA|DFT)\+U|Hubbard projectors", text)
    return join_setting_values(values) or (None if is_used else NOT_USED)


def _describe_pseudopotentials(text: str) -> str | None:
    files = re.findall(r"PseudoPot\. # *\d+ for +(\w+) +read from file:?\s+(\S+)(?:\s+MD5 check sum: (\w{32}))?", text)
    values = (f"{element} {checksum or PurePosixPath(name).name}" for element, name, checksum in files)
    return join_setting_values(values) or None


def _parse_settings(text: str) -> DftSettings:
    functionals = re.findall(r"Exchange-correlation *= *([^(\n]+)", text)
    functionals += re.findall(r"EXX-fraction *= *[\d.]*[1-9]", text)
    corrections = re.findall(r"(?m)^ +(DFT-D3 Dispersion|Dispersion (?:\S+ )?Correction) += ", text)
    return {
        dft_settings.CODE: "espresso",
        dft_settings.CUTOFF: _describe_cutoff(text),
        dft_settings.FUNCTIONAL: join_setting_values(functionals).upper() or None,
        dft_settings.DISPERSION: join_setting_values(corrections) or NOT_USED,
        dft_settings.HUBBARD_U: _describe_hubbard_u(text),
        dft_settings.PSEUDOPOTENTIALS: _describe_pseudopotentials(text),
    }


def _find_status(text: str) -> str:
    if "Maximum CPU time exceeded" in text or "stopped by user request" in text:
        return dft_settings.STOPPED
    if text.rfind("convergence NOT achieved") > text.rfind("convergence has been achieved"):
        return dft_settings.SCF_UNCONVERGED
    is_relaxation = re.search(r"BFGS Geometry Optimization|Damped (?:Cell )?Dynamics", text)
    if is_relaxation and not re.search(r"bfgs converged|convergence achieved", text):
        return dft_settings.RELAXATION_UNCONVERGED
    return dft_settings.CONVERGED


def _compute_pressure_gpa(text: str) -> float:
    """Return the target pressure of a cell relaxation as (H - E) / V, because pw.x does not print it; else 0."""
    match = re.search(r"(?s)Final enthalpy += +(\S+) Ry.*?new unit-cell volume += +([\d.]+)", text)
    if match is None:
        return 0.0
    energy = float(re.findall(r"(?m)^!+ +total energy += +(\S+)", text[: match.start()])[-1])
    return round((float(match[1]) - energy) * Rydberg / (float(match[2]) * Bohr**3) / GPa, PRESSURE_DECIMALS)


def read_espresso_output(path: Path) -> DftRun:
    """Read the output at `path`. If restarts were appended to it, the settings and the status are the last run's."""
    text = read_text(path).rpartition(START_MARKER)[2]
    frames = list(ase.io.iread(path, format="espresso-out", do_not_split_by_at_sign=True))
    return DftRun(frames, _parse_settings(text), _find_status(text), _compute_pressure_gpa(text))
