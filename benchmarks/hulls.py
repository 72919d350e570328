"""F1 of the stable compounds that `screen_system` finds with its defaults, against the Materials Project's hull.

Ten ternary systems are selected by a fixed rule, one for each of `CHEMISTRIES`. The databases and a line of JSON for
each system are written to the output directory, so an interrupted run resumes.
"""

import argparse
import csv
import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations
from pathlib import Path

from ase.io import iread
from pymatgen.core import Element

from ase_uflow import screen_system
from ase_uflow.crystal.composition import parse_formula

type System = frozenset[str]

MAX_STABLE_EV_PER_ATOM = 1e-4  # the precision of the labels
STABLE_COUNT_RANGE = range(6, 15)  # of the binary and ternary compounds of a selected system
HUBBARD_METALS = frozenset({"V", "Cr", "Mn", "Fe", "Co", "Ni", "Mo", "W"})
EXCLUDED_ELEMENTS = frozenset({"He", "Ne", "Ar", "Kr", "Xe", "Tc", "Pm", "Yb", "Ac", "Th", "Pa", "U", "Np", "Pu"})
# A system has the chemistry that lists its most electronegative element, or else is intermetallic.
CHEMISTRIES = {
    "oxide": {"O"},
    "oxide with U": set(),  # an oxide system with one of HUBBARD_METALS
    "fluoride": {"F"},
    "other halide": {"Cl", "Br", "I"},
    "chalcogenide": {"S", "Se", "Te"},
    "nitride": {"N"},
    "other pnictide": {"P", "As", "Sb"},
    "hydride": {"H"},
    "boride, carbide or silicide": {"B", "C", "Si"},
    "intermetallic": set(),
}


def read_stable_compounds(labels: Path, structure_paths: Iterable[Path]) -> dict[System, set[str]]:
    """Return the reduced formulas on the Materials Project's hull, grouped by their elements."""
    with labels.open(newline="") as file:
        energies = {row["material_id"]: row["e_above_hull"] for row in csv.DictReader(file)}
    compounds = defaultdict(set)
    for path in structure_paths:
        for atoms in iread(path):
            energy = energies.get(atoms.info["material_id"]) or atoms.info.get("e_above_hull", "inf")
            if float(energy) < MAX_STABLE_EV_PER_ATOM:
                compounds[frozenset(atoms.symbols.species())].add(parse_formula(atoms).reduced.name)
    return dict(compounds)


def get_reference(system: System, compounds: Mapping[System, set[str]]) -> set[str]:
    """Return the stable binary and ternary compounds of `system`."""
    subsystems = [system, *map(frozenset, combinations(system, 2))]
    return {name for subsystem in subsystems for name in compounds.get(subsystem, ())}


def classify_system(system: System) -> str:
    """Return the key of `CHEMISTRIES` to which `system` belongs."""
    anion = max(sorted(system), key=lambda symbol: Element(symbol).X)
    if anion == "O" and system & HUBBARD_METALS:
        return "oxide with U"
    return next((name for name, anions in CHEMISTRIES.items() if anion in anions), "intermetallic")


def select_systems(compounds: Mapping[System, set[str]], set_index: int) -> list[str]:
    """Return for each chemistry the eligible system at `set_index` in the order of the SHA-256 of their names."""
    eligible = defaultdict(list)
    for system in compounds:
        is_allowed = len(system) == 3 and not system & EXCLUDED_ELEMENTS
        if is_allowed and len(get_reference(system, compounds)) in STABLE_COUNT_RANGE:
            eligible[classify_system(system)].append("-".join(sorted(system)))
    return [
        sorted(eligible[chemistry], key=lambda name: hashlib.sha256(name.encode()).digest())[set_index]
        for chemistry in CHEMISTRIES
    ]


def run_system(system: str, output_directory: Path, relaxer: str | None) -> dict:
    """Return the stable and the screened compounds of `system` and its CPU time, from the cache if it has run."""
    path = output_directory / f"{system}.json"
    if not path.exists():
        start_time = time.process_time()
        hull = screen_system(system, output_directory / f"{system}.db", workers=1, relaxer=relaxer)
        record = {
            "potential": hull.potential,
            "stable": [atoms.info["compound"] for atoms in hull.stable if len(atoms.symbols.species()) > 1],
            "screened": sorted({atoms.info["compound"] for atoms in hull.structures}),
            "cpu_seconds": time.process_time() - start_time,
        }
        path.write_text(json.dumps(record))
    return json.loads(path.read_text())


def main() -> None:
    """Print each system's counts, and the precision, recall and F1 of all systems together."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="CSV file with the columns material_id and e_above_hull")
    parser.add_argument("structures", type=Path, nargs="+", help="Materials Project structures with a material_id")
    parser.add_argument("-o", "--output", type=Path, required=True, help="output directory")
    parser.add_argument("--set", type=int, default=0, help="0 selects the reported systems; tune on the others")
    parser.add_argument("--relaxer", help="a potential other than the default")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    compounds = read_stable_compounds(options.labels, options.structures)
    matched_count = predicted_count = reference_count = 0
    print("System       Reference  Screened  Predicted  Matched  CPU seconds")
    for system in select_systems(compounds, options.set):
        reference = get_reference(frozenset(system.split("-")), compounds)
        record = run_system(system, options.output, options.relaxer)
        screened, matched = (reference.intersection(record[key]) for key in ("screened", "stable"))
        counts = f"{len(reference):9} {len(screened):9} {len(record['stable']):10} {len(matched):8}"
        print(f"{system:12} {counts} {record['cpu_seconds']:12.0f}", flush=True)
        matched_count += len(matched)
        predicted_count += len(record["stable"])
        reference_count += len(reference)
    print(
        f"precision {matched_count / predicted_count:.3f}, recall {matched_count / reference_count:.3f}, "
        f"F1 {2 * matched_count / (predicted_count + reference_count):.3f}"
    )


if __name__ == "__main__":
    main()
