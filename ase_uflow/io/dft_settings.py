"""The settings and the status of a DFT calculation, and the check that the energies of several are comparable."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ase.atoms import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from .. import info_keys
from .records import format_names

CODE = "code"
CUTOFF = "cutoff"
FUNCTIONAL = "functional"
DISPERSION = "dispersion correction"
HUBBARD_U = "U values"
PSEUDOPOTENTIALS = "pseudopotentials"
SETTING_NAMES = (CODE, CUTOFF, FUNCTIONAL, DISPERSION, HUBBARD_U, PSEUDOPOTENTIALS)
NOT_USED = "none"

# The values of `info["dft_status"]`
CONVERGED = "converged"
INTERMEDIATE_STEP = "intermediate step"
UNFINISHED = "unfinished calculation"
STOPPED = "stopped calculation"
SCF_UNCONVERGED = "unconverged electronic steps"
RELAXATION_UNCONVERGED = "unconverged relaxation"

KILOBAR_PER_GPA = 10
# The parameters of ASE's VASP calculator that change the energy reference. vasprun.xml names the cutoff ENMAX.
ASE_VASP_PARAMETERS = ("encut", "enmax", "gga", "metagga", "lhfcalc", "ldau", "ivdw")

type DftSettings = dict[str, str | None]  # by name in `SETTING_NAMES`; None if the file does not state the value


class DftRun(NamedTuple):
    """One DFT calculation.

    Attributes:
        frames: The ionic steps, each with its results.
        settings: The settings that determine the energy reference.
        status: Whether the final step converged; None if the format's convergence messages are unknown.
        pressure_gpa: The external pressure.
    """

    frames: list[Atoms]
    settings: DftSettings
    status: str | None
    pressure_gpa: float = 0.0


def join_setting_values(values: Iterable[str]) -> str:
    """Return the distinct `values` as one string that is independent of their order and spacing."""
    return ", ".join(sorted({" ".join(value.split()) for value in values}))


def _get_calculator_parameters(atoms: Atoms) -> Mapping[str, Any]:
    return getattr(atoms.calc, "parameters", None) or {}


def get_dft_pressure_gpa(atoms: Atoms) -> float | None:
    """Return VASP's PSTRESS from the parameters of `atoms.calc`, in GPa; None if it is absent or zero."""
    pressure_kilobar = _get_calculator_parameters(atoms).get("pstress")
    return pressure_kilobar / KILOBAR_PER_GPA if pressure_kilobar else None


def get_dft_status(atoms: Atoms) -> str | None:
    """Return the status of the calculation that gave the stored energy of `atoms`; None if it is unknown."""
    return atoms.info.get(info_keys.DFT_STATUS) if isinstance(atoms.calc, SinglePointCalculator) else None


def _get_dft_settings(atoms: Atoms) -> DftSettings:
    has_settings = isinstance(atoms.calc, SinglePointCalculator) and info_keys.DFT_SETTINGS in atoms.info
    return json.loads(atoms.info[info_keys.DFT_SETTINGS]) if has_settings else {}


def get_source_name(atoms: Atoms, index: int) -> str:
    """Return the file that `atoms` was read from or, if that is unknown, a name with its `index` in the input."""
    return str(atoms.info.get(info_keys.SOURCE, f"structure {index}"))


def _validate_single_value(setting_name: str, values: Iterable[tuple[str, str | None]]) -> None:
    """Raise `ValueError` if the (source name, value) pairs in `values` have several values other than None."""
    source_by_value = {value: source_name for source_name, value in reversed(list(values)) if value is not None}
    if len(source_by_value) > 1:
        examples = " and ".join(f"{value} ({source_name})" for value, source_name in sorted(source_by_value.items()))
        raise ValueError(
            f"structures must be calculated with the same {setting_name}; got {examples}. "
            "Energies from different settings cannot be compared"
        )


def validate_same_dft_settings(named_structures: Sequence[tuple[str, Atoms]]) -> None:
    """Raise `ValueError` if the (source name, structure) pairs in `named_structures` state different settings."""
    named_settings = [(name, _get_dft_settings(atoms)) for name, atoms in named_structures]
    for setting_name in SETTING_NAMES:
        _validate_single_value(setting_name, ((name, settings.get(setting_name)) for name, settings in named_settings))
    # Structures that ASE read or calculated have only the parameters of their calculator.
    named_parameters = [(name, _get_calculator_parameters(atoms)) for name, atoms in named_structures]
    for tag in ASE_VASP_PARAMETERS:
        values = ((name, str(parameters.get(tag))) for name, parameters in named_parameters if parameters)
        _validate_single_value(tag.upper(), values)


def warn_about_unchecked_settings(named_structures: Iterable[tuple[str, Atoms]]) -> None:
    """Issue one warning with the settings that the (source name, structure) pairs of `named_structures` omit."""
    names_by_omission = defaultdict(list)
    for name, atoms in named_structures:
        settings = _get_dft_settings(atoms)
        omitted = [setting_name for setting_name in SETTING_NAMES if settings.get(setting_name) is None]
        if omitted := omitted + ([] if get_dft_status(atoms) else ["convergence"]):
            names_by_omission[", ".join(omitted)].append(name)
    if names_by_omission:
        report = "; ".join(f"{omitted} of {format_names(names)}" for omitted, names in names_by_omission.items())
        warnings.warn(f"not checked, because the input does not state them: {report}", stacklevel=4)
