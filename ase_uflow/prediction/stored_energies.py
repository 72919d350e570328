"""The potential and the pressure of the energies that structures store, and checks that these are comparable."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from ase.atoms import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.units import GPa

from .. import info_keys
from .._utils.validation import make_value_error
from ..calculators import resolve_potential
from ..io.database import parse_calculator_name
from ..io.dft_settings import get_dft_pressure_gpa, validate_same_dft_settings, warn_about_unchecked_settings
from ..potentials.base import Potential
from ..potentials.fingerprint import FINGERPRINT_TOLERANCE_EV_PER_ATOM, compute_fingerprint_info
from ..potentials.registry import get_potential_name, get_registry_entry
from ..relaxation.results import compute_enthalpy_per_atom

ASE_KEY_VALUE_PAIRS = "key_value_pairs"  # the `info` key under which ASE returns those of a database row
PRESSURE_ADVICE = "Pass the pressure_gpa at which to rank them"


@dataclass(frozen=True)
class StoredEnergyTolerances:
    """Thresholds for inferring the conditions of stored results."""

    enthalpy_ev_per_atom: float = 1e-6  # a larger difference from `info` means that the energy was recomputed
    min_inferred_pressure_gpa: float = 1.0  # a larger hydrostatic stress implies a relaxation under pressure
    hydrostatic_spread_fraction: float = 0.2  # range of the normal stresses, relative to their mean


STORED_ENERGY_TOLERANCES = StoredEnergyTolerances()


class EnergyProvenance(NamedTuple):
    """The source of an energy: the potential's name and, if it has one, its fingerprint in eV/atom."""

    potential_name: str
    fingerprint: float | None = None

    @classmethod
    def from_potential(cls, potential: Potential, atoms: Atoms) -> Self:
        """Return the provenance of the energies that `potential` computes for the elements of `atoms`."""
        (fingerprint_info,) = compute_fingerprint_info(potential, [atoms])
        return cls(potential.name, fingerprint_info.get(info_keys.POTENTIAL_PROBE))


def collect_info(atoms: Atoms) -> dict[str, Any]:
    """Return a copy of `atoms.info`, completed from its database row, its DFT settings and its calculator's name."""
    info = parse_calculator_name(get_potential_name(atoms.calc)) if atoms.calc else {}
    if (pressure_gpa := get_dft_pressure_gpa(atoms)) is not None:
        info[info_keys.PRESSURE_GPA] = pressure_gpa
    info |= atoms.info.get(ASE_KEY_VALUE_PAIRS, {}) | atoms.info
    info.pop(ASE_KEY_VALUE_PAIRS, None)
    return info


def _has_energy(atoms: Atoms) -> bool:
    """Return whether `atoms` has a live calculator, or a stored energy for its current geometry."""
    if isinstance(atoms.calc, SinglePointCalculator):
        return "energy" in atoms.calc.results and not atoms.calc.check_state(atoms)
    return atoms.calc is not None


def _infer_provenance(atoms: Atoms) -> EnergyProvenance:
    if not isinstance(atoms.calc, SinglePointCalculator):
        return EnergyProvenance.from_potential(resolve_potential(atoms.calc), atoms)
    info = collect_info(atoms)
    enthalpy = compute_enthalpy_per_atom(atoms, info.get(info_keys.PRESSURE_GPA, 0))
    difference = abs(info.get(info_keys.ENTHALPY_PER_ATOM, enthalpy) - enthalpy)
    if info_keys.POTENTIAL in info and difference < STORED_ENERGY_TOLERANCES.enthalpy_ev_per_atom:
        return EnergyProvenance(info[info_keys.POTENTIAL], info.get(info_keys.POTENTIAL_PROBE))
    return EnergyProvenance(get_potential_name(atoms.calc))


