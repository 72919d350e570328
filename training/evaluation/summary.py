"""Aggregate the rows of an evaluation into rates and result tables."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from ase.formula import Formula

from ase_uflow.crystal.composition import NONMETALS
from ase_uflow.crystal.constants import get_crystal_system

from .config import EvaluationConfig, Row

CRYSTAL_SYSTEMS = ("triclinic", "monoclinic", "orthorhombic", "tetragonal", "trigonal", "hexagonal", "cubic")
CALIBRATION_BIN_COUNT = 10
ATOM_COUNT_RANGES = ((1, 5), (6, 10), (11, 15), (16, 20), (1, 20), (21, 40), (41, 52), (53, 100), (101, 200))
REPORTED_TOP_COUNTS = (1, 5, 10)

type TableRow = dict[str, str]  # column heading: text


class Rate(NamedTuple):
    """The percentage of targets that were matched."""

    percent: float
    standard_error: float  # percentage points
    target_count: int

    @classmethod
    def from_matches(cls, matches: Sequence[bool]) -> Self:
        fraction = float(np.mean(matches))
        return cls(100 * fraction, 100 * (fraction * (1 - fraction) / len(matches)) ** 0.5, len(matches))

    def __format__(self, specification: str) -> str:
        return f"{self.percent:{specification}} ± {self.standard_error:{specification}}"


def _group_by_control(rows: list[Row]) -> dict[str, list[Row]]:
    """Return all `rows` and, if the control was run, the non-empty subsets that it matched and missed."""
    subsets = {"all": rows}
    if "control" in rows[0]:
        subsets["control finds it"] = [row for row in rows if row["control"] is not None]
        subsets["control misses it"] = [row for row in rows if row["control"] is None]
    return {name: subset for name, subset in subsets.items() if subset}


def _classify_chemistry(formula: str) -> str:
    elements = set(Formula(formula).count())
    return "with oxygen" if "O" in elements else "other anions" if elements & NONMETALS else "metals and metalloids"


def _group_by_properties(rows: list[Row]) -> dict[str, list[Row]]:
    """Return the proper, non-empty subsets of `rows` by atom count, by crystal system and by chemistry."""
    subsets = {
        f"{low}-{high} atoms": [row for row in rows if low <= row["atoms"] <= high] for low, high in ATOM_COUNT_RANGES
    }
    for system, name in enumerate(CRYSTAL_SYSTEMS, start=1):
        subsets[name] = [row for row in rows if get_crystal_system(row["spacegroup"]) == system]
    chemistries = [_classify_chemistry(row["formula"]) for row in rows]
    for name in sorted(set(chemistries)):
        subsets[name] = [row for row, chemistry in zip(rows, chemistries, strict=True) if chemistry == name]
    return {name: subset for name, subset in subsets.items() if 0 < len(subset) < len(rows)}


def _get_min_rms(row: Row, k: int) -> float | None:
    """Return the lowest RMS displacement among the first `k` candidates, or None if none matches."""
    return min((rms for rms in row.get("rms", [])[:k] if rms is not None), default=None)


def compute_match_rate(rows: list[Row], k: int) -> Rate:
    """Return the rate at which one of the first `k` unrelaxed candidates matches."""
    return Rate.from_matches([_get_min_rms(row, k) is not None for row in rows])


def _format_mp20_row(name: str, rows: list[Row], config: EvaluationConfig, *, apply_smact: bool = False) -> TableRow:
    """Return the metrics for one candidate and for all. With `apply_smact`, a target that fails the filter misses."""
    table_row = {"Targets": name, "Count": str(len(rows))}
    is_excluded = [apply_smact and not row["smact"] for row in rows]
    for k, draws_index in {1: 0, config.options.n: 1}.items():
        min_rms = [None if excluded else _get_min_rms(row, k) for row, excluded in zip(rows, is_excluded, strict=True)]
        matched_rms = [rms for rms in min_rms if rms is not None]
        mean_sample_count = np.mean([row.get("draws", [0, 0])[draws_index] for row in rows])
        table_row[f"Match %\nk={k}"] = f"{Rate.from_matches([rms is not None for rms in min_rms]):.2f}"
        table_row[f"RMSE\nk={k}"] = f"{np.mean(matched_rms):.4f}" if matched_rms else ""
        table_row[f"Network calls\nk={k}"] = f"{config.options.steps * mean_sample_count:.1f}"
        if config.control_dataset:
            control_matches = [
                not excluded and row["control"] is not None and row["control"] < k
                for row, excluded in zip(rows, is_excluded, strict=True)
            ]
            table_row[f"Control %\nk={k}"] = f"{100 * np.mean(control_matches):.2f}"
    return table_row


def _get_top_matches(row: Row, top: int, *, keep_duplicates: bool) -> list[list[bool]]:
    """Return the first `top` (structure, space group) matches. With `keep_duplicates`, each repeats by its copies."""
    return [
        match
        for match, copy_count in zip(row.get("matches", []), row.get("copies", []), strict=True)
        for _ in range(copy_count if keep_duplicates else 1)
    ][:top]


def compute_top_rates(rows: list[Row], top: int, *, keep_duplicates: bool) -> list[Rate]:
    """Return the rates at which the first `top` results have the structure, the space group, and both in one result."""
    top_matches = [_get_top_matches(row, top, keep_duplicates=keep_duplicates) for row in rows]
    return [
        Rate.from_matches([any(structure for structure, _ in matches) for matches in top_matches]),
        Rate.from_matches([any(group for _, group in matches) for matches in top_matches]),
        Rate.from_matches([any(map(all, matches)) for matches in top_matches]),
    ]


def compute_calibration_error(rows: list[Row], top: int) -> float:
    """Return the expected calibration error of the probabilities of the first `top` results of each row."""
    pairs = [
        (probability, is_match)
        for row in rows
        for probability, (is_match, _) in zip(row.get("probabilities", [])[:top], row.get("matches", []), strict=False)
    ]
    predicted, observed = np.transpose(pairs)
    bins = np.minimum(predicted * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bins, predicted - observed)).sum() / len(predicted))


def _format_volume_error(rows: list[Row]) -> str:
    """Return the mean absolute volume error of each row's first structure match, in percent."""
    errors_by_row = (
        [error for error, (is_match, _) in zip(row["volume_errors"], row["matches"], strict=True) if is_match]
        for row in rows
    )
    first_errors = [abs(errors[0]) for errors in errors_by_row if errors]
    return f"{100 * np.mean(first_errors):.1f}" if first_errors else "-"


