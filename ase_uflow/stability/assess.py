"""`assess_stability`: the phonons, the energy above the hull and the novelty of one crystal."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

import numpy as np
from ase.atoms import Atoms
from ase.data import chemical_symbols

from .. import info_keys
from .._utils.parallel import resolve_worker_count
from .._utils.validation import PathLike, make_value_error, validate_boolean
from ..crystal.classification import classify_structure
from ..crystal.composition import parse_formula
from ..crystal.symmetry.tolerances import EXACT_SYMPREC
from ..crystal.validation import validate_crystals
from ..errors import PredictionError
from ..generation.known_types import detect_known_types
from ..model.checkpoint.metadata import read_metadata
from ..potentials.fingerprint import compute_fingerprint_info
from ..potentials.registry import Job, has_fixed_weights, infer_job, select_default_potential
from ..prediction.arguments import get_shared_generator
from ..prediction.options import Options, create_options, validate_option_names
from ..prediction.pipeline import create_context
from ..prediction.results import build_atoms, mark_extrapolation
from ..relaxation.collapse import evaluate_unless_collapsed
from ..relaxation.state import RelaxationState
from ..screening.hull import Hull
from ..screening.options import HullOptions
from ..screening.resume import read_stored_search_options
from ..screening.system import HullPlan, create_plan, resolve_hull_options, run_plan
from ..search.context import RelaxationContext
from .distortions import assess_state, find_lower_structure, raise_symmetry
from .report import StabilityReport
from .supercells import SupercellLike, parse_supercell


@dataclass(frozen=True)
class AssessmentConfig:
    """The settings of `assess_stability`.

    Attributes:
        fmax_ev_per_angstrom: The convergence threshold of the crystal. A residual force shifts the lowest frequencies.
        max_steps: The step limit of its relaxation.
        max_screened_formula_atoms: The hull includes a search for the crystal's own formula up to this size.
        duplicate_ev_per_atom: A screened polymorph with an enthalpy this close is taken to be the crystal itself.
    """

    fmax_ev_per_angstrom: float = 1e-3
    max_steps: int = 1000
    max_screened_formula_atoms: int = 40
    duplicate_ev_per_atom: float = 1e-4


ASSESSMENT = AssessmentConfig()


def _copy_unconstrained(structure: Any) -> Atoms:
    """Return a copy of the crystal `structure` without the constraints and tags that would restrict its relaxation."""
    if not isinstance(structure, Atoms):
        advice = "Pass one structure, such as best[0] or read_structures(path)[0]"
        raise make_value_error("structure", "be an ase.Atoms", type(structure).__name__, advice)
    atoms = validate_crystals(structure)[0].copy()
    atoms.constraints = []
    atoms.set_tags(None)
    return atoms


def _complete_options(options: Mapping[str, Any], atoms: Atoms, database: Path) -> dict[str, Any]:
    """Return `options`, with the pressure of `atoms` and then the stored options of `database` as defaults."""
    validate_option_names(options, HullOptions)
    values = read_stored_search_options(database)
    if info_keys.PRESSURE_GPA in atoms.info:
        values["pressure_gpa"] = atoms.info[info_keys.PRESSURE_GPA]
    return values | {name: value for name, value in options.items() if value is not None}


def _create_hull_plan(atoms: Atoms, database: Path, options: Mapping[str, Any], limit: int | None) -> HullPlan:
    """Return the plan for the chemical system of `atoms`, with its own formula unless that is too large to screen."""
    composition = parse_formula(parse_formula(atoms).reduced.name)
    checkpoint = resolve_hull_options(options, composition.counts, database, fetch=False).get("checkpoint")
    max_atoms = min(ASSESSMENT.max_screened_formula_atoms, read_metadata(checkpoint).max_atoms)
    include = [composition.counts] if composition.atom_count <= max_atoms else []
    elements = [chemical_symbols[number] for number in composition.counts]
    return create_plan(elements, database, options, limit=limit, include=include)


def _resolve_phonon_options(options: Mapping[str, Any], numbers: Collection[int]) -> Options:
    """Return `options` without a ranker, and with the default potential for phonons if they name no relaxer."""
    is_compressed = infer_job(create_options(options, fetch=False).pressure_gpa) is Job.PRESSURE
    job = Job.PRESSURE if is_compressed else Job.PHONONS
    settings = create_options({**options, "ranker": None}, atomic_numbers=numbers, job=job)
    settings.validate_elements(numbers)
    return settings


def _create_strict_context(options: Options, **arguments: Any) -> RelaxationContext:
    """Return `create_context(options, **arguments)`, with the convergence criteria of `ASSESSMENT`."""
    context = create_context(options, **arguments)
    fmax = min(options.fmax, ASSESSMENT.fmax_ev_per_angstrom)
    return replace(context, settings=replace(context.settings, fmax=fmax, max_steps=ASSESSMENT.max_steps))


def relax_crystal(atoms: Atoms, context: RelaxationContext) -> RelaxationState:
    """Return the relaxed primitive cell of `atoms`, or raise `PredictionError` if the relaxation fails."""
    (state,) = context.run_steps([RelaxationState.from_atoms(atoms, context.settings, EXACT_SYMPREC)])
    if state.failure is not None:
        raise PredictionError(f"{context.relaxer.name} cannot relax the structure ({state.failure})", [state.failure])
    return raise_symmetry(state, context)


def _build_result(state: RelaxationState, context: RelaxationContext) -> Atoms:
    """Return the primitive cell of `state` with its final energy and its classification."""
    if context.ranker is not None:
        evaluation = evaluate_unless_collapsed(context.ranker, state.configuration, state.settings.pressure_gpa)
        if failure := (state := state.copy_with_evaluation(evaluation)).failure:
            raise PredictionError(f"{context.ranker.name} cannot evaluate the structure ({failure})", [failure])
    atoms = build_atoms(state, context, formula_atom_count=1)
    atoms.info |= classify_structure(atoms, exact=True) | compute_fingerprint_info(context.potential, [atoms])[0]
    atoms.info[info_keys.COMPOUND] = parse_formula(atoms).reduced.name
    if context.ranker is not None:
        atoms.info[info_keys.RELAXER] = context.relaxer.name
    mark_extrapolation([atoms], context.potential)
    return atoms


def _extend_hull(hull: Hull, structure: Atoms, distortions: Sequence[Atoms]) -> Hull:
    """Return `hull` with `structure` and its `distortions`. `structure` replaces any structure that equals it."""
    compound, enthalpy = structure.info[info_keys.COMPOUND], structure.info[info_keys.ENTHALPY_PER_ATOM]
    others = [
        atoms
        for atoms in [*distortions, *hull.structures]
        if atoms.info[info_keys.COMPOUND] != compound
        or abs(atoms.info[info_keys.ENTHALPY_PER_ATOM] - enthalpy) > ASSESSMENT.duplicate_ev_per_atom
    ]
    return Hull(hull.elements, [structure, *others], hull.problems, hull.interrupted, hull.coefficients)


def _assess_phonons(state: RelaxationState, matrix: np.ndarray | None, context: RelaxationContext) -> StabilityReport:
    """Return a report without a hull for the relaxed `state`. `matrix` is in the basis of the user's cell."""
    if matrix is not None and state.supercell_map is not None:
        matrix = np.rint(matrix @ state.supercell_map.matrix).astype(int)
        matrix *= round(np.sign(np.linalg.det(matrix)))
    state = replace(state, supercell_map=None)
    phonons, soft_modes, min_frequency, min_stiffness = assess_state(state, context, matrix)
    structure, lower_structure = _build_result(state, context), None
    structure.info[info_keys.UNSTABLE] = bool(soft_modes)
    if lower := find_lower_structure(state, soft_modes, context):
        lower_structure = _build_result(lower[0], context)
        lower_structure.info[info_keys.UNSTABLE] = lower[1]
        lower_structure.info[info_keys.DISTORTION_OF] = structure.info[info_keys.SPACEGROUP_SYMBOL]
    soft_qpoint = soft_modes[0].qpoint if soft_modes else None
    return StabilityReport(structure, min_frequency, soft_qpoint, min_stiffness, lower_structure, phonons)


