"""`predict`: from a formula to ranked, relaxed crystal structures."""

from dataclasses import replace
from typing import Unpack

from ..crystal.composition import FormulaLike
from ..generation.generator import UFlowGenerator
from .arguments import resolve_arguments
from .formulas import format_sharing_hint, predict_formula
from .option_types import PredictOptions
from .pipeline import create_context
from .ranking import Ranking


def predict(
    formula: FormulaLike,
    *,
    generator: UFlowGenerator | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = False,
    **options: Unpack[PredictOptions],
) -> Ranking:
    """Generate candidate structures for `formula`, relax the promising ones, and return the best distinct ones.

    Args:
        formula: A string such as "SrTiO3" or "Ca(OH)2", a mapping, an `Atoms`, or ASE's or pymatgen's formula.
            Fractional amounts, as in "La0.7Sr0.3MnO3" or "LiNi1/3Mn1/3Co1/3O2", imply `disorder=True`.
        generator: A `UFlowGenerator`, which replaces `checkpoint`, `steps`, `templates` and `bf16`.
        workers: The number of processes. By default one per core, once that is faster. It does not affect the result.
        device: The torch device of the networks. By default CUDA, if it is available.
        progress: Whether to show a progress bar.
        **options: The keywords below.

    Keyword Args:
        n: The maximum number of generated candidates. By default 50.
        z: Formula units per cell: one number or several. By default any.
        top: The number of distinct structures to return. By default 5.
        pressure_gpa: The pressure, in GPa. By default 0.0.
        spacegroup: The required space group: a number or a symbol.
        cell: A measured primitive or conventional cell, which is held fixed: a, b, c in Å and three angles in degrees.
        order: The sort criterion: probability or enthalpy. By default probability, but enthalpy under pressure, with a
            ranker, or with a custom calculator.
        relaxer: The potential for relaxation: a name that `calculators.by_name` accepts, or an ASE calculator. By
            default chgnet-r2scan-d3 (chgnet-d3 with Yb), but nequix-oam from 1 GPa, and nequix-oam-d3 at a lower
            pressure or for order by enthalpy at 0 GPa.
        ranker: A second potential that gives the final energies.
        fmax: The convergence threshold for the forces on the atoms and the cell, in eV/Å. By default 0.02.
        max_steps: The maximum number of steps per relaxation. By default 300.
        relax_all: Also finish relaxing the candidates that cannot enter the top. By default False.
        supercells: Whether a cell of z formula units may be a supercell of a smaller one. By default True.
        disorder: Let an integer formula share sites or leave them partly empty. By default False.
        max_atoms: The maximum size of a disordered result's supercell. By default 80, or more if necessary.
        rng: The random seed. By default 0.
        checkpoint: The model weights: mp200 (the default), mp20 or a path.
        steps: The maximum network evaluations per generated structure. By default 5.
        templates: Known structures for element substitution: a file, a directory or a prepared .npz.
        bf16: Generate in bfloat16. By default, if the hardware supports it.

    Returns:
        A `Ranking`: a sequence of relaxed `Atoms` with their energies, best first. Each has `info["enthalpy_per_atom"]`
        in eV/atom, `info["spacegroup_symbol"]` and, if the order is by probability, `info["probability"]`. For a
        disordered formula each is a quasirandom supercell with a relaxed volume, and `average_structures` holds the
        crystals with their occupancies.

    Raises:
        PredictionError: If no candidate survives relaxation.

    Example:
        >>> best = predict("MoS2")
        >>> best[0].info["structure_type"]
        'molybdenite'
    """
    validated, generator = resolve_arguments(formula, options, PredictOptions, generator, workers, device)
    nominal = validated.validate_formula(formula, generator.metadata)
    validated.validate_max_atoms_usage(nominal)
    context = create_context(validated, workers=workers, device=device, progress=progress)
    ranking = predict_formula(nominal, validated, generator, context)
    is_disordered = validated.create_disorder_request(nominal) is not None
    return ranking if is_disordered else replace(ranking, hints=format_sharing_hint(nominal, generator))
