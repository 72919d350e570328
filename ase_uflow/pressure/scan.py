"""`scan_pressure`: from a formula and a list of pressures to the stable phases and their transitions."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Unpack

from .._utils.validation import make_value_error
from ..crystal.composition import FormulaLike, parse_nominal_formula
from ..crystal.conditions import validate_pressure
from ..errors import PredictionError
from ..generation.generator import UFlowGenerator
from ..potentials.registry import infer_job
from ..prediction.arguments import resolve_arguments
from ..prediction.formulas import record_input_formula
from ..prediction.pipeline import create_context, create_search, create_sources, generate_structures
from ..prediction.results import mark_extrapolation
from ..search.candidate import Candidate
from ..search.sources import GeneratorSource
from .options import ScanOptions
from .phases import PressureScan
from .trajectories import SCAN, build_phases, find_collapse_pressure, trace_trajectories

MIN_PRESSURE_COUNT = 2
MAX_PRESSURE_COUNT = 201


def _validate_pressures(pressures_gpa: Iterable[float]) -> list[float]:
    """Return the distinct values of `pressures_gpa` in ascending order."""
    if not isinstance(pressures_gpa, Iterable):
        raise make_value_error("pressures_gpa", "be an iterable of pressures", pressures_gpa)
    pressures = sorted({validate_pressure(pressure, "pressures_gpa") for pressure in pressures_gpa})
    if not MIN_PRESSURE_COUNT <= len(pressures) <= MAX_PRESSURE_COUNT:
        constraint = f"hold from {MIN_PRESSURE_COUNT} to {MAX_PRESSURE_COUNT} distinct pressures"
        raise make_value_error("pressures_gpa", constraint, len(pressures))
    return pressures


def scan_pressure(
    formula: FormulaLike,
    pressures_gpa: Iterable[float],
    *,
    generator: UFlowGenerator | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = False,
    **options: Unpack[ScanOptions],
) -> PressureScan:
    """Find the stable phase of `formula` in each pressure range, and the transition pressures.

    Args:
        formula: As for `predict`.
        pressures_gpa: Two or more pressures, in GPa. The search runs at up to four of them.
        generator, workers, device, progress: As for `predict`.
        **options: As for `predict`, except `top`, `pressure_gpa`, `cell`, `order` and `ranker`.

    Returns:
        A `PressureScan`. If the stable phase collapses, the scan ends at the previous pressure, with a warning.

    Example:
        >>> (transition,) = scan_pressure("NaCl", [0, 10, 20, 40]).transitions
        >>> transition.after.info["structure_type"]
        'CsCl'
    """
    pressures = _validate_pressures(pressures_gpa)
    fixed = {"order": "enthalpy", "pressure_gpa": pressures[0], "job": infer_job(pressures[-1])}
    validated, generator = resolve_arguments(formula, options, ScanOptions, generator, workers, device, **fixed)
    composition = validated.create_request(formula, generator.metadata).composition
    context = create_context(validated, workers=workers, device=device, progress=progress)

    def create_candidates(pressure_gpa: float) -> list[Candidate]:
        later_options = replace(validated, pressure_gpa=pressure_gpa, n=math.ceil(SCAN.later_fraction * validated.n))
        return context.create_candidates(
            generate_structures(composition, later_options, generator), GeneratorSource.origin
        )

    sources = create_sources(composition, validated, generator, context)
    search = create_search(sources, validated, {}, context, SCAN.top_count)
    trajectories = trace_trajectories(search, pressures, create_candidates)
    if (collapse_pressure_gpa := find_collapse_pressure(trajectories, pressures)) is not None:
        pressures = pressures[: pressures.index(collapse_pressure_gpa)]
        if len(pressures) < MIN_PRESSURE_COUNT:
            raise PredictionError(
                f"with {context.potential.name}, the stable phase at {pressures[0]:g} GPa collapses at "
                f"{collapse_pressure_gpa:g} GPa. Use another relaxer, or add lower pressures"
            )
    phases = build_phases(trajectories, pressures, context, composition.atom_count)
    structures = [atoms for phase in phases for atoms in phase.structures.values()]
    record_input_formula(structures, parse_nominal_formula(formula))
    scan = PressureScan(pressures, phases, context.potential.name, collapse_pressure_gpa)
    reported = [atoms for stable in scan.ranges for atoms in (stable.atoms, stable.final_atoms)]
    mark_extrapolation([*reported, *scan.stable_structures.values()], context.potential)
    if collapse_pressure_gpa is not None:
        warnings.warn(scan.footnotes[-1], stacklevel=2)
    return scan
