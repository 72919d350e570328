"""The built-in potentials, by name, and the default for each job. This module imports neither torch nor a potential.

To add a potential, subclass `SymmetryReducedCalculator` (or `BatchCalculator`, if it builds its own graph) in a new
module and add an entry to `POTENTIALS`.
"""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from ase.data import atomic_numbers, chemical_symbols

from .._utils.validation import make_value_error
from .nequix.download import find_download_error

logger = logging.getLogger(__name__)

# Atomic numbers of the elements in the Materials Project, on which all built-in potentials are trained.
MATERIALS_PROJECT_ELEMENTS = frozenset(range(1, atomic_numbers["Pu"] + 1)) - {
    atomic_numbers[symbol] for symbol in ("Po", "At", "Rn", "Fr", "Ra")
}
# CHGNet's r2SCAN weights were never fitted to Yb: its reference energy is 0, and its embedding is that of PBE.
CHGNET_R2SCAN_ELEMENTS = MATERIALS_PROJECT_ELEMENTS - {atomic_numbers["Yb"]}
UNMEASURED_BOND_COMPRESSION = 0.08  # the `max_bond_compression` of other potentials, such as a user's calculator
MIN_PRESSURE_WITHOUT_DISPERSION_GPA = 1.0  # below this, layered crystals are over 10% too large without D3


@dataclass(frozen=True)
class D3Damping:
    """Becke-Johnson damping parameters of the D3 dispersion correction."""

    s8: float
    a1: float
    a2_bohr: float


PBE_DAMPING = D3Damping(s8=0.7875, a1=0.4289, a2_bohr=4.4407)  # as published
# The published a2 is 5.73 Bohr, with which crystals are 2.3% smaller than measured.
R2SCAN_DAMPING = D3Damping(s8=0.7898, a1=0.4948, a2_bohr=6.6)
NEQUIX_DAMPING = replace(PBE_DAMPING, a2_bohr=5.4)  # weaker than published, for the measured volumes of crystals


@dataclass(frozen=True)
class RegistryEntry:
    """How to construct a built-in potential, and what is known about it without loading it.

    Attributes:
        calculator_class: "module:class" of a `BatchCalculator`, imported on first use.
        options: Keyword arguments for `calculator_class`.
        dispersion: The damping of a D3 correction to add, or None.
        elements: The supported atomic numbers.
        cpu_batch_size: The number of symmetry-distinct atoms in a batch on a CPU. It should amortise Python's overhead
            and still leave a batch for every core.
        gpu_batch_size: The same on any other device.
        supports_hulls: Whether its formation energies are valid, after the corrections if `needs_mp2020`.
        needs_mp2020: Whether it was trained on the Materials Project's raw mixture of PBE and PBE+U energies. CHGNet
            0.3.0 was trained on corrected energies, and r2SCAN has no U.
        max_bond_compression: The fraction of a bond length up to which it is as accurate as near equilibrium, by
            `benchmarks.compression`. Results beyond it are marked as extrapolated.
        has_fixed_weights: Whether the name determines the weights. False if the user can supply others.
        has_checksum: Whether the calculator's `options["sha256"]` is the checksum of the weights that it loaded.
    """

    calculator_class: str
    options: Mapping[str, Any] = field(default_factory=dict)
    dispersion: D3Damping | None = None
    elements: frozenset[int] = MATERIALS_PROJECT_ELEMENTS
    cpu_batch_size: int = 20
    gpu_batch_size: int = 2000
    supports_hulls: bool = True
    needs_mp2020: bool = False
    max_bond_compression: float = UNMEASURED_BOND_COMPRESSION
    has_fixed_weights: bool = True
    has_checksum: bool = False

    def format_elements(self) -> str:
        """Return `elements` as a range with exceptions, such as "H to Pu, except Po, At"."""
        first, last = min(self.elements), max(self.elements)
        missing = [chemical_symbols[number] for number in range(first, last) if number not in self.elements]
        exceptions = f", except {', '.join(missing)}" if missing else ""
        return f"{chemical_symbols[first]} to {chemical_symbols[last]}{exceptions}"


_CHGNET_CLASS = "ase_uflow.potentials.chgnet.calculator:CHGNetCalculator"
_CHGNET = RegistryEntry(_CHGNET_CLASS, {"version": "0.3.0"}, max_bond_compression=0.09)
_CHGNET_R2SCAN = RegistryEntry(
    _CHGNET_CLASS, {"version": "r2scan"}, elements=CHGNET_R2SCAN_ELEMENTS, max_bond_compression=0.09
)
_NEQUIX_OAM = RegistryEntry(
    "ase_uflow.potentials.nequix.calculator:NequixCalculator",
    needs_mp2020=True,
    max_bond_compression=0.13,
    has_fixed_weights=False,
    has_checksum=True,
)
POTENTIALS = {
    "chgnet": _CHGNET,
    "chgnet-d3": replace(_CHGNET, dispersion=PBE_DAMPING),
    "chgnet-r2scan": _CHGNET_R2SCAN,
    "chgnet-r2scan-d3": replace(_CHGNET_R2SCAN, dispersion=R2SCAN_DAMPING),
    "nequix-oam": _NEQUIX_OAM,
    "nequix-oam-d3": replace(_NEQUIX_OAM, dispersion=NEQUIX_DAMPING),
    "orb-v3": RegistryEntry("ase_uflow.potentials.orb:OrbCalculator", supports_hulls=False, has_fixed_weights=False),
}
DEFAULT_POTENTIAL = "chgnet-r2scan-d3"


