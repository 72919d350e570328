"""The check that a structure has no partially occupied sites."""

from collections.abc import Mapping
from numbers import Real

from ase.atoms import Atoms

from .._utils.validation import make_value_error

OCCUPANCY_TOLERANCE = 0.01  # an occupancy within this of 1 counts as full
SUPERCELL_ADVICE = "Convert a disordered crystal with `ase-uflow supercell` or build_ordered_supercell"


def require_ordered(atoms: Atoms, name: str) -> None:
    """Raise a `ValueError` that names `name` if a site of `atoms` is shared or partially occupied.

    ASE represents such a site by its majority element, and stores the occupancies in `info` or `arrays`.
    """
    sites = atoms.info.get("occupancy", {})
    site_occupancies = [list(site.values()) for site in sites.values()] if isinstance(sites, Mapping) else []
    site_occupancies += [[value] for key in ("occupancy", "occupancies") for value in atoms.arrays.get(key, [])]
    for values in site_occupancies:
        occupancies = [float(value) for value in values if isinstance(value, Real) and float(value) > 0]
        if len(occupancies) > 1 or any(abs(occupancy - 1) > OCCUPANCY_TOLERANCE for occupancy in occupancies):
            raise make_value_error(
                name, "be ordered, with no partial occupancy on any site", occupancies, SUPERCELL_ADVICE
            )
