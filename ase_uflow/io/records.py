"""`StructureRecord`: one structure of an input file, or the reason why it is invalid."""

import warnings
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from ase.atoms import Atoms

from ..crystal.occupancy import SUPERCELL_ADVICE
from .cif import read_cif
from .validation import DISORDERED, InvalidStructureError, validate_crystal

MAX_REPORTED_NAMES = 10  # for each reason


@dataclass(frozen=True)
class StructureRecord:
    """One structure of an input file.

    Attributes:
        name: The `material_id`, or the path followed by an index if the file holds several structures.
        content: The structure, its CIF text, or the error that prevented reading it. CIF text is parsed only in
            `to_atoms`, so that worker processes can share that cost.
        metadata: The other cells of its table row, or its `info`.
    """

    name: str
    content: Atoms | str | InvalidStructureError
    metadata: Mapping[str, object] = field(default_factory=dict)

    def to_atoms(self) -> Atoms:
        """Return the validated structure, or raise `InvalidStructureError`."""
        if isinstance(self.content, InvalidStructureError):
            raise self.content
        return read_cif(self.content) if isinstance(self.content, str) else validate_crystal(self.content)


def format_names(names: Sequence[str]) -> str:
    """Return the first `MAX_REPORTED_NAMES` of `names`, followed by an ellipsis if there are more."""
    return ", ".join(names[:MAX_REPORTED_NAMES]) + (", ..." if len(names) > MAX_REPORTED_NAMES else "")


def format_skipped_records(names_by_reason: Mapping[str, Sequence[str]]) -> list[str]:
    """Return one line for each reason, with the number of skipped records and the first names."""
    return [f"{len(names)} {reason}: {format_names(names)}" for reason, names in names_by_reason.items()]


def _format_advice(reasons: Container[str]) -> str:
    return f". {SUPERCELL_ADVICE}" if DISORDERED in reasons else ""


def load_valid_structures(records: Sequence[StructureRecord]) -> list[tuple[StructureRecord, Atoms]]:
    """Return each valid record with its structure, and issue one warning that lists the invalid records.

    Raises:
        ValueError: If no record is valid.
    """
    valid_records, names_by_reason = [], defaultdict(list)
    for record in records:
        try:
            valid_records.append((record, record.to_atoms()))
        except InvalidStructureError as error:
            if len(records) == 1:
                raise ValueError(f"{record.name}: {error}{_format_advice([error.reason])}") from error
            names_by_reason[error.reason].append(record.name)
    report = "; ".join(format_skipped_records(names_by_reason)) + _format_advice(names_by_reason)
    if not valid_records:
        raise ValueError(f"structures must include a usable structure; got {report or 'none'}")
    if names_by_reason:
        warnings.warn(f"read {len(valid_records)} structures, and skipped {report}", stacklevel=3)
    return valid_records
