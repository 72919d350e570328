"""The formulas and structures that the user adds to a hull with `include`."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ase.atoms import Atoms
from ase.formula import Formula

from .. import info_keys
from .._utils.parallel import map_unordered
from .._utils.validation import PathLike, make_value_error
from ..crystal.composition import Composition, FormulaLike, parse_formula
from ..crystal.validation import validate_crystals
from ..io.records import load_valid_structures
from ..prediction.options import Options
from .compositions import validate_system_elements
from .export import RowError
from .job import make_worker_loss_result, run_structure_job
from .resume import compute_weight_checksums
from .store import CampaignStore

type IncludedItem = FormulaLike | PathLike
type IncludeLike = IncludedItem | Iterable[IncludedItem] | None

DIGEST_DECIMALS = 5  # of the cell and the positions, in Å


class Included(NamedTuple):
    """The reduced formulas and the structures of `include`."""

    compositions: list[Composition]
    structures: list[Atoms]


def _load_item(item: IncludedItem) -> Sequence[Atoms | Composition]:
    """Return the structures or the formula of `item`. A string is a path only if it is not a valid formula."""
    if isinstance(item, Atoms):
        return validate_crystals(item)
    if not isinstance(item, os.PathLike):
        try:
            return [parse_formula(item).reduced]
        except ValueError as error:
            if not (isinstance(item, str) and item and Path(item).exists()):
                constraint = "contain formulas, structures or existing paths"
                raise make_value_error("include", constraint, item, f"As a formula: {error}") from None
    from ..io.readers import read_records  # slow to import

    loaded = load_valid_structures(read_records([item], final_step_only=True))
    for record, atoms in loaded:
        atoms.info[info_keys.SOURCE] = record.name
    return [atoms for _, atoms in loaded]


def parse_included(include: IncludeLike, elements: Sequence[str]) -> Included:
    """Return the contents of `include`, or raise `ValueError` if one is invalid or has other than the `elements`."""
    if include is None:
        return Included([], [])
    is_single = isinstance(include, str | Atoms | Formula | Mapping) or not isinstance(include, Iterable)
    items = [loaded for item in ([include] if is_single else include) for loaded in _load_item(item)]
    for item in items:
        validate_system_elements("include", parse_formula(item), elements)
    compositions = [item for item in items if isinstance(item, Composition)]
    return Included(compositions, [item for item in items if isinstance(item, Atoms)])


def compute_structure_digest(atoms: Atoms) -> str:
    """Return the SHA-256 of the elements, the cell and the positions of `atoms`."""
    arrays = atoms.numbers, atoms.cell.array, atoms.positions
    values = [(array.round(DIGEST_DECIMALS) + 0).tolist() for array in arrays]  # adding 0 converts -0.0
    return hashlib.sha256(repr(values).encode()).hexdigest()


def add_structures(
    store: CampaignStore, structures: Sequence[Atoms], options: Options, executor: Executor | int, device: str | None
) -> tuple[list[RowError], list[RowError]]:
    """Relax those of `structures` that the locked `store` lacks, and store them with their digest as `included`.

    Return an error for each structure that failed, with its 1-based index as `line`, and the retryable ones of those.
    """
    index_by_digest = {compute_structure_digest(atoms): index for index, atoms in enumerate(structures)}
    stored_digests = store.read_included_digests()
    pending = [(digest, structures[index]) for digest, index in index_by_digest.items() if digest not in stored_digests]
    checksums = compute_weight_checksums(options, "cpu")
    results = map_unordered(
        partial(run_structure_job, options=options, device=device, weight_checksums=checksums),
        pending,
        executor,
        on_worker_loss=lambda item, error: make_worker_loss_result(item[0], error),
    )
    errors, retryable_errors = [], []
    for digest, relaxed_structures, failure, is_retryable in results:
        index = index_by_digest[digest]
        compound = parse_formula(structures[index]).reduced.name
        if failure is None:
            store.add_included(compound, relaxed_structures, digest)
            continue
        errors.append(
            RowError(index + 1, structures[index].info.get(info_keys.SOURCE, f"included {compound}"), failure)
        )
        if is_retryable:
            retryable_errors.append(errors[-1])
    return sorted(errors), sorted(retryable_errors)
