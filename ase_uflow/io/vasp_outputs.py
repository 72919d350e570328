"""vasprun.xml and OUTCAR. Both are reduced to the same INCAR tags, so that their settings can be compared."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase.atoms import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.stress import full_3x3_to_voigt_6_stress
from ase.units import GPa
from pymatgen.io.vasp.inputs import Incar
from pymatgen.io.vasp.outputs import Vasprun

from . import dft_settings
from .delimited import read_text
from .dft_settings import KILOBAR_PER_GPA, NOT_USED, DftRun, DftSettings, join_setting_values

DEFAULT_NELM = 60
DEFAULT_LDAUTYPE = 2
RELAXATION_IBRIONS = (1, 2, 3)
FIXED_POSITION_ISIFS = (5, 6, 7)
FREE_VOLUME_ISIFS = (3, 6, 7, 8)
GGA_BY_POTCAR_FAMILY = {"PAW_PBE": "PE", "PAW_GGA": "91", "PAW": "CA"}  # the functional if GGA is not set
GGA_ALIASES = {"PZ": "CA"}
IVDW_ALIASES = {10: 1, 20: 2}
UNSET_VALUES = ("", "--", "F", "FALSE", "NONE")
# Switches that shift the total energy, and the parameters that are only used if a switch is on
FUNCTIONAL_SWITCHES = {"LHFCALC": ("AEXX", "HFSCREEN"), "LSORBIT": (), "LASPH": ()}
DISPERSION_SWITCHES = {"LUSE_VDW": ("ZAB_VDW", "PARAM1", "PARAM2"), "LVDW": ()}
# The tags in an OUTCAR's report of its parameters, which includes the defaults
OUTCAR_NUMBER_TAGS = ("ENCUT", "NELM", "NSW", "IBRION", "PSTRESS", "IVDW", "LDAUTYPE", "AEXX", "HFSCREEN")
OUTCAR_LIST_TAGS = ("LDAUL", "LDAUU", "LDAUJ")
OUTCAR_ROUNDED_TAGS = ("PSTRESS", "LDAUU", "LDAUJ")  # reported with one decimal; VASP 6 also prints the INCAR
NUMBER_PATTERN = r"-?\d*\.?\d+"


@dataclass(frozen=True)
class VaspTolerances:
    """The residuals above which a relaxation that misses its energy criterion (EDIFFG > 0) counts as stopped.

    VASP also ends a relaxation if the energy change that it predicts is small, which vasprun.xml does not state.
    """

    residual_force_ev_per_angstrom: float = 0.1
    residual_pressure_gpa: float = 1.0


VASP_TOLERANCES = VaspTolerances()


class _Vasprun(Vasprun):
    """A `Vasprun` that also accepts a file whose <generator> element states no version."""

    @property
    def generator(self) -> Mapping[str, str]:
        return defaultdict(str)

    @generator.setter
    def generator(self, value: Mapping[str, str]) -> None:
        """Discard `value`: only `vasp_version` uses it."""


def _get_name(tags: Mapping[str, Any], tag: str) -> str:
    """Return the upper-case value of `tag`, or an empty string if it is not set."""
    value = str(tags.get(tag, "")).strip().upper()
    return "" if value in UNSET_VALUES else value


def _describe_switches(tags: Mapping[str, Any], switches: Mapping[str, Sequence[str]]) -> list[str]:
    descriptions = []
    for switch, parameter_tags in switches.items():
        if tags.get(switch):
            descriptions += [switch, *(f"{tag}={tags[tag]:.4f}" for tag in parameter_tags if tags.get(tag))]
    return descriptions


def _describe_functional(tags: Mapping[str, Any], potcar_titles: Sequence[str]) -> str:
    descriptions = [f"{tag}={name}" for tag in ("METAGGA", "XC", "LIBXC1", "LIBXC2") if (name := _get_name(tags, tag))]
    if not descriptions:  # those tags override GGA
        gga = _get_name(tags, "GGA") or GGA_BY_POTCAR_FAMILY.get(potcar_titles[0].split()[0], "--")
        descriptions = [f"GGA={GGA_ALIASES.get(gga, gga)}"]
    return " ".join(descriptions + _describe_switches(tags, FUNCTIONAL_SWITCHES))


def _describe_dispersion(tags: Mapping[str, Any]) -> str:
    ivdw = int(tags.get("IVDW", 0))
    descriptions = [f"IVDW={IVDW_ALIASES.get(ivdw, ivdw)}"] if ivdw else []
    return " ".join(descriptions + _describe_switches(tags, DISPERSION_SWITCHES)) or NOT_USED


def _describe_hubbard_u(tags: Mapping[str, Any], potcar_titles: Sequence[str]) -> str:
    if not tags.get("LDAU"):
        return NOT_USED
    elements = [re.split(r"[^A-Za-z]", title.split()[1])[0] for title in potcar_titles]
    columns = ([*np.ravel(tags.get(tag, [])), *[0] * len(elements)] for tag in OUTCAR_LIST_TAGS)
    values = join_setting_values(
        f"{element} L={angular_momentum:g} U={u:g} J={j:g}"
        for element, angular_momentum, u, j in zip(elements, *columns, strict=False)
        if angular_momentum >= 0 and (u or j)
    )
    return f"LDAUTYPE={np.ravel(tags.get('LDAUTYPE', DEFAULT_LDAUTYPE))[0]:g} {values}" if values else NOT_USED


def _build_run(frames: list[Atoms], tags: Mapping[str, Any], potcar_titles: Sequence[str], status: str) -> DftRun:
    settings: DftSettings = {
        dft_settings.CODE: "vasp",
        dft_settings.CUTOFF: f"ENCUT={round(tags['ENCUT'], 1):g} eV" if "ENCUT" in tags else None,  # OUTCAR's precision
        dft_settings.FUNCTIONAL: _describe_functional(tags, potcar_titles),
        dft_settings.DISPERSION: _describe_dispersion(tags),
        dft_settings.HUBBARD_U: _describe_hubbard_u(tags, potcar_titles),
        dft_settings.PSEUDOPOTENTIALS: join_setting_values(potcar_titles),
    }
    return DftRun(frames, settings, status, tags.get("PSTRESS", 0.0) / KILOBAR_PER_GPA)


def _is_relaxation(tags: Mapping[str, Any]) -> bool:
    return tags.get("IBRION") in RELAXATION_IBRIONS and tags.get("NSW", 0) > 1


def _build_frame(step: Mapping[str, Any], template: Atoms, pressure_kilobar: float) -> Atoms:
    """Return pymatgen's ionic `step` as a structure with the elements and constraints of `template`."""
    structure, kilobar = step["structure"], GPa / KILOBAR_PER_GPA
    atoms = Atoms(template.numbers, structure.cart_coords, cell=structure.lattice.matrix, pbc=True)
    atoms.set_constraint([constraint.copy() for constraint in template.constraints])
    results = {"forces": step.get("forces")}
    if "stress" in step:
        results["stress"] = -kilobar * full_3x3_to_voigt_6_stress(np.array(step["stress"]))
    if "e_fr_energy" in step and step["electronic_steps"]:
        # The step's free energy includes PV, and VASP 5 writes a wrong e_0_energy beside it.
        results["free_energy"] = step["e_fr_energy"] - pressure_kilobar * kilobar * atoms.cell.volume
        scf_step = step["electronic_steps"][-1]
        results["energy"] = results["free_energy"] + scf_step["e_0_energy"] - scf_step["e_fr_energy"]
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


