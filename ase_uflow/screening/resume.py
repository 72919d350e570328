"""Keeps a resumed campaign consistent with its stored results."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import info_keys
from ..model.checkpoint.metadata import get_shipped_name
from ..potentials.registry import POTENTIALS, get_potential_name, has_fixed_weights
from ..prediction.options import Options, validate_option_names
from .store import CampaignStore


@dataclass(frozen=True)
class ReproductionConfig:
    """How closely a potential must reproduce a campaign's stored structures."""

    structure_count: int = 2  # the smallest converged structures are compared
    enthalpy_tolerance_ev_per_atom: float = 5e-4
    force_tolerance_ev_per_angstrom: float = 0.01  # added to `fmax`


REPRODUCTION = ReproductionConfig()
# The options of a hull that a database stores as they were passed
SEARCH_OPTION_NAMES = ("n", "top", "pressure_gpa", "fmax", "max_steps", "relax_all", "supercells", "rng", "steps")


def inherit_stored_options(database: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` with the stored `checkpoint`, `relaxer`, `order` and `bf16` of `database` as defaults.

    These defaults can change between releases or machines. None values are dropped, except for `rng`.
    """
    validate_option_names(options)
    provided_options = {name: value for name, value in options.items() if value is not None or name == "rng"}
    if not database.is_file():
        return provided_options
    settings = CampaignStore(database).read_settings()
    stored_options = {
        "checkpoint": get_shipped_name(settings["checkpoint"]),
        # Only registry names are inherited: a database must not be able to name code to import.
        "relaxer": settings["relaxer"] if settings["relaxer"] in POTENTIALS else None,
        "order": settings["order"],
        "bf16": settings["bf16"],  # None if version 0.3.0 or earlier left it to the hardware
    }
    return stored_options | provided_options


def read_stored_search_options(database: Path) -> dict[str, Any]:
    """Return the `SEARCH_OPTION_NAMES` of `database` with their values, or nothing if it does not exist."""
    settings = CampaignStore(database).read_settings() if database.is_file() else {}
    return {name: settings[name] for name in SEARCH_OPTION_NAMES if name in settings}


def compute_weight_checksums(options: Options, device: str | None) -> dict[str, str]:
    """Return the SHA-256 of the weights that this process loads for each name in `options` that has a checksum."""
    names = [name for name in options.potentials if isinstance(name, str) and POTENTIALS[name].has_checksum]
    if not names:
        return {}
    from ..calculators import by_name  # slow to import

    return {name: by_name(name, device=device).options["sha256"] for name in names}


def validate_same_potentials(store: CampaignStore, options: Options, device: str | None) -> None:
    """Raise `ValueError` unless the potentials of `options` reproduce the structures in `store`.

    A name or a class does not identify a potential whose weights can be replaced. The potential that gives the final
    energies must reproduce the stored enthalpies, and a separate relaxer must find the stored structures converged.
    """
    unverified_potentials = [potential for potential in options.potentials if not has_fixed_weights(potential)]
    if not unverified_potentials:
        return
    structures = list(store.select_structures(converged=True, sort="natoms", limit=REPRODUCTION.structure_count))
    if not structures:
        return
    from ..calculators import resolve_potential  # these are slow to import
    from ..crystal.symmetry.tolerances import EXACT_SYMPREC
    from ..relaxation.batch import run_steps
    from ..relaxation.state import RelaxationState

    for potential in unverified_potentials:
        name = get_potential_name(potential)
        states = [RelaxationState.from_atoms(atoms, options.relaxation_settings, EXACT_SYMPREC) for atoms in structures]
        states = run_steps(states, resolve_potential(potential, device), max_evaluations=1, workers=1)
        for atoms, state in zip(structures, states, strict=True):
            compound = atoms.info[info_keys.COMPOUND]
            if state.failure:
                raise ValueError(f"{store.path}: {name} cannot evaluate the stored {compound} ({state.failure})")
            if potential is options.potentials[-1]:
                enthalpy_error = abs(state.enthalpy - atoms.info[info_keys.ENTHALPY_PER_ATOM])
                is_different = enthalpy_error > REPRODUCTION.enthalpy_tolerance_ev_per_atom
            elif info_keys.AVERAGE_STRUCTURE in atoms.info:  # only the volume is relaxed
                continue
            else:
                is_different = state.max_force > options.fmax + REPRODUCTION.force_tolerance_ev_per_angstrom
            if is_different:
                raise ValueError(
                    f"{store.path}: the campaign was computed with another potential; this {name} does not reproduce "
                    f"the stored {compound}. Use the original potential or a new database"
                )


def read_finished_compounds(database: Path) -> set[str]:
    """Return the compounds that have a stored result in `database`, which need not exist."""
    return set(CampaignStore(database).read_finished_compounds()) if database.is_file() else set()


def read_stored_ranker(database: Path) -> str | None:
    """Return the ranker of `database`, which need not exist, if that is a built-in potential."""
    ranker = CampaignStore(database).read_settings()["ranker"] if database.is_file() else None
    return ranker if ranker in POTENTIALS else None
