"""Time one evaluation without symmetry against the stock calculators, and the overhead of `relax` in large cells."""

import time
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from ase.atoms import Atoms
from ase.build import bulk
from ase.calculators.calculator import BaseCalculator

from ase_uflow import relax
from ase_uflow._utils.threads import limit_to_one_thread
from ase_uflow.calculators import chgnet, nequix_oam
from ase_uflow.potentials.base import Configuration, Evaluation
from ase_uflow.potentials.nequix.download import fetch_weights

from .common import load_validation_structures, time_call
from .prediction import get_stock_calculator

STEP_COUNT = 3
REPEAT_COUNT = 3
SUPERCELL_SIZES = (2, 3, 4, 5)
EVALUATION_RATTLE_ANGSTROM = 0.03
RELAXATION_RATTLE_ANGSTROM = 0.05


def time_evaluation(calculator: BaseCalculator, atoms: Atoms) -> float:
    """Return the CPU seconds of the fastest of `REPEAT_COUNT` evaluations, which excludes any compilation."""
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = time.process_time()
        calculator.calculate(atoms)
        durations.append(time.process_time() - start_time)
    return min(durations)


def compare_nequix(structures: Sequence[Atoms]) -> None:
    """Print the mean CPU time of Nequix, of `chgnet` and, if the package `nequix` is installed, of its calculator."""
    nequix = nequix_oam(device="cpu")
    calculators: dict[str, BaseCalculator] = {"nequix-oam": nequix, "chgnet": chgnet(device="cpu")}
    if find_spec("nequix"):
        path = nequix.options["weights"] or fetch_weights()
        stock_class = import_module("nequix.calculator").NequixCalculator
        calculators["stock Nequix"] = stock_class(model_path=path, use_kernel=False)
    seconds = np.mean(
        [[time_evaluation(calculator, atoms) for calculator in calculators.values()] for atoms in structures], axis=0
    )
    for name, mean_seconds in zip(calculators, seconds, strict=True):
        print(f"one evaluation: {name} {1000 * mean_seconds:.1f} ms, {mean_seconds / seconds[0]:.2f}x nequix-oam")


def time_relaxation(atoms: Atoms) -> tuple[float, float]:
    """Return the seconds that `STEP_COUNT` relaxation steps spend inside and outside the potential."""
    calculator, durations = chgnet(), []
    evaluate = calculator.evaluate

    def evaluate_with_timer(batch: Sequence[Configuration]) -> list[Evaluation]:
        evaluations, seconds = time_call(partial(evaluate, batch))
        durations.append(seconds)
        return evaluations

    vars(calculator)["evaluate"] = evaluate_with_timer  # shadows the method on this instance
    _, total_seconds = time_call(partial(relax, atoms, calculator=calculator, max_steps=STEP_COUNT))
    return sum(durations), total_seconds - sum(durations)


def main() -> None:
    structures = load_validation_structures(__doc__, 20)
    for atoms in structures:
        atoms.rattle(EVALUATION_RATTLE_ANGSTROM)
    with limit_to_one_thread():
        stock_seconds, uflow_seconds = (
            np.array([time_evaluation(calculator, atoms) for atoms in structures])
            for calculator in (get_stock_calculator(), chgnet())
        )
        print(
            f"one evaluation: stock {1000 * stock_seconds.mean():.0f} ms, "
            f"ase_uflow {1000 * uflow_seconds.mean():.1f} ms, {stock_seconds.sum() / uflow_seconds.sum():.1f}x"
        )
        compare_nequix(structures)
        for size in SUPERCELL_SIZES:
            perfect = bulk("MgO", "rocksalt", a=4.4, cubic=True).repeat(size)
            rattled = perfect.copy()
            rattled.rattle(RELAXATION_RATTLE_ANGSTROM)
            for name, atoms in {"perfect": perfect, "rattled": rattled}.items():
                potential_seconds, overhead_seconds = time_relaxation(atoms)
                print(
                    f"{len(atoms):5} atoms, {name}, {STEP_COUNT} steps: "
                    f"potential {potential_seconds:.2f} s, overhead {overhead_seconds:.2f} s"
                )


if __name__ == "__main__":
    main()
