"""Time `predict` and `relax` against the uFlowCSP paper's procedure with stock CHGNet and ASE's FIRE.

All methods get the same 50 candidates. The stock procedure uses one single-threaded process for each core, which is
faster than its default of one multithreaded process.
"""

import warnings
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
from ase.atoms import Atoms
from ase.filters import FrechetCellFilter
from ase.optimize import FIRE
from chgnet.model import CHGNetCalculator

from ase_uflow import UFlowGenerator, info_keys, predict, relax
from ase_uflow._utils.parallel import map_parallel, resolve_worker_count
from ase_uflow._utils.threads import isolate_model_loading, limit_to_one_thread
from ase_uflow.crystal.similarity import to_pymatgen
from ase_uflow.crystal.symmetry.detection import to_spglib_cell
from ase_uflow.crystal.validation import MIN_DISTANCE_RATIO_RELAXED, find_geometry_failure
from ase_uflow.training.evaluation.matching import CSPBENCH_TOLERANCES

from .common import load_validation_structures, time_call

CANDIDATE_COUNT = 50
FMAX_EV_PER_ANGSTROM = 0.1
MAX_STEPS = 200
TOLERANCE_MEV_PER_ATOM = 5
OPTIONS_BY_MODE: dict[str, dict[str, Any]] = {"by enthalpy": {"order": "enthalpy", "relaxer": "chgnet"}, "defaults": {}}


@cache
def get_stock_calculator() -> CHGNetCalculator:
    with isolate_model_loading():
        return CHGNetCalculator(use_device="cpu", on_isolated_atoms="error")


def relax_with_stock_parts(candidate: Atoms) -> tuple[float, Atoms]:
    """Return the relaxed energy in eV/atom, or infinity if the structure collapsed or exploded, and the structure."""
    atoms = candidate.copy()
    atoms.calc = get_stock_calculator()
    with warnings.catch_warnings(action="ignore"):
        try:
            FIRE(FrechetCellFilter(atoms), logfile=None).run(fmax=FMAX_EV_PER_ANGSTROM, steps=MAX_STEPS)
        except ValueError:  # an isolated atom
            return np.inf, candidate
    if find_geometry_failure(*to_spglib_cell(atoms), MIN_DISTANCE_RATIO_RELAXED):
        return np.inf, candidate
    return float(atoms.get_potential_energy()) / len(atoms), atoms.copy()


def find_stock_minimum(candidates: list[Atoms]) -> tuple[float, Atoms]:
    from benchmarks import prediction  # unlike `__main__`, this is imported by the workers, which cache its calculator

    results = map_parallel(prediction.relax_with_stock_parts, candidates, resolve_worker_count(None))
    return min(results, key=lambda result: result[0])


def warm_up(generator: UFlowGenerator) -> None:
    """Start the workers, and load every potential in them and in this process."""
    find_stock_minimum(list(generator.generate("NaCl", n=4, z=1)))
    for formula, options in product(("NaCl", "TiO2", "CaSiO3"), OPTIONS_BY_MODE.values()):
        predict(formula, **options)


def measure_formula(target: Atoms, generator: UFlowGenerator) -> dict[str, Any]:
    """Return each method's seconds and whether its first answer matches `target`, and the excess over stock."""
    with limit_to_one_thread():
        candidates = list(generator.generate(target, n=CANDIDATE_COUNT, z=1))
    seconds, answers = {}, {}
    for mode, options in OPTIONS_BY_MODE.items():
        (answers[mode], *_), seconds[mode] = time_call(partial(predict, target, n=CANDIDATE_COUNT, z=1, **options))
    _, seconds["relax"] = time_call(
        partial(relax, candidates, calculator="chgnet", fmax=FMAX_EV_PER_ANGSTROM, max_steps=MAX_STEPS)
    )
    (stock_energy, answers["stock"]), seconds["stock"] = time_call(partial(find_stock_minimum, candidates))
    is_match = partial(CSPBENCH_TOLERANCES.create_matcher().fit, to_pymatgen(target))
    return {
        "seconds": seconds,
        "is_match": {method: bool(is_match(to_pymatgen(atoms))) for method, atoms in answers.items()},
        "excess_mev_per_atom": 1000 * (answers["by enthalpy"].info[info_keys.ENTHALPY_PER_ATOM] - stock_energy),
    }


def report_rows(rows: list[dict[str, Any]]) -> None:
    """Print the times, speed-ups and accuracy of `rows`, the results of `measure_formula`."""
    stock_times = np.array([row["seconds"]["stock"] for row in rows])
    for method in "stock", "relax", *OPTIONS_BY_MODE:
        times = np.array([row["seconds"][method] for row in rows])
        speedups = f"{stock_times.sum() / times.sum():.0f}x, median {np.median(stock_times / times):.0f}x"
        matches = "" if method == "relax" else f", {sum(row['is_match'][method] for row in rows)} first answers match"
        print(f"{method}: mean {times.mean():.2f} s, {speedups}{matches}")
    no_worse_count = sum(row["excess_mev_per_atom"] <= TOLERANCE_MEV_PER_ATOM for row in rows)
    print(
        f"by enthalpy, within {TOLERANCE_MEV_PER_ATOM} meV/atom of stock or lower for {no_worse_count} of {len(rows)}"
    )


def main() -> None:
    structures, generator = load_validation_structures(__doc__, 12), UFlowGenerator()
    warm_up(generator)
    rows = []
    for atoms in structures:
        rows.append(measure_formula(atoms, generator))
        print(atoms.symbols, rows[-1], flush=True)
    report_rows(rows)


if __name__ == "__main__":
    main()
