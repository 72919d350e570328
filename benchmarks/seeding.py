"""Count the energy evaluations that a genetic search needs to reach a known structure, from model and random seeds."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from ase.atoms import Atoms
from ase_ga.startgenerator import StartGenerator

from ase_uflow import UFlowGenerator, UFlowStartGenerator, info_keys, relax
from ase_uflow._utils.parallel import map_parallel, resolve_worker_count
from examples.ga_search import CELL_BOUNDS, SLAB, get_minimum_distances, run_genetic_search

from .common import load_validation_structures

TOLERANCE_EV_PER_ATOM = 0.010
MAX_EVALUATIONS = 1500


def count_evaluations(start_generator: Any, numbers: list[int], target_ev_per_atom: float) -> int:
    """Return the evaluations up to the end of the relaxation that reaches the target, or `MAX_EVALUATIONS`."""
    count = 0
    with TemporaryDirectory() as directory:
        for atoms in run_genetic_search(start_generator, numbers, Path(directory, "gadb.db"), np.random.RandomState(0)):
            count += atoms.info[info_keys.RELAXATION_STEPS] + 1
            is_reached = atoms.calc and atoms.get_potential_energy() / len(atoms) <= target_ev_per_atom
            if is_reached or count >= MAX_EVALUATIONS:
                break
    return min(count, MAX_EVALUATIONS)


def compare_start_generators(target: Atoms) -> tuple[int, int]:
    """Return the evaluation counts with model seeds and with random seeds. Both are given the true volume."""
    numbers = sorted(target.numbers.tolist())
    minimum_distances = get_minimum_distances(numbers)
    target_ev_per_atom = relax([target], workers=1)[0].get_potential_energy() / len(target) + TOLERANCE_EV_PER_ATOM
    counts = []
    for factory in partial(UFlowStartGenerator, generator=UFlowGenerator("mp20")), StartGenerator:
        start_generator = factory(
            SLAB,
            numbers,
            minimum_distances,
            number_of_variable_cell_vectors=3,
            box_volume=target.cell.volume,
            cellbounds=CELL_BOUNDS,
            rng=np.random.RandomState(0),
        )
        counts.append(count_evaluations(start_generator, numbers, target_ev_per_atom))
    return counts[0], counts[1]


def main() -> None:
    structures = load_validation_structures(__doc__, 11)
    results = map_parallel(compare_start_generators, structures, resolve_worker_count(None))
    ratios = []
    print(f"formula          seeded  random  ({MAX_EVALUATIONS}: not reached)")
    for atoms, (seeded_count, random_count) in zip(structures, results, strict=True):
        print(f"{atoms.symbols!s:16}{seeded_count:7}{random_count:8}", flush=True)
        ratios.append(random_count / seeded_count)
    print(f"median: {np.median(ratios):.0f}x fewer")


if __name__ == "__main__":
    main()