def assess_stability(
    structure: Atoms,
    *,
    database: PathLike | None = None,
    hull: bool = True,
    limit: int | None = None,
    supercell: SupercellLike = None,
    executor: Executor | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = False,
    **options: Unpack[HullOptions],
) -> StabilityReport:
    """Relax a crystal, and test its dynamic stability, its energy above the convex hull and whether its type is known.

    Args:
        structure: An ordered crystal, in any cell. It keeps its symmetry in the relaxation.
        database: A database of `screen_system` to reuse for the hull, with its potential and options. The compositions
            that it lacks are added, and a new path is created. By default, the hull is computed in a temporary file.
        hull: Whether to compute the hull, which takes far longer than the phonons unless `database` holds it.
        limit: The number of compounds to screen for the hull. By default as for `screen_system`.
        supercell: The repetitions of `structure` for the phonons: one integer, three, or a matrix with the lattice
            vectors as rows. By default, a symmetric supercell in which an atom is at least 10 Å from its images.
        executor: Any `concurrent.futures.Executor` for the hull. By default, local processes.
        workers: The number of local processes. By default one per core, or 1 with a custom calculator.
        device: The torch device for the networks. By default CUDA, if it is available.
        progress: Whether to show progress bars.
        **options: As for `screen_system`. `relaxer` gives both the phonons and the hull; by default the phonons are
            from nequix-oam-d3, or nequix-oam under pressure. `pressure_gpa` defaults to that in `structure.info`.

    Returns:
        A `StabilityReport`.

    Raises:
        PredictionError: If the structure collapses or explodes in the relaxation.

    Example:
        >>> assess_stability(bulk("MgO", "rocksalt", a=4.2), hull=False).dynamically_stable
        True
    """
    atoms = _copy_unconstrained(structure)
    matrix, numbers = parse_supercell(supercell, len(atoms)), set(atoms.numbers.tolist())
    resolve_worker_count(workers)
    if not validate_boolean("hull", hull) and (database is not None or limit is not None):
        raise make_value_error("hull", "be True if database or limit is given", hull)
    arguments: dict[str, Any] = {"workers": workers, "device": device, "progress": progress}
    with TemporaryDirectory() as directory:
        path = Path(directory, "hull.db") if database is None else Path(database)
        values = _complete_options(options, atoms, path)
        settings = _resolve_phonon_options(values, numbers)
        if "relaxer" not in values and not path.is_file() and has_fixed_weights(settings.relaxer):
            # The download has failed and was reported, so the hull must not attempt it again.
            values["relaxer"] = settings.relaxer if settings.pressure_gpa else select_default_potential(numbers)
        plan = _create_hull_plan(atoms, path, values, limit) if hull else None
        context = _create_strict_context(settings, **arguments)
        state = relax_crystal(atoms, context)
        screened_hull = run_plan(plan, executor=executor, **arguments) if plan else None

    report = _assess_phonons(state, matrix, context)
    known_types = detect_known_types(report.structures, get_shared_generator(settings, device))
    for result, is_known in zip(report.structures, known_types or [], strict=False):
        result.info[info_keys.KNOWN_TYPE] = is_known
    if plan is None or screened_hull is None:
        return report
    context = _create_strict_context(create_options(plan.options), **arguments)
    entry, *distortions = (_build_result(relax_crystal(result, context), context) for result in report.structures)
    return replace(report, hull=_extend_hull(screened_hull, entry, distortions), hull_structure=entry)