def _is_ediffg_satisfied(vasprun: Vasprun, final_frame: Atoms) -> bool:
    """Return whether the final step may meet EDIFFG. vasprun.xml has no other evidence of a stop through STOPCAR."""
    ediffg, isif, results = vasprun.parameters.get("EDIFFG"), vasprun.parameters.get("ISIF"), final_frame.calc.results
    if ediffg is None or "forces" not in results:
        return True
    max_force = 0.0 if isif in FIXED_POSITION_ISIFS else np.linalg.norm(final_frame.get_forces(), axis=1).max()
    if ediffg < 0:
        return max_force <= -ediffg
    pressure_error_gpa = 0.0
    if isif in FREE_VOLUME_ISIFS and "stress" in results:
        target_gpa = vasprun.parameters.get("PSTRESS", 0.0) / KILOBAR_PER_GPA
        pressure_error_gpa = abs(-results["stress"][:3].mean() / GPa - target_gpa)
    *previous_enthalpies, enthalpy = (step["e_fr_energy"] for step in vasprun.ionic_steps)
    # The conjugate-gradient method compares with the start of its line search, which may be any earlier step.
    return any(abs(enthalpy - previous) <= ediffg for previous in previous_enthalpies) or (
        max_force < VASP_TOLERANCES.residual_force_ev_per_angstrom
        and pressure_error_gpa < VASP_TOLERANCES.residual_pressure_gpa
    )


