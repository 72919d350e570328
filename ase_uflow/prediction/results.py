"""Converts relaxed candidates into annotated `Atoms`, for every task that returns structures."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ase.atoms import Atoms

from .. import info_keys
from ..crystal.classification import classify_structure
from ..crystal.supercell import SupercellMap
from ..errors import Failure, FailureKind, PredictionError
from ..potentials.base import Potential
from ..potentials.registry import get_max_bond_compression
from ..relaxation import results as relaxation_results
from ..relaxation.state import RelaxationState
from ..search.candidate import Candidate
from ..search.context import RelaxationContext

# Below this pressure no solid is compressed enough to need the extrapolation check.
MIN_EXTRAPOLATION_PRESSURE_GPA = 5.0
# Warnings are attributed to the first caller outside this directory.
_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


def validate_survivors(candidates: Sequence[Candidate]) -> None:
    """Raise `PredictionError` if none of `candidates` is evaluated, and warn if the calculator raised for any."""
    failures = [candidate.failure for candidate in candidates if candidate.failure is not None]
    if not any(candidate.is_evaluated for candidate in candidates):
        counts = Counter(failure.kind.prefix for failure in failures)
        summary = ", ".join(f"{count} {prefix}" for prefix, count in counts.items())
        details = f" ({summary}); the first {failures[0]}" if failures else ""
        if any(failure.kind is FailureKind.COLLAPSED for failure in failures):
            details += ". Use another relaxer, or a lower pressure"
        raise PredictionError(f"no candidate survived relaxation{details}", failures)
    if errors := [failure for failure in failures if failure.kind is FailureKind.CALCULATOR_ERROR]:
        warnings.warn(
            f"the calculator raised for {len(errors)} candidates; the first {errors[0]}",
            stacklevel=2,
            skip_file_prefixes=(_PACKAGE_PREFIX,),
        )


def build_atoms(state: RelaxationState, context: RelaxationContext, formula_atom_count: int) -> Atoms:
    """Return the structure of `state` with its energy.

    The cell is the requested one if `context.keep_cell` is set, and otherwise the smallest whose atom count is a
    multiple of `formula_atom_count`.
    """
    if not context.keep_cell:
        copy_count = math.lcm(len(state.atoms), formula_atom_count) // len(state.atoms)
        supercell_map = SupercellMap.from_primitive(state.atoms, copy_count) if copy_count > 1 else None
        state = replace(state, supercell_map=supercell_map)
    return relaxation_results.build_result(state, context.potential.name)


def build_result(candidate: Candidate, context: RelaxationContext, formula_atom_count: int) -> Atoms:
    """Return `candidate` as in `build_atoms`, or its initial structure if not started, with its `info` keys."""
    if candidate.is_started:
        atoms = build_atoms(candidate.relaxation, context, formula_atom_count)
    else:
        atoms = candidate.initial_atoms.copy()
    info = {
        info_keys.CANDIDATES: candidate.count,
        info_keys.RELAXER: None if context.ranker is None else context.relaxer.name,
        info_keys.UNSTABLE: candidate.unstable,
        info_keys.DISTORTION_OF: candidate.distortion_of,
        info_keys.PROBABILITY: candidate.probability,
    }
    atoms.info |= {key: value for key, value in info.items() if value is not None}
    return atoms


def write_rank_info(
    atoms: Atoms, rank: int, order: str, extra_info: Mapping[str, Any] | None = None, *, exact_symmetry: bool = True
) -> None:
    """Write the 1-based `rank`, the `order`, `extra_info` and the structure's classification into `atoms.info`.

    `exact_symmetry` states that `atoms` was relaxed under its symmetry, and is passed to `classify_structure`.
    """
    atoms.info |= {info_keys.RANK: rank, info_keys.ORDER: order, **(extra_info or {})}
    atoms.info |= classify_structure(atoms, exact=exact_symmetry)


def mark_extrapolation(structures: Iterable[Atoms], potential: Potential) -> None:
    """Set `info["extrapolated"]` on each of `structures` from `MIN_EXTRAPOLATION_PRESSURE_GPA` upwards.

    It is true if the cell is still under compression after undoing the `max_bond_compression` of `potential`.
    """
    compressed = [atoms for atoms in structures if atoms.info[info_keys.PRESSURE_GPA] >= MIN_EXTRAPOLATION_PRESSURE_GPA]
    expanded = [atoms.copy() for atoms in compressed]
    for atoms in expanded:
        atoms.set_cell(atoms.cell / (1 - get_max_bond_compression(potential)), scale_atoms=True)
    for atoms, evaluation in zip(compressed, potential.evaluate_structures(expanded), strict=True):
        atoms.info[info_keys.EXTRAPOLATED] = isinstance(evaluation, Failure) or bool(evaluation.stress.trace() < 0)
