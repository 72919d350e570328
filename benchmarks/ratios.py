"""Measure the speed-ups of `predict`, `generate_many` and the cold start, each against its baseline in the same run.

Two thirds of the formulas come from MP-20's validation set, and one third are unseen compounds of low symmetry. Each
measurement is appended to the log, and repeating the command resumes it. The baseline takes minutes for each formula.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase.atoms import Atoms

from ase_uflow import UFlowGenerator
from ase_uflow._utils.devices import has_fast_bf16
from ase_uflow._utils.parallel import resolve_worker_count
from ase_uflow._utils.resume import check_resumable
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.training.evaluation.targets import read_targets

from .common import select_by_size, select_validation_structures
from .generation import measure_generation_ratio, measure_startup
from .prediction import measure_formula, report_rows, warm_up

MAX_UNSEEN_SPACEGROUP = 74  # triclinic, monoclinic and orthorhombic
MAX_UNSEEN_ATOMS = 30


def select_unseen_structures(path: Path, count: int) -> list[Atoms]:
    """Return `count` structures of low symmetry from the second half of the file, which is not used for tuning."""
    targets = read_targets(path)
    small = [atoms for atoms in targets[len(targets) // 2 :] if len(atoms) <= MAX_UNSEEN_ATOMS]
    return select_by_size([atoms for atoms in small if find_spacegroup(atoms)[0] <= MAX_UNSEEN_SPACEGROUP], count)


def describe_conditions(generator: UFlowGenerator) -> dict[str, Any]:
    """Return what the ratios depend on. A log resumes only if all of it is unchanged."""
    return {
        "instruction_set": torch.backends.cpu.get_cpu_capability(),
        "flow_precision_in_predict": "bfloat16" if has_fast_bf16(generator.device) else "float32",
        "device": str(generator.device),
        "cores": resolve_worker_count(None),
        "weights": generator.digest,
    }


class MeasurementLog:
    """A file with one JSON line for each named measurement."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.results = dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}

    def get_or_measure(self, name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return the stored result of `name`, after calling `measure` and storing its result if there is none."""
        if name not in self.results:
            self.results[name] = measure()
            with self.path.open("a") as file:
                print(json.dumps([name, self.results[name]]), file=file)
            print(name, self.results[name], flush=True)
        return self.results[name]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("val", type=Path, help="MP-20 validation set, as CDVAE's CSV file or in an ASE format")
    parser.add_argument("unseen", type=Path, help="structures whose formulas are not in the training data")
    parser.add_argument("log", type=Path, help="the JSON Lines file to write or resume")
    parser.add_argument("--formulas", type=int, default=24, help="number of formulas (default: %(default)s)")
    options = parser.parse_args()
    unseen = select_unseen_structures(options.unseen, options.formulas // 3)
    groups = {"MP-20": select_validation_structures(options.val, options.formulas - len(unseen)), "unseen": unseen}
    structures = [atoms for group in groups.values() for atoms in group]

    log, generator = MeasurementLog(options.log), UFlowGenerator()
    conditions = describe_conditions(generator) | {"formulas": [str(atoms.symbols.formula) for atoms in structures]}
    check_resumable(options.log, log.get_or_measure("conditions", conditions.copy), conditions, advice="Use a new log")
    startup = log.get_or_measure("startup", measure_startup)
    generation = log.get_or_measure("generation", partial(measure_generation_ratio, structures))
    warm_up(generator)
    rows_by_group = {
        name: [
            log.get_or_measure(f"{name} {index} {atoms.symbols}", partial(measure_formula, atoms, generator))
            for index, atoms in enumerate(group)
        ]
        for name, group in groups.items()
    }

    print(conditions)
    all_rows = list(chain.from_iterable(rows_by_group.values()))
    for name, rows in {"all": all_rows, **rows_by_group}.items():
        print(f"\n{name}, {len(rows)} formulas")
        report_rows(rows)
    print(f"\ngenerate_many, float32 on one thread: {np.divide(generation['paper'], generation['generate_many']):.0f}x")
    print(f"cold predict over importing torch: {startup['predict SrTiO3'] / startup['-c import torch']:.2f}x")


if __name__ == "__main__":
    main()
