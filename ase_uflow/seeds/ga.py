"""A start generator for ASE-GA."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from ase.atoms import Atoms
from ase.build import niggli_reduce
from ase.data import covalent_radii
from ase.symbols import symbols2numbers

from .. import info_keys
from .._utils.validation import make_value_error
from ..crystal.neighbours import compute_pair_distances
from ..errors import GenerationError
from ..generation.generator import UFlowGenerator
from ..generation.request import RandomLike, resolve_seed

UNBOUNDED_COUNT = 10**9  # generation is lazy, so only the consumed structures are sampled


@dataclass(frozen=True)
class StartSamplingConfig:
    """Parameters of the order in which candidates are returned."""

    shuffle_size: int = 128  # structures that are shuffled together
    gumbel_scale: float = 1.5  # of the noise added to each log prior
    prior_offset: float = 1e-12  # keeps the logarithm of a zero prior finite
    max_attempts: int = 1000  # if `maxiter` is None; ASE-GA's generator would loop forever


START_SAMPLING_CONFIG = StartSamplingConfig()


def _parse_blocks(blocks: Iterable[Any]) -> list[int]:
    """Return the atomic numbers of `blocks`, with equal ones grouped at their first occurrence, as ASE-GA does."""
    counts: Counter[int] = Counter()
    for block in blocks:
        species, count = block if isinstance(block, tuple | list) else (block, 1)
        try:
            (number,) = species.numbers if isinstance(species, Atoms) else symbols2numbers([species])
        except KeyError, ValueError:
            raise make_value_error("blocks", "be single atoms", species) from None
        counts[int(number)] += count
    return list(counts.elements())


def _build_min_distances(blmin: Mapping[tuple[int, int], float] | float, numbers: Sequence[int]) -> np.ndarray:
    """Return the minimum distance in Å for each pair of atoms, with shape (len(numbers), len(numbers))."""
    if not isinstance(blmin, Mapping):
        radii = covalent_radii[list(numbers)]
        return blmin * np.add.outer(radii, radii)
    try:
        return np.array([[blmin[first, second] for second in numbers] for first in numbers])
    except KeyError as error:
        raise ValueError(f"blmin must contain every pair of atomic numbers; got no entry for {error}") from None


def _shuffle_by_prior(structures: Iterator[Atoms], rng: np.random.Generator) -> Iterator[Atoms]:
    """Yield `structures` in a random order weighted by prior: Gumbel top-k sampling, which is without replacement."""
    while batch := list(islice(structures, START_SAMPLING_CONFIG.shuffle_size)):
        log_priors = np.log([atoms.info[info_keys.UFLOW_PRIOR] + START_SAMPLING_CONFIG.prior_offset for atoms in batch])
        sort_keys = log_priors + rng.gumbel(0, START_SAMPLING_CONFIG.gumbel_scale, len(batch))
        yield from (batch[index] for index in np.argsort(-sort_keys))


class UFlowStartGenerator:
    """A replacement for `ase_ga.startgenerator.StartGenerator` for bulk crystals, with the same arguments.

    Candidates come in a random order weighted by their prior probability, with the atoms in ASE-GA's order.

    Args:
        slab: An empty, periodic `Atoms`.
        blocks: Single atoms, as symbols, atomic numbers or `(atom, count)` pairs.
        blmin: The minimum distance in Å for each pair of atomic numbers, or a fraction of the sum of covalent radii.
        number_of_variable_cell_vectors: Must be 3.
        box_to_place_in, box_volume, splits, test_dist_to_slab, test_too_far: Ignored: the model generates the cell.
        cellbounds: An `ase_ga.utilities.CellBounds` that every candidate satisfies.
        rng: A seed, a numpy `Generator` or `RandomState`, or `numpy.random`. With the default, runs differ.
        generator: A `UFlowGenerator`. Default: one with the shipped checkpoint.

    Example:
        >>> UFlowStartGenerator(Atoms(pbc=True), [("Ti", 2), ("O", 4)], 0.6).get_new_candidate()
    """

    def __init__(
        self,
        slab: Atoms,
        blocks: Iterable[Any],
        blmin: Mapping[tuple[int, int], float] | float,
        number_of_variable_cell_vectors: int = 3,
        box_to_place_in: Any = None,
        box_volume: float | None = None,
        splits: Any = None,
        cellbounds: Any = None,
        test_dist_to_slab: bool = True,
        test_too_far: bool = True,
        rng: RandomLike | Any = np.random,
        *,
        generator: UFlowGenerator | None = None,
    ) -> None:
        advice = "Only bulk crystals can be seeded"
        if len(slab):
            raise make_value_error("slab", "be empty", slab.get_chemical_formula(), advice)
        if number_of_variable_cell_vectors != 3:
            raise make_value_error("number_of_variable_cell_vectors", "be 3", number_of_variable_cell_vectors, advice)
        self.numbers = _parse_blocks(blocks)
        self.cellbounds = cellbounds
        self.min_distances = _build_min_distances(blmin, self.numbers)
        seed = resolve_seed(rng)
        structures = (generator or UFlowGenerator()).generate(Counter(self.numbers), n=UNBOUNDED_COUNT, z=1, rng=seed)
        self._structures = _shuffle_by_prior(structures, np.random.default_rng(seed))

    def _build_candidate(self, structure: Atoms) -> Atoms:
        """Return a Niggli-reduced copy of `structure` with its atoms in the order of `self.numbers`, each tagged."""
        sorted_to_expected_order = np.argsort(np.argsort(self.numbers, kind="stable"))
        atoms = structure[np.argsort(structure.numbers, kind="stable")[sorted_to_expected_order]]
        niggli_reduce(atoms)
        atoms.set_tags(range(len(atoms)))
        return atoms

    def _is_within_bounds(self, atoms: Atoms) -> bool:
        distances = compute_pair_distances(atoms.cell.array, atoms.get_scaled_positions(), self.min_distances.max())
        if not (distances >= self.min_distances).all():
            return False
        return not self.cellbounds or self.cellbounds.is_within_bounds(atoms.cell)

    def get_new_candidate(self, maxiter: int | None = None) -> Atoms | None:
        """Return the next candidate that satisfies `blmin` and `cellbounds`; None if `maxiter` samples all fail.

        Raises:
            GenerationError: If `maxiter` is None and `START_SAMPLING_CONFIG.max_attempts` samples all fail.
        """
        attempt_count = START_SAMPLING_CONFIG.max_attempts if maxiter is None else maxiter
        for _ in range(attempt_count):
            atoms = self._build_candidate(next(self._structures))
            if self._is_within_bounds(atoms):
                return atoms
        if maxiter is None:
            raise GenerationError(f"none of {attempt_count} candidates satisfied blmin and cellbounds")
        return None
