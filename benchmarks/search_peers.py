"""The searches that `benchmarks.search` compares with. Both relax with `relax`, so they differ only in their proposals.

Each is given the true volume and every cell size up to the targets' limit, and divides its time equally among those.
"""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ase.atoms import Atoms
from ase_ga.startgenerator import StartGenerator

from ase_uflow import info_keys, relax
from ase_uflow.crystal.composition import parse_formula
from ase_uflow.crystal.constants import GROUP_COUNT
from ase_uflow.crystal.symmetry.detection import find_primitive_cell, to_spglib_cell
from ase_uflow.crystal.symmetry.tolerances import EXACT_SYMPREC
from examples.ga_search import CELL_BOUNDS, SLAB, get_minimum_distances, run_genetic_search

# A relaxation is first loose, and is converged like ours only if it ends this close to the lowest so far.
CONVERGENCE_WINDOW_EV_PER_ATOM = 0.03
LOOSE_FMAX = 0.05
LOOSE_MAX_STEPS = 100
VOLUME_FACTOR = 1.1  # random structures need more room than the crystal
PYXTAL_ATTEMPTS = 2

# Takes the atomic numbers of a cell, its volume, the potential's name and a seed. Yields relaxed structures forever.
type Peer = Callable[[list[int], float, str, int], Iterator[Atoms]]


def run_ase_ga(numbers: list[int], volume: float, potential: str, seed: int) -> Iterator[Atoms]:
    """The genetic search of `examples/ga_search.py`, from ASE-GA's own random starts."""
    rng = np.random.RandomState(seed)
    start_generator = StartGenerator(
        SLAB,
        numbers,
        get_minimum_distances(numbers),
        number_of_variable_cell_vectors=3,
        box_volume=volume,
        cellbounds=CELL_BOUNDS,
        rng=rng,
    )
    with TemporaryDirectory() as directory:
        yield from run_genetic_search(start_generator, numbers, Path(directory, "gadb.db"), rng, potential)


def run_pyxtal(numbers: list[int], volume: float, potential: str, seed: int) -> Iterator[Atoms]:
    """Random structures in a uniformly random space group, except P1, each relaxed under its symmetry."""
    from pyxtal import pyxtal
    from pyxtal.msg import Comp_CompatibilityError

    rng, (species, counts) = np.random.default_rng(seed), np.unique(Atoms(numbers).symbols, return_counts=True)
    groups = list(range(2, GROUP_COUNT))
    for _ in count():
        crystal, group = pyxtal(), int(rng.choice(groups))
        try:
            with warnings.catch_warnings(action="ignore"):
                arguments = {"conventional": False, "max_count": PYXTAL_ATTEMPTS, "random_state": rng}
                crystal.from_random(3, group, species.tolist(), counts.tolist(), **arguments)
        except Comp_CompatibilityError:
            groups.remove(group)
            continue
        except RuntimeError:  # no attempt satisfied its minimum distances
            yield Atoms()  # lets the caller check its clock
            continue
        cell, fractional, cell_numbers = find_primitive_cell(to_spglib_cell(crystal.to_ase()), EXACT_SYMPREC)
        cell *= np.cbrt(volume * len(cell_numbers) / len(numbers) / abs(np.linalg.det(cell)))
        atoms = Atoms(cell_numbers, cell=cell, scaled_positions=fractional, pbc=True)
        yield from relax(atoms, calculator=potential, fmax=LOOSE_FMAX, max_steps=LOOSE_MAX_STEPS, workers=1)


PEERS: dict[str, Peer] = {"ase-ga": run_ase_ga, "pyxtal": run_pyxtal}


def run_peer(
    peer: Peer, target: Atoms, z_values: Sequence[int], potential: str, cpu_seconds: float, seed: int
) -> list[tuple[float, float]]:
    """Return the CPU seconds and the enthalpy (eV/atom) of each new lowest structure that `peer` finds in time."""
    counts, volume_per_atom = parse_formula(target).reduced.counts, VOLUME_FACTOR * target.cell.volume / len(target)
    cells = [np.repeat(list(counts), [z * count for count in counts.values()]).tolist() for z in z_values]
    searches = [peer(sorted(numbers), volume_per_atom * len(numbers), potential, seed) for numbers in cells]
    seconds, history, lowest_enthalpy = np.zeros(len(searches)), [], np.inf
    while seconds.sum() < cpu_seconds:
        index, start_time = seconds.argmin(), time.process_time()
        atoms = next(searches[index])
        if atoms.info.get(info_keys.ENTHALPY_PER_ATOM, np.inf) < lowest_enthalpy + CONVERGENCE_WINDOW_EV_PER_ATOM:
            (atoms,) = relax(atoms, calculator=potential, workers=1)
        seconds[index] += time.process_time() - start_time
        if (enthalpy := atoms.info.get(info_keys.ENTHALPY_PER_ATOM, np.inf)) < lowest_enthalpy:
            lowest_enthalpy = enthalpy
            history.append((float(seconds.sum()), enthalpy))
    return history