class Job(Enum):
    """What a potential's energies are used for."""

    PROBABILITY = auto()  # zero pressure, where a prior, a pattern or a ranker shares the decision
    ENTHALPY = auto()  # zero or low pressure, where the enthalpy alone orders structures or makes a hull
    PRESSURE = auto()  # from MIN_PRESSURE_WITHOUT_DISPERSION_GPA; D3 lowers every transition pressure
    PHONONS = auto()  # zero or low pressure; soft modes depend on the volume, which PBE overestimates without D3


# In order of preference. The last of each is embedded in a dependency and supports every element of the others.
POTENTIALS_BY_JOB = {
    Job.PROBABILITY: (DEFAULT_POTENTIAL, "chgnet-d3"),
    Job.ENTHALPY: ("nequix-oam-d3", DEFAULT_POTENTIAL, "chgnet-d3"),
    Job.PRESSURE: ("nequix-oam", "chgnet"),
    Job.PHONONS: ("nequix-oam-d3", "chgnet-d3"),
}


def infer_job(pressure_gpa: float, order: str | None = None) -> Job:
    """Return the job of a relaxation at `pressure_gpa`, whose results are sorted by `order`."""
    if pressure_gpa >= MIN_PRESSURE_WITHOUT_DISPERSION_GPA:
        return Job.PRESSURE
    return Job.ENTHALPY if pressure_gpa or order == "enthalpy" else Job.PROBABILITY


def select_default_potential(numbers: Iterable[int], job: Job = Job.PROBABILITY, *, fetch: bool = True) -> str:
    """Return the first potential of `job` that supports the atomic `numbers` and whose weights are available.

    Missing weights are downloaded, and a failure logs one warning. Call this once per job, in the parent process, and
    pass the name on. With `fetch=False`, availability is not tested, which suffices to validate arguments.
    """
    numbers = set(numbers)
    names = [name for name in POTENTIALS_BY_JOB[job] if not find_unsupported_elements(name, numbers)]
    preferred, *fallbacks = names or [DEFAULT_POTENTIAL]  # `validate_elements` then names the unsupported elements
    if fetch and POTENTIALS[preferred].has_checksum and (error := find_download_error()):
        logger.warning("using %s instead of the more accurate %s: %s", fallbacks[0], preferred, error)
        return fallbacks[0]
    return preferred


def validate_potential(potential: Any, parameter: str = "potential") -> None:
    """Raise a ValueError that names `parameter` unless `potential` is a registry name, calculator or `Potential`."""
    if isinstance(potential, str) and potential in POTENTIALS:
        return
    can_evaluate = hasattr(potential, "get_potential_energy") or hasattr(potential, "try_evaluate")
    if isinstance(potential, type) or not can_evaluate:
        names = ", ".join(map(repr, POTENTIALS))
        raise make_value_error(parameter, f"be one of {names} or an ASE calculator instance", potential)


def get_potential_name(potential: Any) -> str:
    """Return the name that results record for a registry name, an ASE calculator or a `Potential`."""
    if isinstance(potential, str):
        return potential
    return str(getattr(potential, "name", type(potential).__name__.lower()))


def get_registry_entry(potential: Any) -> RegistryEntry | None:
    """Return the entry of a registry name or a built-in calculator, and None for any other `potential`."""
    name = getattr(potential, "registry_name", potential)
    return POTENTIALS.get(name) if isinstance(name, str) else None


def get_max_bond_compression(potential: Any) -> float:
    """Return the fraction of a bond length beyond which the results of `potential` are extrapolated."""
    entry = get_registry_entry(potential)
    return entry.max_bond_compression if entry else UNMEASURED_BOND_COMPRESSION


def has_fixed_weights(potential: Any) -> bool:
    """Return whether `potential` is built in and its name determines its weights."""
    entry = get_registry_entry(potential)
    return entry is not None and entry.has_fixed_weights


def find_unsupported_elements(potential: Any, numbers: Iterable[int]) -> list[str]:
    """Return the sorted symbols of the atomic `numbers` that `potential` lacks. Only a built-in potential lacks any."""
    entry = get_registry_entry(potential)
    return sorted(chemical_symbols[number] for number in set(numbers) - entry.elements) if entry else []


def validate_elements(potential: Any, numbers: Iterable[int]) -> None:
    """Raise a ValueError if a built-in `potential` lacks any of the atomic `numbers`. Others are not checked."""
    entry, numbers = get_registry_entry(potential), set(numbers)
    if entry and (unsupported := find_unsupported_elements(potential, numbers)):
        alternatives = [name for name, other in POTENTIALS.items() if numbers <= other.elements]
        advice = f". Use one of {', '.join(alternatives)}" if alternatives else ""
        raise ValueError(
            f"elements must be supported by {get_potential_name(potential)} ({entry.format_elements()}); "
            f"got {', '.join(unsupported)}{advice}"
        )