def _is_external_energy(atoms: Atoms) -> bool:
    """Return whether `atoms` stores an energy from another program, whose settings its potential's name omits."""
    info = collect_info(atoms)
    is_identified = info_keys.POTENTIAL_PROBE in info or get_registry_entry(info.get(info_keys.POTENTIAL)) is not None
    is_relaxed_here = info_keys.RELAXATION_STEPS in info
    return isinstance(atoms.calc, SinglePointCalculator) and not is_identified and not is_relaxed_here


def infer_common_provenance(named_structures: Sequence[tuple[str, Atoms]]) -> EnergyProvenance:
    """Return the provenance of the energies of the (source name, structure) pairs, ignoring failed relaxations.

    One warning lists the DFT settings that could not be compared.

    Raises:
        ValueError: If a structure has no energy, or the energies come from different potentials or DFT settings.
    """
    named_structures = [(name, atoms) for name, atoms in named_structures if info_keys.FAILURE not in atoms.info]
    for name, atoms in named_structures:
        if not _has_energy(atoms):
            raise ValueError(f"structures must have energies; got no energy for {name}. Relax it or pass a calculator")
    validate_same_dft_settings(named_structures)
    # A shared live calculator is fingerprinted only once.
    structures_by_calculator = {id(atoms.calc): atoms for _, atoms in named_structures}
    provenances = [_infer_provenance(atoms) for atoms in structures_by_calculator.values()]
    if not provenances:
        return EnergyProvenance("unknown")
    names = sorted({provenance.potential_name for provenance in provenances})
    fingerprints = [provenance.fingerprint for provenance in provenances if provenance.fingerprint is not None]
    if len(names) > 1 or (fingerprints and np.ptp(fingerprints) > FINGERPRINT_TOLERANCE_EV_PER_ATOM):
        sources = " and ".join(names) if len(names) > 1 else f"different potentials, all named {names[0]}"
        raise ValueError(
            f"structures must have energies from one potential; got {sources}. Pass one calculator to rank with"
        )
    if len(named_structures) > 1:
        warn_about_unchecked_settings((name, atoms) for name, atoms in named_structures if _is_external_energy(atoms))
    return provenances[0]


def _estimate_pressure_from_stress(structures: Sequence[Atoms]) -> float | None:
    """Return the pressure in GPa if the stored stresses of several `structures` are one hydrostatic compression."""
    results = [atoms.calc.results for atoms in structures if isinstance(atoms.calc, SinglePointCalculator)]
    if len(results) < 2 or not all("stress" in result for result in results):
        return None
    pressures_gpa = -np.array([atoms.get_stress()[:3] for atoms in structures if atoms.calc]) / GPa
    is_compressed = pressures_gpa.min() > STORED_ENERGY_TOLERANCES.min_inferred_pressure_gpa
    is_hydrostatic = np.ptp(pressures_gpa) < STORED_ENERGY_TOLERANCES.hydrostatic_spread_fraction * pressures_gpa.mean()
    return float(pressures_gpa.mean()) if is_compressed and is_hydrostatic else None


def infer_common_pressure(structures: Sequence[Atoms]) -> float:
    """Return the pressure in GPa that `structures` record; a structure that records none counts as 0.

    Raises:
        ValueError: If the pressures differ, or none is recorded although the stresses imply one.
    """
    infos = [collect_info(atoms) for atoms in structures]
    pressures_gpa = sorted({float(info.get(info_keys.PRESSURE_GPA, 0.0)) for info in infos})
    if len(pressures_gpa) > 1:
        raise make_value_error("structures", "be relaxed at one pressure in GPa", pressures_gpa, PRESSURE_ADVICE)
    if any(info_keys.PRESSURE_GPA in info for info in infos):
        return pressures_gpa[0]
    if (estimate_gpa := _estimate_pressure_from_stress(structures)) is not None:
        raise ValueError(
            f"structures must record their pressure; got only stresses of {estimate_gpa:.3g} GPa. {PRESSURE_ADVICE}"
        )
    return 0.0
