"""`screen_system`: screen the compositions of a chemical system and build their convex hull."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from ase.atoms import Atoms
from ase.data import atomic_numbers

from .._utils.validation import PathLike, make_value_error, validate_positive_integer
from ..crystal.chemical_system import parse_system
from ..crystal.composition import Composition
from ..model.checkpoint.metadata import read_metadata
from ..potentials.registry import Job, get_potential_name, get_registry_entry, infer_job, select_default_potential
from ..prediction.option_types import PredictOptions
from ..prediction.options import create_options
from .campaign import count_local_workers, screen
from .compositions import select_compounds
from .included import IncludeLike, add_structures, parse_included
from .options import HullOptions
from .resume import inherit_stored_options, read_finished_compounds, read_stored_ranker, read_stored_search_options
from .store import lock_campaign

if TYPE_CHECKING:
    from .hull import Hull

HULL_ORDER = "enthalpy"
AMBIENT_CANDIDATE_COUNT = 16  # the default `n` at zero pressure, where a stable structure is rarely a later candidate
FIXED_OPTION_NAMES = PredictOptions.__optional_keys__ - HullOptions.__optional_keys__


def _validate_fixed_options(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name in FIXED_OPTION_NAMES and value is not None and not (name == "order" and value == HULL_ORDER):
            raise make_value_error(name, "be omitted, as a hull needs each composition's lowest enthalpy", value)


def resolve_hull_options(
    options: Mapping[str, Any], numbers: Collection[int], database: Path, *, fetch: bool = True
) -> dict[str, Any]:
    """Return the validated `options` of `screen` for a hull of the atomic `numbers`, with the relaxer that it will use.

    A stored `database` keeps its potentials and its `n`. A relaxer whose energies cannot be corrected gets the default
    potential as a ranker. `fetch` is as for `select_default_potential`.
    """
    _validate_fixed_options(options)
    values = (
        {"ranker": read_stored_ranker(database)} | inherit_stored_options(database, options) | {"order": HULL_ORDER}
    )
    job = infer_job(create_options(values, fetch=False).pressure_gpa, "enthalpy")
    if database.is_file():
        values.setdefault("n", read_stored_search_options(database)["n"])
    elif job is Job.ENTHALPY:
        values.setdefault("n", AMBIENT_CANDIDATE_COUNT)
    entry = get_registry_entry(values["ranker"] or values.get("relaxer"))
    if entry and not entry.supports_hulls:
        if values["ranker"]:
            constraint = "give formation energies that are suitable for a hull"
            raise make_value_error("ranker", constraint, get_potential_name(values["ranker"]), "Omit it")
        values["ranker"] = select_default_potential(numbers, job, fetch=fetch)
    if values.get("relaxer") is None:
        values["relaxer"] = select_default_potential(numbers, job, fetch=fetch)
    return values


@dataclass(frozen=True)
class HullPlan:
    """The validated work for one hull.

    Attributes:
        elements: The element symbols.
        database: The path of the campaign database.
        options: The options of `screen`.
        compositions: The reduced formulas to screen, starting with the elements.
        structures: The user's structures to relax.
    """

    elements: list[str]
    database: Path
    options: dict[str, Any]
    compositions: list[Composition]
    structures: list[Atoms]


def create_plan(
    elements: Sequence[str],
    database: Path,
    options: Mapping[str, Any],
    *,
    max_atoms: int | None = None,
    limit: int | None = None,
    include: IncludeLike = None,
    fetch: bool = True,
) -> HullPlan:
    """Validate the arguments of `screen_system` and select the compositions. Nothing is written."""
    numbers, included = [atomic_numbers[element] for element in elements], parse_included(include, elements)
    settings = create_options(resolve_hull_options(options, numbers, database, fetch=False))
    metadata, finished_compounds = read_metadata(settings.checkpoint), read_finished_compounds(database)
    required = [*(Composition({number: 1}) for number in numbers), *included.compositions]
    for composition in required:  # an unsupported one is an error here; in `screen` it would only fail its row
        if composition.name not in finished_compounds:
            settings.create_request(composition, metadata)
    if max_atoms is not None:
        validate_positive_integer("max_atoms", max_atoms, maximum=metadata.max_atoms)
    compounds = select_compounds(numbers, settings, max_atoms=max_atoms, limit=limit)
    screen_options = resolve_hull_options(options, numbers, database, fetch=fetch)
    return HullPlan(
        list(elements), database, screen_options, list(dict.fromkeys(required + compounds)), included.structures
    )


def run_plan(
    plan: HullPlan, *, executor: Executor | None, workers: int | None, device: str | None, progress: bool
) -> "Hull":  # noqa: UP037  (Hull is imported lazily)
    """Run what the database lacks of `plan`, build the hull of its stored structures, and store their hull keys."""
    # Mappings bypass the capitalization check, which would reject a formula such as "CO".
    formulas = [composition.counts for composition in plan.compositions]
    campaign = screen(
        formulas, plan.database, executor=executor, workers=workers, device=device, progress=progress, **plan.options
    )
    from .hull import Hull  # pymatgen is slow to import

    settings = create_options(plan.options)
    with lock_campaign(plan.database) as store:
        executor_or_count = executor or count_local_workers(workers, settings, device, len(plan.structures))
        errors, retryable_errors = add_structures(store, plan.structures, settings, executor_or_count, device)
        structure_by_id = store.read_system([atomic_numbers[element] for element in plan.elements])
        problems, interrupted = campaign.problems + errors, campaign.interrupted + retryable_errors
        coefficients = read_metadata(settings.checkpoint).ranking
        hull = Hull(plan.elements, structure_by_id.values(), problems, interrupted, coefficients)
        store.write_hull_values(structure_by_id)
    if hull.interrupted:
        warnings.warn(hull.footnotes[0], stacklevel=3)
    return hull


def screen_system(
    system: str | Sequence[str],
    database: PathLike,
    *,
    max_atoms: int | None = None,
    limit: int | None = None,
    include: IncludeLike = None,
    executor: Executor | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = False,
    **options: Unpack[HullOptions],
) -> "Hull":  # noqa: UP037  (`inspect.signature` evaluates an unquoted annotation, and Hull is imported lazily)
    """Screen the plausible compositions of a chemical system and build their convex hull.

    Args:
        system: The elements, as "Li-Fe-O" or a list of symbols.
        database: The path of the campaign database, ending in .db. Repeating the call resumes it.
        max_atoms: Screen every reduced formula with at most this many atoms.
        limit: Screen only this many compounds, the most plausible. Without `max_atoms`, the default is 10 for each pair
            of elements, and 14 for a binary system.
        include: Further formulas to screen, and your own structures to relax, as `Atoms` or paths.
        executor: Any `concurrent.futures.Executor`, such as a cluster's. By default, local processes.
        workers: The number of local processes. By default one per core, or 1 with a custom calculator.
        device: The torch device for the networks. By default CUDA, if it is available.
        progress: Show a progress bar, and log a warning for each failed composition when it fails.
        **options: As for `predict`, except `generator`, `z`, `spacegroup`, `cell` and `order`. The default
            relaxer is nequix-oam-d3, or nequix-oam from 1 GPa. It also gives the final energies of
            `relaxer="orb-v3"`. The default `n` is 16, or 50 under pressure.

    Returns:
        The `Hull` of all structures of these elements in `database`.

    Example:
        >>> [atoms.info["compound"] for atoms in screen_system("Li-O", "Li-O.db", max_atoms=3).stable]
    """
    plan = create_plan(parse_system(system), Path(database), options, max_atoms=max_atoms, limit=limit, include=include)
    return run_plan(plan, executor=executor, workers=workers, device=device, progress=progress)
