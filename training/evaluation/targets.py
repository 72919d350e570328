"""Read and select the target structures of an evaluation."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ase.atoms import Atoms

from ase_uflow._utils.validation import make_value_error
from ase_uflow.crystal.symmetry.detection import find_primitive_cell, is_possible_supercell, to_spglib_cell
from ase_uflow.crystal.symmetry.tolerances import EVALUATION_PRIMITIVE_SYMPREC
from ase_uflow.io.readers import read_records
from ase_uflow.io.records import load_valid_structures

from ..data.labels import BOOLEAN_VALUES


class TargetFilter(NamedTuple):
    """Skips `skip` targets, takes the next `limit`, and of those retains the ones with at most `max_atoms` atoms."""

    skip: int = 0
    limit: int | None = None
    max_atoms: int | None = None

    def select(self, targets: list[Atoms]) -> list[tuple[int, Atoms]]:
        """Return the selected `targets` with their indices. Raise ValueError if there are none."""
        if not 0 <= self.skip < len(targets):
            raise make_value_error("skip", f"be between 0 and {len(targets) - 1}", self.skip)
        selected = [
            (index, atoms)
            for index, atoms in list(enumerate(targets))[self.skip :][: self.limit]
            if self.max_atoms is None or len(atoms) <= self.max_atoms
        ]
        if not selected:
            raise make_value_error("max_atoms", "be at least the atom count of one target", self.max_atoms)
        return selected


def _reduce_to_primitive(atoms: Atoms) -> Atoms:
    """Return the primitive cell of `atoms`, or `atoms` itself if it is primitive."""
    cell = to_spglib_cell(atoms)
    primitive = find_primitive_cell(cell, EVALUATION_PRIMITIVE_SYMPREC) if is_possible_supercell(cell) else None
    lattice, fractional, numbers = primitive or cell
    if len(numbers) == len(atoms):
        return atoms
    return Atoms(numbers, cell=lattice, scaled_positions=fractional, pbc=True, info=atoms.info)


def read_targets(path: Path, where: Sequence[str] = ()) -> list[Atoms]:
    """Return the primitive cells of the structures in `path`, except those with a false value for a key in `where`."""
    records = [
        record
        for record in read_records([path])
        if all(BOOLEAN_VALUES.get(str(record.metadata.get(key)).lower(), 1) for key in where)
    ]
    return [_reduce_to_primitive(atoms) for _, atoms in load_valid_structures(records)]
