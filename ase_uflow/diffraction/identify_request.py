"""Validate the arguments of `identify_phases`. torch is not imported, so that invalid input fails quickly."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ase.atoms import Atoms
from ase.data import atomic_numbers, chemical_symbols
from ase.formula import Formula

from .._utils.validation import PathLike, make_value_error, validate_positive_integer
from ..crystal.chemical_system import parse_system
from ..crystal.composition import Composition, FormulaLike, parse_formula
from ..generation.request import make_request
from ..model.checkpoint.metadata import CheckpointMetadata
from .options import MAX_PHASES

MAX_ELEMENTS = 10
MAX_KNOWN = 50
MAX_KNOWN_ATOMS = 500

type KnownPhase = FormulaLike | PathLike
type KnownPhases = KnownPhase | Iterable[KnownPhase] | None


def _is_path(entry: Any) -> bool:
    """Return whether `entry` names a file: it is a path object, exists, or has a suffix that no formula has."""
    if isinstance(entry, str):
        return Path(entry).suffix[1:2].islower() or os.path.isfile(entry)  # noqa: PTH113 (Path raises for long names)
    return isinstance(entry, os.PathLike)


def _parse_known(known: KnownPhases) -> tuple[list[Composition], list[Atoms]]:
    """Return the reduced formulas and the validated structures among `known`."""
    from ..io.readers import read_structures
    from ..io.validation import InvalidStructureError, validate_crystal

    is_single = isinstance(known, str | Atoms | Formula | Mapping) or hasattr(known, "to_ase_atoms")
    entries: list[Any] = (
        [] if known is None else list(known) if isinstance(known, Iterable) and not is_single else [known]
    )
    compositions, structures = [], []
    for entry in entries:
        try:
            if _is_path(entry):
                structures += read_structures(entry)
            elif hasattr(entry, "to_ase_atoms"):  # a pymatgen Structure
                if not entry.is_ordered:
                    raise ValueError("A site has partial occupancy")
                structures.append(validate_crystal(entry.to_ase_atoms(msonable=False)))
            elif isinstance(entry, Atoms) and entry.cell.rank:
                structures.append(validate_crystal(entry))
            else:
                compositions.append(parse_formula(entry).reduced)
        except (ValueError, InvalidStructureError) as error:
            name = entry if isinstance(entry, str | int | float) else type(entry).__name__
            constraint = "contain formulas, ordered crystals or structure files"
            raise make_value_error(
                "known", constraint, os.fspath(entry) if _is_path(entry) else name, str(error)
            ) from None
    if (count := len(compositions) + len(structures)) > MAX_KNOWN:
        raise make_value_error("known", f"have at most {MAX_KNOWN} phases", count)
    if (atom_count := max(map(len, structures), default=0)) > MAX_KNOWN_ATOMS:
        raise make_value_error("known", f"have at most {MAX_KNOWN_ATOMS:,} atoms in a structure", atom_count)
    return compositions, structures


@dataclass(frozen=True)
class IdentifyRequest:
    """The validated chemistry of a sample.

    Attributes:
        listed_numbers: The atomic numbers of `elements`.
        compositions, structures: The reduced formulas and the crystals of `known`.
        max_phases: The maximum number of phases.
    """

    listed_numbers: frozenset[int]
    compositions: list[Composition]
    structures: list[Atoms]
    max_phases: int

    @property
    def numbers(self) -> list[int]:
        """The atomic numbers of `elements` and of `known`, ascending."""
        formulas = [*self.compositions, *map(parse_formula, self.structures)]
        return sorted(self.listed_numbers.union(*(formula.counts for formula in formulas)))

    def validate_checkpoint(self, metadata: CheckpointMetadata) -> None:
        """Raise `ValueError` unless the checkpoint of `metadata` covers the elements and the known formulas."""
        if unsupported := [chemical_symbols[number] for number in self.numbers if number not in metadata.elements]:
            raise make_value_error("elements", f"be ones that checkpoint {metadata.name} was trained on", unsupported)
        for composition in self.compositions:
            make_request(composition, metadata)


def parse_request(elements: str | Iterable[str] | None, known: KnownPhases, max_phases: int) -> IdentifyRequest:
    """Return the arguments of `identify_phases` as an `IdentifyRequest`, or raise `ValueError`."""
    symbols = [] if elements is None else parse_system(elements, "elements", min_count=1)
    max_phases = validate_positive_integer("max_phases", max_phases, maximum=MAX_PHASES)
    request = IdentifyRequest(frozenset(atomic_numbers[symbol] for symbol in symbols), *_parse_known(known), max_phases)
    if not request.numbers:
        raise make_value_error("elements", "list the elements of the sample, as in Ti,Zn,O", elements)
    if len(request.numbers) > MAX_ELEMENTS:
        all_symbols = [chemical_symbols[number] for number in request.numbers]
        raise make_value_error("elements", f"be at most {MAX_ELEMENTS}, with those of known", all_symbols)
    return request