def format_ranking_row(name: str, rows: list[Row], max_top: int, *, keep_duplicates: bool = False) -> TableRow:
    """Return the metrics of ranked `rows`, each with up to `max_top` results, under the label `name`."""
    table_row = {"Targets": name, "Count": str(len(rows))}
    for top in [top for top in REPORTED_TOP_COUNTS if top <= max_top]:
        rates = compute_top_rates(rows, top, keep_duplicates=keep_duplicates)
        table_row[f"Top {top} %\nstructure / group / both"] = " / ".join(f"{rate.percent:.1f}" for rate in rates)
        if "control" in rows[0]:
            control_rate = Rate.from_matches([row["control"] is not None and row["control"] < top for row in rows])
            table_row[f"Control %\ntop {top}"] = f"{control_rate.percent:.1f}"
    if with_volumes := [row for row in rows if "volume_errors" in row]:
        layered = [row for row in with_volumes if row["layered"]]
        table_row["Volume error %\nall / layered"] = " / ".join(map(_format_volume_error, (with_volumes, layered)))
    if any(row.get("probabilities") for row in rows):
        errors = (compute_calibration_error(rows, top) for top in (1, max_top))
        table_row["Calibration error\nfirst / all"] = " / ".join(f"{error:.3f}" for error in errors)
    return table_row


def summarise_rows(rows: list[Row], config: EvaluationConfig) -> list[TableRow]:
    """Return the result table of an evaluation. MP-20 match rates include their standard error."""
    subsets = _group_by_control(rows)
    if config.protocol == "cspbench":
        return [
            format_ranking_row(f"{name}, {label}", subset, config.options.top, keep_duplicates=keep_duplicates)
            for name, subset in subsets.items()
            for label, keep_duplicates in (("distinct", False), ("duplicates kept", True))
        ]
    table = [_format_mp20_row(name, subset, config) for name, subset in (subsets | _group_by_properties(rows)).items()]
    if "smact" in rows[0]:
        table.insert(1, _format_mp20_row("all, SMACT filter", rows, config, apply_smact=True))
    return table
