"""Run an ASE-GA search that ase_uflow seeds: python examples/ga_search.py Ti2O4 [CANDIDATES]"""

import sys
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import niggli_reduce
from ase_ga import set_raw_score
from ase_ga.cutandsplicepairing import CutAndSplicePairing
from ase_ga.data import DataConnection, PrepareDB
from ase_ga.offspring_creator import OperationSelector
from ase_ga.population import Population
from ase_ga.standard_comparators import EnergyComparator
from ase_ga.standardmutations import RattleMutation, StrainMutation
from ase_ga.utilities import CellBounds, closest_distances_generator

from ase_uflow import UFlowStartGenerator, rank, relax

POPULATION_SIZE = 10
DEFAULT_CANDIDATE_COUNT = 30
MIN_DISTANCE_RATIO = 0.5  # of the sum of the covalent radii
SLAB = Atoms(pbc=True)
ANGLE_BOUNDS_DEGREES = dict.fromkeys(("phi", "chi", "psi"), (20, 160))
CELL_BOUNDS = CellBounds(ANGLE_BOUNDS_DEGREES | dict.fromkeys("abc", (2, 60)))


def get_minimum_distances(numbers: list[int]) -> dict[tuple[int, int], float]:
    """Return the shortest allowed distance in Å for each pair of atomic numbers: ASE-GA's `blmin`."""
    return closest_distances_generator(set(numbers), MIN_DISTANCE_RATIO)


def run_genetic_search(
    start_generator: Any,
    numbers: list[int],
    database_path: Path,
    rng: np.random.RandomState,
    potential: str | None = None,
) -> Iterator[Atoms]:
    """Yield relaxed structures indefinitely: `POPULATION_SIZE` attempts from `start_generator`, and then offspring."""
    PrepareDB(str(database_path), simulation_cell=SLAB, stoichiometry=numbers)
    connection = DataConnection(str(database_path))
    blmin = get_minimum_distances(numbers)
    variable_cell = {"number_of_variable_cell_vectors": 3, "cellbounds": CELL_BOUNDS, "rng": rng}
    pairing = CutAndSplicePairing(SLAB, len(numbers), blmin, p1=1.0, p2=0.0, minfrac=0.15, **variable_cell)
    mutations = [
        StrainMutation(blmin, **variable_cell),
        RattleMutation(blmin, len(numbers), test_dist_to_slab=False, rng=rng),
    ]
    operators = OperationSelector([4, 3, 3], [pairing, *mutations], rng=rng)
    population = Population(connection, POPULATION_SIZE, EnergyComparator(dE=0.01), rng=rng)
    for attempt in count():
        parents = population.get_two_candidates() if attempt >= POPULATION_SIZE else None
        candidate, origin = (
            operators.get_new_individual(parents) if parents else (start_generator.get_new_candidate(), "Start: new")
        )
        if candidate is None:
            continue
        candidate.info = {"key_value_pairs": {}, "data": candidate.info.get("data", {})}  # "data" has the parent ids
        connection.add_unrelaxed_candidate(candidate, description=origin)
        niggli_reduce(candidate)
        candidate.set_tags(0)  # tags would make every atom distinct
        (relaxed,) = relax([candidate], calculator=potential, fmax=0.05, max_steps=100, workers=1)
        if "failure" not in relaxed.info:
            set_raw_score(relaxed, -relaxed.get_potential_energy())
            connection.add_relaxed_step(relaxed)
            population.update()
        yield relaxed


if __name__ == "__main__":
    numbers = Atoms(sys.argv[1]).numbers.tolist()
    # Only this line differs from a random search, which uses ase_ga's StartGenerator.
    start_generator = UFlowStartGenerator(SLAB, numbers, get_minimum_distances(numbers), cellbounds=CELL_BOUNDS)
    search = run_genetic_search(start_generator, numbers, Path("gadb.db"), np.random.RandomState(0))
    print(rank(islice(search, int(sys.argv[2]) if len(sys.argv) > 2 else DEFAULT_CANDIDATE_COUNT), top=5))
