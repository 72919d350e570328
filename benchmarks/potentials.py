"""Compare the built-in potentials with experiment: volumes, formation energies and transition pressures."""

import argparse
import gzip
import json
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms
from ase.build import bulk
from ase.data import chemical_symbols, reference_states
from ase.spacegroup import crystal
from ase.units import GPa
from pymatgen.core import Composition

from ase_uflow import info_keys, relax
from ase_uflow.model.dataset import Dataset
from ase_uflow.potentials.registry import POTENTIALS, find_unsupported_elements

POTENTIAL_NAMES = [name for name in POTENTIALS if name.startswith(("chgnet", "nequix"))]
MAX_ATOMIC_NUMBER = 94
MAX_BINARY_ATOMS = 12
MAX_BINARY_E_ABOVE_HULL_EV_PER_ATOM = 0.01
MISSING_E_ABOVE_HULL_EV_PER_ATOM = 9  # sorts an unlabelled structure last
SIZE_PENALTY_EV_PER_ATOM = 1e-4  # for each atom, so that the smaller cell wins a tie
NEWTON_STEP_COUNT = 3
OUTLIER_VOLUME_ERROR = 0.15  # elements with a larger relative error are listed


class Transition(NamedTuple):
    """A phase transition and its textbook pressure."""

    pressure_gpa: float
    low_pressure_phase: Atoms
    high_pressure_phase: Atoms


BETA_TIN_SILICON = crystal(
    ["Si"], [(0, 0, 0)], spacegroup=141, cellpar=[4.7, 4.7, 0.546 * 4.7, 90, 90, 90], primitive_cell=True
)
QUARTZ = crystal(
    ["Si", "O"], [(0.47, 0, 2 / 3), (0.414, 0.267, 0.786)], spacegroup=154, cellpar=[4.92, 4.92, 5.41, 90, 90, 120]
)
STISHOVITE = crystal(
    ["Si", "O"], [(0, 0, 0), (0.306, 0.306, 0)], spacegroup=136, cellpar=[4.18, 4.18, 2.67, 90, 90, 90]
)
TRANSITIONS = {
    "NaCl": Transition(29, bulk("NaCl", "rocksalt", a=5.3), bulk("NaCl", "cesiumchloride", a=3.1)),
    "CaO": Transition(60, bulk("CaO", "rocksalt", a=4.5), bulk("CaO", "cesiumchloride", a=2.7)),
    "Si": Transition(11.5, bulk("Si"), BETA_TIN_SILICON),
    "ZnO": Transition(9, bulk("ZnO", "wurtzite", a=3.25, c=5.2, u=0.38), bulk("ZnO", "rocksalt", a=4.25)),
    "ZnS": Transition(15, bulk("ZnS", "zincblende", a=5.2), bulk("ZnS", "rocksalt", a=4.9)),
    "GaN": Transition(47, bulk("GaN", "wurtzite", a=3.1, c=5.05, u=0.377), bulk("GaN", "rocksalt", a=4.05)),
    "SiO2": Transition(7.5, QUARTZ, STISHOVITE),
}


def compute_transition_pressure(potential: str, transition: Transition) -> float:
    """Return the pressure in GPa at which the enthalpies are equal, by Newton's method from the measured one."""
    pressure_gpa, low, high = transition
    for _ in range(NEWTON_STEP_COUNT):
        low, high = relax([low, high], calculator=potential, pressure_gpa=max(pressure_gpa, 0))
        volume_decrease = low.cell.volume / len(low) - high.cell.volume / len(high)
        enthalpy_increase = high.info[info_keys.ENTHALPY_PER_ATOM] - low.info[info_keys.ENTHALPY_PER_ATOM]
        pressure_gpa = low.info[info_keys.PRESSURE_GPA] + enthalpy_increase / (volume_decrease * GPa)
    return pressure_gpa


def build_simple_elements() -> list[Atoms]:
    """Return the fcc, bcc, hcp and diamond elements, with ASE's measured lattice constants."""
    return [
        bulk(symbol)
        for symbol, state in zip(chemical_symbols[: MAX_ATOMIC_NUMBER + 1], reference_states, strict=False)
        if state and state["symmetry"] in ("fcc", "bcc", "hcp", "diamond") and "basis" not in state
        if symbol not in ("Ne", "Ar", "Kr", "Xe", "Ra")
    ]


