"""`rank`: distinct structures in order of enthalpy, without relaxation."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from ase.atoms import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from .. import info_keys
from .._utils.validation import make_value_error, validate_positive_integer
from ..calculators import PotentialLike, resolve_potential
from ..crystal.composition import parse_formula
from ..crystal.conditions import validate_pressure
from ..crystal.similarity import StructureFingerprint
from ..crystal.symmetry.detection import to_spglib_cell
from ..crystal.validation import find_geometry_failure, get_min_distance_ratio, validate_crystals
from ..errors import Failure, FailureKind, PredictionError
from ..io.dft_settings import CONVERGED, INTERMEDIATE_STEP, get_dft_status, get_source_name
from ..io.records import format_skipped_records
from ..potentials.base import Configuration, Potential
from ..potentials.registry import validate_elements, validate_potential
from ..relaxation.collapse import evaluate_unless_collapsed
from ..relaxation.results import attach_evaluation, get_failure, record_conditions
from ..search.duplicates import merge_duplicates
from .ranking import Ranking, RejectedStructure
from .results import write_rank_info
from .stored_energies import EnergyProvenance, collect_info, infer_common_pressure, infer_common_provenance

RETAINED_RESULTS = ("free_energy", "forces", "stress", "magmoms")
NOTHING_RANKED = "no structure can be ranked"


def _copy_without_ranking(atoms: Atoms) -> Atoms:
    """Return a copy of `atoms` without its calculator and the `info` of any previous ranking."""
    copy = atoms.copy()
    copy.info = collect_info(atoms)
    info_keys.remove_invalidated_keys(copy.info, info_keys.Stage.RANKING)
    copy.info.pop(info_keys.POTENTIAL_PROBE, None)
    return copy


def _update_relaxation_info(info: dict, potential_name: str, pressure_gpa: float) -> None:
    """Remove the keys of `info` that hold only for its previous potential or pressure, and record the relaxer."""
    if info.get(info_keys.POTENTIAL, potential_name) != potential_name:
        info.setdefault(info_keys.RELAXER, info[info_keys.POTENTIAL])
        info.pop(info_keys.UNSTABLE, None)
    if info.get(info_keys.PRESSURE_GPA, pressure_gpa) != pressure_gpa:
        info.pop(info_keys.UNSTABLE, None)
        info.pop(info_keys.EXTRAPOLATED, None)


def _evaluate_copy(
    atoms: Atoms, potential: Potential | None, provenance: EnergyProvenance, pressure_gpa: float
) -> Atoms | RejectedStructure:
    """Return a copy of `atoms` with its enthalpy from `potential` or, if that is None, from its own calculator."""
    copy = _copy_without_ranking(atoms)
    min_distance_ratio = get_min_distance_ratio(pressure_gpa)
    if failure := get_failure(atoms) or find_geometry_failure(*to_spglib_cell(atoms), min_distance_ratio):
        return RejectedStructure(copy, failure)
    _update_relaxation_info(copy.info, provenance.potential_name, pressure_gpa)
    if potential is None:
        energy = atoms.get_potential_energy()
        if not np.isfinite(energy):
            return RejectedStructure(copy, Failure(FailureKind.NOT_FINITE, "the energy is not finite"))
        results = {key: value for key, value in getattr(atoms.calc, "results", {}).items() if key in RETAINED_RESULTS}
        copy.calc = SinglePointCalculator(copy, **results, energy=energy)
        record_conditions(copy, provenance.potential_name, pressure_gpa)
    else:
        evaluation = evaluate_unless_collapsed(potential, Configuration.from_atoms(copy), pressure_gpa)
        if isinstance(evaluation, Failure):
            return RejectedStructure(copy, evaluation)
        attach_evaluation(copy, evaluation, provenance.potential_name, pressure_gpa)
    if potential is not None or not isinstance(atoms.calc, SinglePointCalculator):  # the DFT energy was replaced
        copy.info.pop(info_keys.DFT_SETTINGS, None)
        copy.info.pop(info_keys.DFT_STATUS, None)
    if provenance.fingerprint is not None:
        copy.info[info_keys.POTENTIAL_PROBE] = provenance.fingerprint
    copy.info.setdefault(info_keys.CANDIDATES, 1)
    return copy


def _split_by_dft_status(
    named_structures: Sequence[tuple[str, Atoms]],
) -> tuple[list[tuple[str, Atoms]], list[RejectedStructure]]:
    """Return the (source name, structure) pairs whose stored energies can be ranked, and reject the other structures.

    One warning names the calculations that did not converge. Raises `PredictionError` if no structure remains.
    """
    accepted, rejected, names_by_status = [], [], defaultdict(list)
    for name, atoms in named_structures:
        status = get_dft_status(atoms) or CONVERGED
        if status == CONVERGED:
            accepted.append((name, atoms))
            continue
        kind = FailureKind.NOT_PURSUED if status == INTERMEDIATE_STEP else FailureKind.CALCULATOR_ERROR
        rejected.append(RejectedStructure(_copy_without_ranking(atoms), Failure(kind, status)))
        names_by_status[status].append(name)
    if len(names_by_status) > 1 or accepted:  # intermediate steps are only reported if they are the whole input
        names_by_status.pop(INTERMEDIATE_STEP, None)
    report = "; ".join(format_skipped_records(names_by_status))
    if not accepted:
        raise PredictionError(f"{NOTHING_RANKED}; got {report}", [reason for _, reason in rejected])
    if report:
        warnings.warn(f"left out {report}", stacklevel=3)
    return accepted, rejected


def _add_candidate_count(representative: StructureFingerprint, duplicate: StructureFingerprint) -> None:
    representative.atoms.info[info_keys.CANDIDATES] += duplicate.atoms.info[info_keys.CANDIDATES]


def _select_top_structures(structures: Iterable[Atoms], top: int) -> tuple[list[Atoms], list[RejectedStructure]]:
    """Return the `top` distinct `structures` of lowest enthalpy, with their ranks in `info`, and those beyond them."""
    fingerprints = [StructureFingerprint(atoms, atoms.info[info_keys.ENTHALPY_PER_ATOM]) for atoms in structures]
    fingerprints.sort(key=lambda fingerprint: fingerprint.enthalpy)
    merged = merge_duplicates(fingerprints, StructureFingerprint.is_duplicate_of, _add_candidate_count, max_count=top)
    ranked = [fingerprint.atoms for fingerprint in merged.distinct]
    for index, atoms in enumerate(ranked):
        atoms.info.pop(info_keys.STRUCTURE_TYPE, None)
        write_rank_info(atoms, index + 1, "enthalpy", {info_keys.LOWEST_ENTHALPY: index == 0}, exact_symmetry=False)
    outside_top = []
    for fingerprint in merged.overflow:
        detail = f"{fingerprint.enthalpy - fingerprints[0].enthalpy:.3f} eV/atom above the lowest"
        outside_top.append(RejectedStructure(fingerprint.atoms, Failure(FailureKind.OUTSIDE_TOP, detail, top)))
    return ranked, outside_top


def rank(
    structures: Atoms | Iterable[Atoms],
    *,
    calculator: PotentialLike | None = None,
    pressure_gpa: float | None = None,
    top: int | None = None,
    device: str | None = None,
) -> Ranking:
    """Sort structures of one compound by enthalpy, without relaxing them, and merge duplicates.

    Args:
        structures: Ordered crystals of one compound, in any cells.
        calculator: The name of a potential, or an ASE calculator. Default: use the energies that the structures store,
            which must all come from one potential or one set of DFT settings. A DFT calculation that did not converge
            is left out, with a warning.
        pressure_gpa: The pressure in GPa. Default: the pressure at which the structures were relaxed, or else 0.
        top: The maximum number of distinct structures to return. Default: all.
        device: The torch device of a built-in potential. Default: CUDA if it is available.

    Returns:
        A `Ranking` of copies, lowest enthalpy first.

    Raises:
        PredictionError: If every structure is rejected.

    Example:
        >>> print(rank(relax(read_structures("polymorphs"), pressure_gpa=10)))
    """
    crystals = validate_crystals(structures)
    if not crystals:
        raise make_value_error("structures", "contain at least one structure", crystals)
    top = len(crystals) if top is None else validate_positive_integer("top", top)
    named_crystals = [(get_source_name(atoms, index), atoms) for index, atoms in enumerate(crystals)]
    unconverged: list[RejectedStructure] = []
    if calculator is None:
        named_crystals, unconverged = _split_by_dft_status(named_crystals)
        crystals = [atoms for _, atoms in named_crystals]
    pressure_gpa = infer_common_pressure(crystals) if pressure_gpa is None else validate_pressure(pressure_gpa)
    compounds = {parse_formula(atoms).reduced for atoms in crystals}
    if len(compounds) > 1:
        advice = "Enthalpies of different compounds cannot be compared"
        raise make_value_error("structures", "be of one compound", sorted(map(str, compounds)), advice)
    if calculator is None:
        potential, provenance = None, infer_common_provenance(named_crystals)
    else:
        validate_potential(calculator, "calculator")
        potential = resolve_potential(calculator, device)
        validate_elements(potential, crystals[0].numbers)
        provenance = EnergyProvenance.from_potential(potential, crystals[0])

    results = [_evaluate_copy(atoms, potential, provenance, pressure_gpa) for atoms in crystals]
    ranked, outside_top = _select_top_structures([result for result in results if isinstance(result, Atoms)], top)
    failures = [result for result in results if isinstance(result, RejectedStructure)]
    if not ranked:
        reasons = [reason for _, reason in failures + unconverged]
        raise PredictionError(f"{NOTHING_RANKED}; the first of {len(reasons)} is rejected as {reasons[0]}", reasons)
    return Ranking(ranked, outside_top + failures + unconverged, provenance.potential_name, pressure_gpa)
