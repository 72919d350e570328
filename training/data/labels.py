"""Read the stability labels of a structure: its energy above the convex hull, and whether it was observed."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ase_uflow._utils.validation import make_value_error
from ase_uflow.io.delimited import parse_table, read_text

ID_KEY = "material_id"
PRESSURE_KEY = "pressure_gpa"
HULL_KEYS = ("e_above_hull", "energy_above_hull")
OBSERVED_KEYS = ("observed", "experimental")
THEORETICAL_KEYS = ("theoretical",)  # the negation of "observed"
BOOLEAN_VALUES = {
    "true": 1.0,
    "t": 1.0,
    "yes": 1.0,
    "1": 1.0,
    "1.0": 1.0,
    "false": 0.0,
    "f": 0.0,
    "no": 0.0,
    "0": 0.0,
    "0.0": 0.0,
}
MISSING_VALUES = ("", "nan", "none", "null", "na", "n/a")


class StabilityLabels(NamedTuple):
    """The labels of one structure. A missing label is NaN."""

    e_above_hull: float  # eV/atom
    observed: float  # 1 if the structure was observed experimentally, else 0


def _find_key(texts: Mapping[str, str], keys: Sequence[str]) -> str | None:
    """Return the first of `keys` that has a value in `texts`."""
    return next((key for key in keys if texts.get(key, "") not in MISSING_VALUES), None)


def _parse_number(name: str, text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError as error:
        raise make_value_error(name, "be a number", text) from error


def _parse_boolean(name: str, text: str) -> float:
    if text not in BOOLEAN_VALUES:
        raise make_value_error(name, "be true or false", text)
    return BOOLEAN_VALUES[text]


def parse_labels(source: str, metadata: Mapping[str, object]) -> StabilityLabels:
    """Parse the labels in `metadata`, a table row or an `Atoms.info`. `source` names the structure in errors."""
    texts = {key.lower(): str(value).strip().lower() for key, value in metadata.items()}
    e_above_hull = observed = math.nan
    if key := _find_key(texts, HULL_KEYS):
        e_above_hull = _parse_number(f"{source}: {key}", texts[key])
    if key := _find_key(texts, OBSERVED_KEYS):
        observed = _parse_boolean(f"{source}: {key}", texts[key])
    elif key := _find_key(texts, THEORETICAL_KEYS):
        observed = 1 - _parse_boolean(f"{source}: {key}", texts[key])
    return StabilityLabels(e_above_hull, observed)


def parse_pressure(source: str, metadata: Mapping[str, object]) -> float:
    """Return the `pressure_gpa` in `metadata`, or 0. `source` names the structure in errors."""
    text = str(metadata.get(PRESSURE_KEY, "")).strip().lower()
    return 0.0 if text in MISSING_VALUES else _parse_number(f"{source}: {PRESSURE_KEY}", text)


def read_label_table(path: Path) -> dict[str, StabilityLabels]:
    """Return the labels of each `material_id` in the delimited text file `path`."""
    rows = parse_table(read_text(path), [ID_KEY])
    label_keys = (*HULL_KEYS, *OBSERVED_KEYS, *THEORETICAL_KEYS)
    if not rows or not any(key in row.cells for row in rows for key in label_keys):
        raise ValueError(f"{path}: labels must have a {ID_KEY} column, and an e_above_hull or observed column")
    return {row.value: parse_labels(f"{path}:{row.line_number}", row.cells) for row in rows}