def find_ground_states(dataset: Dataset) -> dict[Composition, Atoms]:
    """Return the lowest structure of each element, and of each small binary near the Materials Project's hull."""
    split, ground_states = dataset.train, {}
    ends = np.cumsum(split.atom_counts)
    e_above_hull = np.nan_to_num(split.e_above_hull, nan=MISSING_E_ABOVE_HULL_EV_PER_ATOM)
    is_small_and_stable = (e_above_hull < MAX_BINARY_E_ABOVE_HULL_EV_PER_ATOM) & (split.atom_counts <= MAX_BINARY_ATOMS)
    for index in np.argsort(e_above_hull + SIZE_PENALTY_EV_PER_ATOM * split.atom_counts):
        rows = slice(ends[index] - split.atom_counts[index], ends[index])
        element_count = len(set(split.numbers[rows]))
        if element_count == 1 or (element_count == 2 and is_small_and_stable[index]):
            atoms = Atoms(
                split.numbers[rows], cell=split.cells[index], scaled_positions=split.fractional[rows], pbc=True
            )
            ground_states.setdefault(Composition(atoms.get_chemical_formula()).fractional_composition, atoms)
    return ground_states


def read_measured_enthalpies() -> dict[Composition, float]:
    """Return the measured formation enthalpies of binaries that pymatgen ships, in eV/atom."""
    table = files("pymatgen.analysis.compatibility") / "exp_compounds.json.gz"
    rows = json.loads(gzip.decompress(table.read_bytes()))
    by_formula = {Composition(row["formula"]): row["exp energy"] for row in rows}
    return {
        formula.fractional_composition: enthalpy / formula.num_atoms
        for formula, enthalpy in by_formula.items()
        if len(formula) == 2
    }


def compute_formation_errors(potential: str, structures: dict[Composition, Atoms]) -> np.ndarray:
    """Return the error in eV/atom for each measured binary that `structures` has together with its elements."""
    measured = {
        binary: enthalpy
        for binary, enthalpy in read_measured_enthalpies().items()
        if {binary, *map(Composition, map(str, binary))} <= set(structures)
        if not find_unsupported_elements(potential, structures[binary].numbers)
    }
    compositions = [*measured, *{Composition(str(element)) for binary in measured for element in binary}]
    relaxed = relax([structures[key] for key in compositions], calculator=potential, fmax=0.05, max_steps=25)
    enthalpies = {
        composition: atoms.info.get(info_keys.ENTHALPY_PER_ATOM, np.nan)
        for composition, atoms in zip(compositions, relaxed, strict=True)
    }
    errors = []
    for binary, measured_enthalpy in measured.items():
        reference = sum(fraction * enthalpies[Composition(str(element))] for element, fraction in binary.items())
        errors.append(enthalpies[binary] - reference - measured_enthalpy)
    return np.array(errors)


def report_volumes(potential: str, elements: list[Atoms]) -> None:
    elements = [atoms for atoms in elements if not find_unsupported_elements(potential, atoms.numbers)]
    relaxed = relax(elements, calculator=potential)
    errors = [after.cell.volume / before.cell.volume - 1 for before, after in zip(elements, relaxed, strict=True)]
    outliers = [
        f"{atoms.symbols[0]} {error:+.0%}"
        for atoms, error in zip(elements, errors, strict=True)
        if abs(error) > OUTLIER_VOLUME_ERROR
    ]
    print(f"  volumes of {len(errors)} elements: {np.abs(errors).mean():.1%}; {', '.join(outliers)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="data set (.npz) of Materials Project structures with e_above_hull")
    structures = find_ground_states(Dataset.load(parser.parse_args().data))
    for name in POTENTIAL_NAMES:
        print(name)
        report_volumes(name, build_simple_elements())
        if not POTENTIALS[name].needs_mp2020:
            errors = compute_formation_errors(name, structures)
            print(f"  formation energies of {len(errors)} binaries: {1000 * np.nanmean(np.abs(errors)):.0f} meV/atom")
        pressures = [
            f"{formula} {compute_transition_pressure(name, transition):.1f} ({transition.pressure_gpa})"
            for formula, transition in TRANSITIONS.items()
        ]
        print("  GPa:", *pressures, flush=True)


if __name__ == "__main__":
    main()
