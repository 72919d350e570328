"""Measure `predict` on disordered crystals: the sites, the majority elements, the volume, the calibration and the time.

The directory holds CIFs with occupancies, and an index.csv with the columns `file` and `formula`. Sites match if
pymatgen's `StructureMatcher`, at its default tolerances, matches the two crystals with all species made equal.
"""

import argparse
import csv
import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pymatgen.analysis.structure_matcher import AbstractComparator, StructureMatcher
from pymatgen.core import Composition, Structure

from ase_uflow import UFlowError, info_keys, predict
from ase_uflow.crystal.average import AverageCrystal, find_average_crystal
from ase_uflow.io.delimited import read_text
from ase_uflow.io.disordered_cif import read_average_cif

TIE_TOLERANCE = 0.02  # a measured element within this of the highest occupancy is also a majority element
CALIBRATION_BIN_EDGES = (0.05, 0.2, 0.4, 0.6, 0.8)


class SharedElementComparator(AbstractComparator):
    """Treats two sites as equal if they have an element in common."""

    def are_equal(self, sp1: Composition, sp2: Composition) -> bool:
        return not set(sp1).isdisjoint(sp2)

    def get_hash(self, composition: Composition) -> int:
        return 0


SITE_MATCHER = StructureMatcher()
ELEMENT_MATCHER = StructureMatcher(attempt_supercell=True, comparator=SharedElementComparator())


def _reduce_sites(average: AverageCrystal) -> Structure:
    return Structure(average.cell, ["H"] * len(average), average.fractional).get_primitive_structure()


def _build_majority_structure(average: AverageCrystal, tolerance: float) -> Structure:
    masks = average.occupancies >= average.occupancies.max(axis=1, keepdims=True) - tolerance
    masks = masks if tolerance else average.elements == average.majority_numbers[:, None]
    species = [dict.fromkeys(average.elements[mask].tolist(), 1 / mask.sum()) for mask in masks]
    return Structure(average.cell, species, average.fractional)


class Reference:
    """The measured crystal in the CIF at `path`."""

    def __init__(self, path: Path) -> None:
        self.average = read_average_cif(read_text(path))
        self._sites = _reduce_sites(self.average)
        self._majority = _build_majority_structure(self.average, TIE_TOLERANCE)

    def compare_crystal(self, average: AverageCrystal) -> tuple[bool, bool]:
        """Return whether the sites of `average` match, and whether each also has a measured majority element."""
        if len(average) % len(self._sites) or not SITE_MATCHER.fit(self._sites, _reduce_sites(average)):
            return False, False
        return True, bool(ELEMENT_MATCHER.fit(self._majority, _build_majority_structure(average, 0)))

    def compute_volume_error(self, average: AverageCrystal) -> float:
        """Return the relative error of the volume per site."""
        return average.volume / len(average) / (self.average.volume / len(self.average)) - 1


def read_index(directory: Path, first_row: int, last_row: int) -> list[dict[str, str]]:
    """Return the rows of the index from `first_row` to `last_row`, counted from 1."""
    with (directory / "index.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))[first_row - 1 : last_row]


def evaluate_row(directory: Path, row: dict[str, str], *, time_parent: bool) -> dict[str, Any]:
    """Predict the formula of `row` in one process, and compare each result with the measured crystal."""
    reference, start_time = Reference(directory / row["file"]), time.process_time()
    try:
        ranking = predict(row["formula"], disorder=True, workers=1)
    except (ValueError, UFlowError) as error:
        return row | {"error": str(error), "matches": [], "probabilities": []}
    result: dict[str, Any] = row | {"seconds": time.process_time() - start_time}
    averages = [average for atoms in ranking if (average := find_average_crystal(atoms))]
    comparisons = list(map(reference.compare_crystal, averages))
    result |= {
        "matches": [is_match for is_match, _ in comparisons],
        "has_majority": comparisons[0][1],
        "volume_error": reference.compute_volume_error(averages[0]),
        "probabilities": [atoms.info.get(info_keys.PROBABILITY, np.nan) for atoms in ranking],
        "parents": [atoms.info[info_keys.PARENT_FORMULA] for atoms in ranking],
        "spacegroups": [atoms.info[info_keys.SPACEGROUP_NUMBER] for atoms in ranking],
        "averages": [average.to_text() for average in averages],
    }
    if time_parent:
        start_time = time.process_time()
        predict(result["parents"][0], workers=1)
        result["parent_seconds"] = time.process_time() - start_time
    return result


def compute_calibration_error(probabilities: np.ndarray, outcomes: np.ndarray) -> float:
    """Return the mean absolute difference of the probability and the frequency of `outcomes`, weighted by bin."""
    bins = np.digitize(probabilities, CALIBRATION_BIN_EDGES)
    return float(np.abs(np.bincount(bins, probabilities - outcomes)).sum() / len(bins))


def print_summary(results: Sequence[dict[str, Any]]) -> None:
    """Print the figures of `results`. A row without a ranking counts as a miss."""
    correct = [result for result in results if any(result["matches"][:1])]
    top_count = sum(any(result["matches"]) for result in results)
    print(f"{len(results)} crystals: first {len(correct) / len(results):.1%}, top five {top_count / len(results):.1%}")
    errors = np.array([result["volume_error"] for result in correct])
    print(f"of the first: majority elements {np.mean([result['has_majority'] for result in correct]):.1%}")
    print(f"volume error: mean {np.abs(errors).mean():.1%}, median {np.median(np.abs(errors)):.1%}", end=", ")
    print(f"bias {errors.mean():+.1%}")
    ranked = [result for result in results if result["matches"]]
    for name, end in ("first", 1), ("all", None):
        probabilities, outcomes = (
            np.concatenate([row[key][:end] for row in ranked]) for key in ("probabilities", "matches")
        )
        error = compute_calibration_error(probabilities, outcomes)
        print(
            f"{name} results: probability {probabilities.mean():.1%}, matched {outcomes.mean():.1%}, error {error:.1%}"
        )
    print(f"median CPU time {np.median([result['seconds'] for result in ranked]):.2f} s")
    if ratios := [result["seconds"] / result["parent_seconds"] for result in ranked if "parent_seconds" in result]:
        print(f"median ratio to the parent's time {np.median(ratios):.2f}")


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser of the directory and the range of rows."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, nargs=2, required=True, metavar=("FIRST", "LAST"))
    parser.add_argument("--log", type=Path, required=True, help="a file of JSON lines, from which a run resumes")
    return parser


def run_rows(options: argparse.Namespace, evaluate: Callable[..., dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the result of `evaluate` for each selected row, reusing and extending the log."""
    lines = options.log.read_text(encoding="utf-8").splitlines() if options.log.exists() else []
    results, rows = (
        {result["file"]: result for result in map(json.loads, lines)},
        read_index(options.directory, *options.rows),
    )
    predict("Na0.5K0.5Cl", n=1, max_atoms=4, workers=1)  # loads the networks outside the timings
    for row in rows:
        if row["file"] not in results:
            results[row["file"]] = evaluate(options.directory, row)
            with options.log.open("a", encoding="utf-8") as file:
                print(json.dumps(results[row["file"]]), file=file)
    return [results[row["file"]] for row in rows]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--compare", action="store_true", help="also time predict on the first result's parent")
    options = parser.parse_args()
    print_summary(run_rows(options, partial(evaluate_row, time_parent=options.compare)))


if __name__ == "__main__":
    main()