def read_vasprun(path: Path) -> DftRun:
    """Read the vasprun.xml at `path`. A truncated file gives its complete steps."""
    vasprun = _Vasprun(path, parse_dos=False, parse_eigen=False, parse_potcar_file=False, exception_on_bad_xml=False)
    # <parameters> omits METAGGA and IVDW, and VASP 5.2 truncates its lists.
    tags = {**vasprun.parameters, **vasprun.incar}
    tags |= {tag: vasprun.parameters[tag] for tag in ("IBRION", "NSW") if tag in vasprun.parameters}
    if "ENMAX" in vasprun.parameters:
        tags["ENCUT"] = vasprun.parameters["ENMAX"]
    template = vasprun.initial_structure.to_ase_atoms()
    frames = [_build_frame(step, template, tags.get("PSTRESS", 0.0)) for step in vasprun.ionic_steps]
    if not vasprun.converged_electronic:
        status = dft_settings.SCF_UNCONVERGED
    elif _is_relaxation(tags) and not (vasprun.converged_ionic and _is_ediffg_satisfied(vasprun, frames[-1])):
        status = dft_settings.RELAXATION_UNCONVERGED
    else:
        status = dft_settings.CONVERGED
    return _build_run(frames, tags, vasprun.potcar_symbols, status)


def _parse_outcar_tags(text: str) -> dict[str, Any]:
    """Return the INCAR tags that OUTCAR `text` states. pymatgen's `Outcar` reads results, but none of these."""
    incar_match = re.search(r"(?ms)^ INCAR:$(.*?)^ POTCAR:", text)
    incar = Incar.from_str(incar_match[1] if incar_match else "")
    report = text[incar_match.end(1) :] if incar_match else text
    tags = dict(incar)

    def find_value(tag: str, value_pattern: str) -> str | None:
        match = re.search(rf"(?m)^(?!\s*\|).*?\b{tag} *= *({value_pattern})", report) if tag in report else None
        return match[1] if match else None  # lines that start with "|" are VASP's advice

    for tag in (*OUTCAR_NUMBER_TAGS, "Zab_VDW", "PARAM1", "PARAM2"):
        if value := find_value(tag, NUMBER_PATTERN):
            tags[tag.upper()] = float(value)
    for tag in OUTCAR_LIST_TAGS:
        if value := find_value(tag, rf"(?: *{NUMBER_PATTERN})+"):
            tags[tag] = [float(number) for number in re.findall(NUMBER_PATTERN, value)]
    for tag in (*FUNCTIONAL_SWITCHES, *DISPERSION_SWITCHES):
        if value := find_value(tag, "[TF]"):
            tags[tag] = value == "T"
    if value := find_value("GGA", r"\S+"):
        tags["GGA"] = value
    # VASP 5 also prints METAGGA as a boolean, which does not name the functional.
    if "METAGGA" not in tags and (value := find_value("METAGGA", r"\w{2,}") or find_value("METAGGA", "T")):
        tags["METAGGA"] = value
    tags["LDAU"] = "LDA+U is selected" in report
    return tags | {tag: incar[tag] for tag in OUTCAR_ROUNDED_TAGS if tag in incar}


def _find_outcar_status(text: str, tags: Mapping[str, Any]) -> str:
    if "soft stop encountered" in text or "hard stop encountered" in text:
        return dft_settings.STOPPED
    # VASP 5 prints "EDIFF is reached" also when it reaches NELM.
    with suppress(IndexError):
        if int(re.findall(r"Iteration +\d+\( *(\d+)\)", text)[-1]) >= tags.get("NELM", DEFAULT_NELM):
            return dft_settings.SCF_UNCONVERGED
    if _is_relaxation(tags) and "reached required accuracy" not in text:
        return dft_settings.RELAXATION_UNCONVERGED
    return dft_settings.CONVERGED


def read_outcar(path: Path) -> DftRun:
    """Read the OUTCAR at `path`."""
    text = read_text(path)
    frames = list(ase.io.iread(path, format="vasp-out", do_not_split_by_at_sign=True))
    tags = _parse_outcar_tags(text)
    potcar_titles = re.findall(r"(?m)^ POTCAR: +(.*\S)", text)  # VASP prints the list twice
    return _build_run(frames, tags, potcar_titles[: len(potcar_titles) // 2], _find_outcar_status(text, tags))
