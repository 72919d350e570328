"""Select among many starting structures by fitting their atomic positions to the pattern."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from ..crystal.symmetry.detection import to_spglib_cell
from ..crystal.symmetry.operations import SymmetryOperations
from ..crystal.symmetry.tolerances import EXACT_SYMPREC
from ..search.probability import compute_log_prior
from .direct_space import AtomSearch
from .scoring import PATTERN_SCORE, PatternScorer, compute_log_likelihood


@dataclass(frozen=True)
class PositionFittingConfig:
    """Thresholds of the two passes of the direct-space search."""

    screening_generations: int = 3
    shortlist_size: int = 24
    final_generations: int = 12
    coordinate_cost: float = 0.5  # log posterior per fitted coordinate
    residual_floor: float = 0.01


POSITION_FITTING = PositionFittingConfig()


class StartingModel(NamedTuple):
    """A structure with `info["uflow_prior"]` in a cell that matches the pattern, and the zero shift in degrees."""

    atoms: Atoms
    symmetry: SymmetryOperations
    zero_shift: float

    @classmethod
    def from_atoms(cls, atoms: Atoms, zero_shift: float) -> Self:
        """Use the exact symmetry of `atoms`."""
        return cls(atoms, SymmetryOperations.from_cell(to_spglib_cell(atoms), EXACT_SYMPREC), zero_shift)


def fit_positions(models: Iterable[StartingModel], scorer: PatternScorer, rng: np.random.Generator) -> list[Atoms]:
    """Screen `models` with a short search, and return the valid results of a longer one on the best, best first."""
    config, pattern = POSITION_FITTING, scorer.pattern
    smoothed, peak_count = scorer.lattice_search.smoothed_patterns[-1], len(pattern.peaks.two_theta)

    def run_search(model: StartingModel, generation_count: int) -> tuple[float, Atoms | None]:
        search = AtomSearch(
            model.atoms, model.symmetry, smoothed, pattern.radiation, model.zero_shift, peak_count, scorer.occupancies
        )
        atoms, cosine = search.run_generations(generation_count, rng)
        prior_score = PATTERN_SCORE.log_prior_weight * compute_log_prior(model.atoms.info[info_keys.UFLOW_PRIOR])
        complexity = config.coordinate_cost * search.coordinate_count
        return prior_score - complexity + compute_log_likelihood(cosine, config.residual_floor), atoms

    screened = []
    for model in models:
        score, atoms = run_search(model, config.screening_generations)
        screened.append((score, model._replace(atoms=atoms or model.atoms)))
    screened.sort(key=lambda result: -result[0])
    results = [run_search(model, config.final_generations) for _, model in screened[: config.shortlist_size]]
    return [atoms for _, atoms in sorted(results, key=lambda result: -result[0]) if atoms is not None]
