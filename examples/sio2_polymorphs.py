"""Predict the stable phases of silica from 0 to 50 GPa, and compare them with the experimental sequence.

    python examples/sio2_polymorphs.py [--potential chgnet] [-n 100] [--plot phases.png]

A polymorph is identified by its bond network, so a distorted or high-temperature form has the same name.
"""

import argparse

from ase import Atoms
from ase.neighborlist import neighbor_list

from ase_uflow import scan_pressure

MAX_BOND_ANGSTROM = 2.1  # Si-O
SHELL_COUNT = 4
# For each distinct silicon site, the numbers of silicon atoms that are 1, 2, 3 and 4 oxygen bridges away.
COORDINATION_SEQUENCES = {
    "quartz": {(4, 12, 30, 52)},
    "cristobalite": {(4, 12, 24, 42)},
    "tridymite": {(4, 12, 25, 44)},
    "coesite": {(4, 10, 23, 47), (4, 10, 22, 47)},
    "stishovite": {(10, 34, 74, 130)},
}
EXPERIMENTAL_PHASES = "quartz, then coesite from 2 to 3 GPa, then stishovite from 8 to 9 GPa"
PRESSURES_GPA = [0, 2, 4, 6, 8, 10, 15, 20, 30, 40, 50]


def compute_coordination_sequences(atoms: Atoms) -> set[tuple[int, ...]]:
    """Return the distinct coordination sequences of the silicon atoms."""
    bonds: list[list[tuple[int, ...]]] = [[] for _ in atoms]
    for first, second, image in zip(*neighbor_list("ijS", atoms, {("Si", "O"): MAX_BOND_ANGSTROM}), strict=True):
        bonds[first].append((second, *image))

    def compute_sequence(start: int) -> tuple[int, ...]:
        shells: list[set[tuple[int, ...]]] = [set(), {(start, 0, 0, 0)}]
        for _ in range(2 * SHELL_COUNT):  # the shells alternate between oxygen and silicon
            neighbours = {(j, a + x, b + y, c + z) for i, a, b, c in shells[-1] for j, x, y, z in bonds[i]}
            shells.append(neighbours - shells[-2])
        return tuple(map(len, shells[3::2]))

    return {compute_sequence(start) for start in atoms.symbols.search("Si")}


def identify_polymorph(atoms: Atoms) -> str:
    """Return the name of the polymorph, or "" for an unknown network."""
    sequences = compute_coordination_sequences(atoms)
    return next((name for name, network in COORDINATION_SEQUENCES.items() if network == sequences), "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--potential", help="name of a built-in potential")
    parser.add_argument("-n", type=int, default=100, help="number of candidates (default: %(default)s)")
    parser.add_argument("--plot", help="image file for a plot of enthalpy against pressure")
    options = parser.parse_args()
    scan = scan_pressure("SiO2", PRESSURES_GPA, n=options.n, relaxer=options.potential, progress=True)
    print(scan)
    phases = [
        f"{identify_polymorph(stable_range.atoms) or stable_range.phase.name} from {stable_range.from_gpa:.1f} GPa"
        for stable_range in scan.ranges
    ]
    print("Found:", ", then ".join(phases))
    print("Known:", EXPERIMENTAL_PHASES)
    if options.plot:
        scan.plot(options.plot)


if __name__ == "__main__":
    main()
