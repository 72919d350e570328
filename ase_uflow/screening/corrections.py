"""The Materials Project's MP2020 corrections, for the potentials that reproduce its raw PBE and PBE+U energies."""

import warnings
from functools import cache
from typing import Any

from ase.atoms import Atoms
from pymatgen.core import Composition

from ..crystal.similarity import to_pymatgen
from ..potentials.registry import get_registry_entry


def needs_corrections(potential: Any) -> bool:
    """Return whether `potential`, a name or a calculator, is built in and was trained on uncorrected energies."""
    entry = get_registry_entry(potential)
    return entry is not None and entry.needs_mp2020


@cache
def _load_scheme() -> Any:
    from pymatgen.analysis.compatibility import MaterialsProject2020Compatibility  # slow to import

    return MaterialsProject2020Compatibility(check_potcar=False)


@cache
def _get_shared_entry_data(composition: Composition) -> dict[str, Any]:
    """Return the `data` of all entries of `composition`, in which pymatgen stores its slow guess of the charges."""
    return {}


def compute_correction(atoms: Atoms) -> float:
    """Return the sum of the MP2020 anion and Hubbard U corrections of `atoms`, in eV/atom.

    The geometry distinguishes oxides from peroxides and superoxides, and sulfides from sulfates.
    """
    from pymatgen.entries.computed_entries import ComputedStructureEntry

    scheme, structure = _load_scheme(), to_pymatgen(atoms)
    with warnings.catch_warnings(action="ignore"):  # pymatgen warns for every alloy, as it has no oxidation states
        anion = sorted(structure.composition.elements, key=lambda element: element.X)[-1]
        hubbards = scheme.u_settings.get(anion.symbol, {})
        entry = ComputedStructureEntry(structure, 0.0, parameters={"run_type": "GGA", "hubbards": hubbards})
        entry.data = _get_shared_entry_data(structure.composition.reduced_composition)
        return sum(adjustment.value for adjustment in scheme.get_adjustments(entry)) / len(atoms)
