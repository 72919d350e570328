"""Compare the relaxed volumes of layered crystals with the measured ones."""

import argparse
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import ase.io
import numpy as np
from ase.atoms import Atoms

from ase_uflow import relax
from ase_uflow.crystal.composition import parse_formula
from ase_uflow.crystal.dimensionality import compute_dimensionality
from ase_uflow.crystal.symmetry.detection import find_symmetry_dataset, to_spglib_cell
from ase_uflow.crystal.symmetry.tolerances import REPORTED_SYMPREC
from ase_uflow.potentials.registry import find_unsupported_elements

MAX_ATOMS = 12
MAX_ELEMENTS = 3
OUTLIER_VOLUME_ERROR = 0.1
FMAX_EV_PER_ANGSTROM = 0.005  # the forces between layers are weak


def group_by_formula(paths: Iterable[Path]) -> dict[str, list[Atoms]]:
    """Return the structures in `paths` that are within the size limits, by reduced formula."""
    structures_by_formula = defaultdict(list)
    for atoms in (atoms for path in paths for atoms in ase.io.iread(path)):
        if len(atoms) <= MAX_ATOMS and len(set(atoms.numbers)) <= MAX_ELEMENTS:
            structures_by_formula[parse_formula(atoms).reduced.name].append(atoms)
    return structures_by_formula


def find_spacegroup(atoms: Atoms) -> int:
    dataset = find_symmetry_dataset(to_spglib_cell(atoms), REPORTED_SYMPREC)
    return dataset.number if dataset else 1


def select_layered_crystals(measured_path: Path, computed_paths: Iterable[Path]) -> dict[str, Atoms]:
    """Return the measured layered structure of median volume for each formula, in alphabetical order.

    A computed structure must have its formula and space group, which excludes most entries that lack atoms.
    """
    computed, crystals = group_by_formula(computed_paths), {}
    for formula, structures in sorted(group_by_formula([measured_path]).items()):
        if layered := [atoms for atoms in structures if formula in computed and compute_dimensionality(atoms) == 2]:
            groups = set(map(find_spacegroup, computed[formula]))
            if confirmed := [atoms for atoms in layered if find_spacegroup(atoms) in groups]:
                crystals[formula] = sorted(confirmed, key=lambda atoms: atoms.cell.volume / len(atoms))[
                    len(confirmed) // 2
                ]
    return crystals


def report_volumes(potential: str, crystals: dict[str, Atoms]) -> None:
    crystals = {
        name: atoms for name, atoms in crystals.items() if not find_unsupported_elements(potential, atoms.numbers)
    }
    relaxed = relax(crystals.values(), calculator=potential, fmax=FMAX_EV_PER_ANGSTROM, workers=1)
    errors = {
        name: after.cell.volume / before.cell.volume - 1
        for (name, before), after in zip(crystals.items(), relaxed, strict=True)
    }
    values = np.array(list(errors.values()))
    outliers = [f"{name} {error:+.0%}" for name, error in errors.items() if abs(error) > OUTLIER_VOLUME_ERROR]
    print(
        f"{potential}: mean error {np.abs(values).mean():.1%}, bias {values.mean():+.1%}; "
        f"{len(outliers)} of {len(values)} off by over {OUTLIER_VOLUME_ERROR:.0%}: {', '.join(outliers)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measured", type=Path, help="measured structures, in an ASE format")
    parser.add_argument("computed", type=Path, nargs="+", help="Materials Project structures, in an ASE format")
    parser.add_argument("--potentials", nargs="+", default=["chgnet-r2scan-d3", "nequix-oam-d3", "nequix-oam"])
    parser.add_argument("--tuning", action="store_true", help="use the half on which the damping may be tuned")
    options = parser.parse_args()
    crystals = list(select_layered_crystals(options.measured, options.computed).items())
    for potential in options.potentials:
        report_volumes(potential, dict(crystals[0 if options.tuning else 1 :: 2]))


if __name__ == "__main__":
    main()
