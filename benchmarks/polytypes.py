"""Choose `MAX_POLYTYPES`: the limit at which `predict` lists the most measured polymorphs.

The formulas are those of up to two elements that have been measured in several space groups.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
from ase.atoms import Atoms

from ase_uflow import predict, read_structures
from ase_uflow.crystal.composition import parse_formula
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.prediction import pipeline
from ase_uflow.training.evaluation.matching import compute_cspbench_matches

LIMITS = (1, 2, 3, 4, 5)  # five is no limit, as five structures are listed
MAX_ATOMS = 24


def group_polymorphs(paths: list[Path]) -> dict[str, list[Atoms]]:
    """Return, by reduced formula, one structure for each measured space group and cell size."""
    polymorphs = defaultdict(dict)
    for atoms in (atoms for path in paths for atoms in read_structures(path)):
        if len(set(atoms.numbers)) <= 2 and len(atoms) <= MAX_ATOMS:
            polymorphs[parse_formula(atoms).reduced.name][find_spacegroup(atoms)[0], len(atoms)] = atoms
    return {formula: list(found.values()) for formula, found in polymorphs.items() if len(found) > 1}


def count_listed_polymorphs(formula: str, polymorphs: list[Atoms]) -> list[int]:
    """Return the number of `polymorphs` in the ranking of `formula`, for each of `LIMITS`."""
    counts = []
    for limit in LIMITS:
        with patch.object(pipeline, "MAX_POLYTYPES", limit):
            ranking = predict(formula, workers=1)
        matches = (compute_cspbench_matches(polymorph, list(ranking)) for polymorph in polymorphs)
        counts.append(sum(any(is_match for is_match, _ in row) for row in matches))
        if not any("polytypes" in atoms.info for atoms in ranking):
            break  # a higher limit gives the same ranking
    return counts + counts[-1:] * (len(LIMITS) - len(counts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measured", type=Path, nargs="+", help="files of measured structures")
    polymorphs, totals = group_polymorphs(parser.parse_args().measured), np.zeros(len(LIMITS), dtype=int)
    print(f"{sum(map(len, polymorphs.values()))} polymorphs of {len(polymorphs)} formulas; limits {LIMITS}", flush=True)
    for formula, structures in polymorphs.items():
        totals += (counts := count_listed_polymorphs(formula, structures))
        print(formula, counts, "total", totals, flush=True)


if __name__ == "__main__":
    main()
