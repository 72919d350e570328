"""The selection of the parents for which structures are generated, and the priors of those structures."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms

from ..crystal.composition import Composition
from ..errors import ConstraintError, GenerationError
from .parent_scoring import ScoredParent
from .parents import PARENTS, Parent

# Takes a parent's formula, the number of structures and the parent's `z`. Raises `ValueError` if there are none.
type GenerateFunction = Callable[[Composition, int, list[int] | None], Iterable[Atoms]]


@dataclass(frozen=True)
class SamplingConfig:
    """The limits of `sample_parents`.

    Attributes:
        structures_per_formula: The mean number of structures for a parent formula is at least this.
        min_structure_count: The fewest structures for one formula, unless fewer are requested in total.
        min_relative_probability: Of a parent that is used, to the most probable one with its formula.
        min_expected_count: A formula is used if its relative probability times the total count reaches this.
        allocation_exponent: A formula's number of structures is proportional to this power of its probability.
        max_attempts: The number of formulas that are tried if the constraints exclude the first ones.
    """

    structures_per_formula: int = 6
    min_structure_count: int = 3
    min_relative_probability: float = 0.05
    min_expected_count: float = 0.4
    allocation_exponent: float = 0.4
    max_attempts: int = 32


SAMPLING = SamplingConfig()


class ParentSamples(NamedTuple):
    """The `structures` of one parent formula, and the `parents` with that formula, most probable first."""

    parents: list[ScoredParent]
    structures: list[Atoms]


def convert_z(parent: Parent, z_values: Sequence[int] | None) -> list[int] | None:
    """Return the whole numbers of parent formulas that equal one of `z_values` written formulas."""
    if z_values is None:
        return None
    values = [z / parent.formula_count for z in z_values]
    return [round(value) for value in values if abs(round(value) / value - 1) < PARENTS.shared_tolerance]


def _allocate_counts(probabilities: Sequence[float], total_count: int) -> list[int]:
    """Divide `total_count` among the first of the descending `probabilities`."""
    config = SAMPLING
    used_count = max(total_count // config.structures_per_formula, 1)
    weights = np.array(probabilities[:used_count]) / probabilities[0]
    weights = weights[weights * total_count >= config.min_expected_count] ** config.allocation_exponent
    spare_count = total_count - config.min_structure_count * len(weights)
    counts = config.min_structure_count + np.floor(spare_count * weights / weights.sum()).astype(int)
    counts[0] += total_count - counts.sum()
    return counts.tolist()


def sample_parents(
    parents: Sequence[ScoredParent], generate: GenerateFunction, total_count: int, z_values: Sequence[int] | None = None
) -> list[ParentSamples]:
    """Return `total_count` structures of the most probable formulas among `parents`.

    A formula for which `generate` raises is replaced by the next. If all raise, the first error is raised again.
    """
    by_formula: dict[Composition, list[ScoredParent]] = defaultdict(list)
    for scored in parents:
        if convert_z(scored.parent, z_values) != []:
            by_formula[scored.parent.composition].append(scored)
    if not by_formula:
        raise ConstraintError(f"z must give a whole number of sites for a parent of the formula; got {z_values}")

    def get_probability(members: list[ScoredParent]) -> float:
        return sum(math.exp(member.log_probability) for member in members)

    pending = sorted(by_formula.values(), key=get_probability, reverse=True)[: SAMPLING.max_attempts]
    samples, errors, counts = [], [], []
    while total_count and pending:
        counts = counts or _allocate_counts(list(map(get_probability, pending)), total_count)
        members, count = pending.pop(0), counts.pop(0)
        try:
            structures = list(generate(members[0].parent.composition, count, convert_z(members[0].parent, z_values)))
        except (ValueError, GenerationError) as error:
            errors.append(error)
            counts = []
            continue
        min_log_probability = members[0].log_probability + math.log(SAMPLING.min_relative_probability)
        samples.append(
            ParentSamples([item for item in members if item.log_probability >= min_log_probability], structures)
        )
        total_count -= count
    if not samples:
        raise errors[0] if isinstance(errors[0], GenerationError) else ConstraintError(str(errors[0]))
    return samples
