"""Measure the fraction of a formula's unrelaxed candidates that differ from all earlier ones."""

import numpy as np

from ase_uflow import UFlowGenerator
from ase_uflow.crystal.similarity import DUPLICATE_MATCHER, to_reduced_pymatgen

from .common import load_validation_structures

CANDIDATE_COUNTS = (20, 100)


def main() -> None:
    formulas = [atoms.symbols.formula.reduce()[0] for atoms in load_validation_structures(__doc__, 20)]
    fractions = []
    for candidates in UFlowGenerator().generate_many(formulas, n=max(CANDIDATE_COUNTS)):
        structures = list(map(to_reduced_pymatgen, candidates))
        is_distinct = [
            not any(
                len(previous) == len(structure)
                and DUPLICATE_MATCHER.fit(previous, structure, skip_structure_reduction=True)
                for previous in structures[:index]
            )
            for index, structure in enumerate(structures)
        ]
        fractions.append([np.mean(is_distinct[:count]) for count in CANDIDATE_COUNTS])
    means = np.mean(fractions, axis=0)
    print(*(f"n={count}: {fraction:.1%}" for count, fraction in zip(CANDIDATE_COUNTS, means, strict=True)))


if __name__ == "__main__":
    main()
