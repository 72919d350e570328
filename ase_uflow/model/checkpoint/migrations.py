"""Conversion between the keys of stored files and Python names, and defaults for what older files lack.

A key of a checkpoint, a training state or a data set is a dotted path of `nn.Module` attributes or dataclass fields.
Stored keys never change: to rename an attribute or a field, add an entry to `RENAMED_KEYS`.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

# Stored name -> Python name. An entry matches whole components at any depth of a key, so a name on either side is
# reserved in all modules.
RENAMED_KEYS = {
    # SymmetryTables and Vocabulary
    "tables.element_seen": "tables.element_frequency",
    "vocabulary.sizes": "vocabulary.orbit_counts",
    # FlowNetwork
    "conditioning.index": "conditioning.order_index",
    "conditioning.rank": "conditioning.site_rank",
    "conditioning.system": "conditioning.crystal_system",
    "state": "state_projection",
    "mix": "attention_output",
    # FlowNetwork and Proposer
    "atoms": "atom_count",
    "count": "element_count",
    "expand": "mlp_input",
    "contract": "mlp_output",
    # Proposer
    "place": "element_index",
    "role": "element_index_gate",
    "units": "formula_units",
    "units_head": "formula_units_head",
    "remaining": "remaining_atoms",
    "site_kind": "site_type",
    "site_kind_head": "site_type_head",
    "previous_gate": "previous_site_gate",
    # TypeScorer
    "alone": "element_encoder",
    "in_formula": "context_encoder",
    "direct": "element_projection",
    "unknown": "unknown_type_head",
}
_STORED_NAMES = {python_name: stored_name for stored_name, python_name in RENAMED_KEYS.items()}

DATASET_SPLITS = ("train", "val")
OPTIONAL_DATASET_FIELDS = ("e_above_hull", "observed", "report_count")  # earlier releases did not write all of them


def _rename_key(key: str, new_names: Mapping[str, str]) -> str:
    path = f".{key}."
    for old_name, new_name in new_names.items():
        path = path.replace(f".{old_name}.", f".{new_name}.")
    return path[1:-1]


def to_python_key(stored_key: str) -> str:
    """Return the Python path of `stored_key`."""
    return _rename_key(stored_key, RENAMED_KEYS)


def to_stored_key(python_key: str) -> str:
    """Return the key under which `python_key` is stored. Raise `ValueError` if loading would not restore it."""
    stored_key = _rename_key(python_key, _STORED_NAMES)
    if to_python_key(stored_key) != python_key:
        raise ValueError(f"python_key must not contain a stored name from RENAMED_KEYS; got {python_key!r}")
    return stored_key


def to_python_keys[Value](stored: Mapping[str, Value]) -> dict[str, Value]:
    """Return the contents of a file with Python paths as keys."""
    return {to_python_key(key): value for key, value in stored.items()}


def to_stored_keys[Value](values: Mapping[str, Value]) -> dict[str, Value]:
    """Return `values`, such as a `state_dict`, with the keys under which they are stored."""
    return {to_stored_key(key): value for key, value in values.items()}


def flatten_fields(prefix: str, record: Any) -> dict[str, Any]:
    """Return the fields of the dataclass instance `record` under the keys "{prefix}.{field}"."""
    return {f"{prefix}.{field.name}": getattr(record, field.name) for field in fields(record)}


def pop_fields[Value](values: dict[str, Value], prefix: str, record_type: Any) -> dict[str, Value]:
    """Remove "{prefix}.{field}" from `values` for each field of the dataclass `record_type`; return them by field."""
    return {field.name: values.pop(f"{prefix}.{field.name}") for field in fields(record_type)}


def migrate_description(description: Mapping[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's JSON `description`, with defaults for the keys that older releases did not write.

    Format 2 does not record the potential of its ranking coefficients, and copied them into fine-tuned checkpoints.
    They therefore order candidates, but do not count as a calibration.
    """
    return {"ranking": {}, "ranking_potential": None, **description}


def migrate_dataset_arrays(stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return a data set's arrays with Python paths as keys, and NaN for the fields that older releases lack."""
    arrays = to_python_keys(stored)
    for split in DATASET_SPLITS:
        for name in OPTIONAL_DATASET_FIELDS:
            arrays.setdefault(f"{split}.{name}", np.full(len(arrays[f"{split}.groups"]), np.nan))
    return arrays
