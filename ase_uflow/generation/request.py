"""The validated constraints on the structures of one formula. Does not import torch."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from ase.atoms import Atoms
from ase.data import chemical_symbols

from .._utils.validation import make_value_error, validate_positive_integer
from ..crystal.composition import Composition, FormulaLike, NominalComposition, parse_formula
from ..crystal.constants import ENANTIOMORPH_REPRESENTATIVES, GROUP_COUNT, MAX_ELEMENTS, get_enantiomorph_representative
from ..crystal.supercell import build_compact_supercell
from ..crystal.symmetry.detection import SpglibCell
from ..crystal.symmetry.symbols import parse_spacegroup
from ..model.checkpoint.metadata import CheckpointMetadata
from ..model.tables import SymmetryTables
from .cell_constraint import (
    CellFit,
    CellLike,
    PrimitiveLattice,
    group_lattices_by_formula_units,
    parse_cell,
    transform_to_input_cell,
)

DEFAULT_STEPS = 5
MAX_STEPS = 1000
DEFAULT_COUNT = 20
MAX_CELL_ATOMS = 2000  # in a returned cell, which may be a supercell
SEED_UPPER_BOUND = 2**31
WRAP_DECIMALS = 12  # rounding before wrapping keeps a coordinate of -1e-17 from becoming 1

type RandomLike = int | np.random.Generator | np.random.RandomState | None
FormulaCountLike = int | Collection[int] | None
type CellSizes = dict[int, int]  # reduced formulas in the primitive cell -> primitive cells in the returned structure


@dataclass(frozen=True)
class GenerationRequest:
    """A composition with its constraints on cell size, space group and lattice."""

    composition: Composition
    cell_sizes: tuple[CellSizes, ...]  # one entry for each value of `z`, or a single entry if `z` is None
    spacegroup: int | None
    # Formula units -> the lattices of the input cell that can hold them; empty without an input cell
    lattices: Mapping[int, list[PrimitiveLattice]] = field(default_factory=dict)

    def get_group_weights(self, formula_units: int) -> np.ndarray:
        """Return the weight (231,) of each space group for a primitive cell of `formula_units`; 0 excludes it."""
        weights = np.ones(GROUP_COUNT)
        if self.lattices:
            weights = np.max([lattice.group_weights for lattice in self.lattices[formula_units]], axis=0)
        if self.spacegroup:
            return weights * (np.arange(GROUP_COUNT) == get_enantiomorph_representative(self.spacegroup))
        return weights

    def fit_cell(self, cell: np.ndarray, formula_units: int, group: int, tables: SymmetryTables) -> CellFit | None:
        """Return the likeliest fit of the primitive `cell` (3, 3) to the input cell, or None if no lattice fits."""
        fits = (lattice.fit(cell, group, tables) for lattice in self.lattices.get(formula_units, []))
        return max((fit for fit in fits if fit is not None), key=lambda fit: fit.likelihood, default=None)


def estimate_volume(composition: Composition, metadata: CheckpointMetadata) -> float:
    """Return the volume of the reduced formula in Å³, from the element volumes fitted to the training data."""
    counts, atom_count = composition.reduced.counts, composition.reduced.atom_count
    return atom_count * math.exp(metadata.log_volume[list(counts)] @ list(counts.values()) / atom_count)


def describe_size_limit(metadata: CheckpointMetadata) -> str:
    """Return the sentence that states the size limit of a checkpoint."""
    limit = f"Checkpoint {metadata.name} covers primitive cells of at most {metadata.max_atoms} atoms"
    return f"{limit} in {metadata.max_orbits} orbits" if metadata.max_orbits < metadata.max_atoms else limit


def _find_lattices(
    composition: Composition, cell: CellLike, z_values: list[int] | None, metadata: CheckpointMetadata
) -> dict[int, list[PrimitiveLattice]]:
    """Return `GenerationRequest.lattices`. Raise `ValueError` if `cell` cannot hold the composition."""
    volume, formula_volume = np.linalg.det(parse_cell(cell)), estimate_volume(composition, metadata)

    def has_requested_contents(formula_units: int, lattice: PrimitiveLattice) -> bool:
        z, remainder = divmod(formula_units * round(volume / lattice.volume), composition.formula_units)
        return not remainder and (z_values is None or z in z_values)

    max_formula_units = metadata.max_atoms // composition.reduced.atom_count
    lattices_by_units = {}
    for formula_units, lattices in group_lattices_by_formula_units(cell, formula_volume, max_formula_units).items():
        if matching := [lattice for lattice in lattices if has_requested_contents(formula_units, lattice)]:
            lattices_by_units[formula_units] = matching
    if not lattices_by_units:
        contents = composition if z_values is None else f"{' or '.join(map(str, z_values))} {composition}"
        estimated_atoms = volume / formula_volume * composition.reduced.atom_count
        if estimated_atoms > metadata.max_atoms:
            raise ValueError(
                f"cell must hold {contents} within the size limit; got a volume of {volume:.1f} Å³, which is about "
                f"{estimated_atoms:.0f} atoms. {describe_size_limit(metadata)}"
            )
        raise ValueError(
            f"cell must hold {contents} at a plausible density; got a volume of {volume:.1f} Å³. "
            f"One {composition} takes about {formula_volume * composition.formula_units:.0f} Å³"
        )
    return lattices_by_units


def _enumerate_cell_sizes(
    composition: Composition, z_values: list[int] | None, supercells: bool, metadata: CheckpointMetadata
) -> tuple[CellSizes, ...]:
    """Return `GenerationRequest.cell_sizes`. Raise `ValueError` if a requested cell exceeds a size limit."""
    largest = composition * (z_values[-1] if z_values else 1)
    parameters = "formula" if z_values is None else "formula and z"
    smallest_primitive = composition.reduced if supercells else largest
    if smallest_primitive.atom_count > metadata.max_atoms:
        raise ValueError(
            f"{'formula' if supercells else parameters} must fit the size limit; got {smallest_primitive}, which has "
            f"{smallest_primitive.atom_count} atoms. {describe_size_limit(metadata)}"
        )
    if largest.atom_count > MAX_CELL_ATOMS:
        raise ValueError(
            f"{parameters} must give at most {MAX_CELL_ATOMS:,} atoms in a cell; got {largest}, which has "
            f"{largest.atom_count} atoms. Repeat a smaller result with Atoms.repeat"
        )
    written_units, max_units = composition.formula_units, metadata.max_atoms // composition.reduced.atom_count
    primitive_units = range(1, max_units + 1)
    if z_values is None:  # the smallest supercell that holds a whole number of the formula as written
        total_units = {units: math.lcm(units, written_units) for units in primitive_units}
        max_total = max(max_units, written_units)
        cell_sizes = [{units: total // units for units, total in total_units.items() if total <= max_total}]
    else:
        totals = [z * written_units for z in z_values]
        cell_sizes = [{units: total // units for units in primitive_units if total % units == 0} for total in totals]
    if not supercells:
        cell_sizes = [{units: 1 for units, copy_count in sizes.items() if copy_count == 1} for sizes in cell_sizes]
    return tuple(cell_sizes)


def validate_checkpoint_elements(numbers: Iterable[int], formula: str, metadata: CheckpointMetadata) -> None:
    """Raise `ValueError` unless the checkpoint was trained on the atomic `numbers` of `formula`."""
    if unsupported := [chemical_symbols[number] for number in numbers if number not in metadata.elements]:
        raise ValueError(
            f"formula must contain only supported elements; got {formula!r}. "
            f"Checkpoint {metadata.name} was not trained on {', '.join(unsupported)}"
        )


def make_request(
    formula: FormulaLike | Composition | NominalComposition,
    metadata: CheckpointMetadata,
    *,
    z: FormulaCountLike = None,
    spacegroup: int | str | None = None,
    supercells: bool = True,
    cell: CellLike = None,
) -> GenerationRequest:
    """Validate the arguments of `UFlowGenerator.generate` against the checkpoint's `metadata`."""
    composition = parse_formula(formula)
    validate_checkpoint_elements(composition.counts, str(composition), metadata)
    if len(composition.counts) > (max_elements := min(MAX_ELEMENTS, metadata.max_orbits)):
        raise make_value_error("formula", f"have at most {max_elements} elements", str(composition))
    for name, value in ("spacegroup", spacegroup), ("cell", cell):
        if value is not None and not metadata.has_labels:
            raise make_value_error(name, f"be None, as checkpoint {metadata.name} proposes no symmetry", value)
    group = None if spacegroup is None else parse_spacegroup(spacegroup)
    z_values = None if z is None else parse_z(z)
    if cell is not None:
        lattices = _find_lattices(composition, cell, z_values, metadata)
        return GenerationRequest(composition, (dict.fromkeys(lattices, 1),), group, lattices)
    return GenerationRequest(composition, _enumerate_cell_sizes(composition, z_values, supercells, metadata), group)


def build_requested_atoms(
    crystal: SpglibCell, request: GenerationRequest, copy_count: int, fit: CellFit | None, info: dict[str, Any]
) -> Atoms:
    """Convert the primitive `crystal` to `Atoms` with this `info`, as the enantiomorph that `request` names.

    The result is in the input cell if `fit` is given, and otherwise in a supercell of `copy_count` primitive cells.
    """
    cell, fractional, numbers = crystal
    if request.spacegroup in ENANTIOMORPH_REPRESENTATIVES:
        fractional = -fractional
    if fit is not None:
        cell, fractional = transform_to_input_cell(fit, cell, fractional)
    elif copy_count > 1:
        cell, fractional = build_compact_supercell(cell, fractional, copy_count)
        cell = np.linalg.cholesky(cell @ cell.T)  # rotates a onto x, and b into the xy plane
    numbers = np.repeat(numbers, len(fractional) // len(numbers))
    positions = (fractional.round(WRAP_DECIMALS) % 1) @ cell
    return Atoms(numbers=numbers, positions=positions, cell=cell, pbc=True, info=info)


def parse_z(z: int | Collection[int]) -> list[int]:
    """Return the distinct values of `z`, ascending. Raise `ValueError` unless they are positive integers."""
    if isinstance(z, Iterable) and not isinstance(z, str):
        values = list(islice(z, MAX_CELL_ATOMS + 1))
        if len(values) > MAX_CELL_ATOMS:
            raise ValueError(f"z must have at most {MAX_CELL_ATOMS:,} values; got more, starting with {values[:3]}")
        if not (z_values := sorted({validate_positive_integer("z", value) for value in values})):
            raise make_value_error("z", "contain at least one number of formula units", z)
        return z_values
    return [validate_positive_integer("z", z)]


def resolve_seed(rng: RandomLike) -> int:
    """Return `rng` if it is an integer, one draw if it is a generator, and a seed from fresh entropy if it is None."""
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(SEED_UPPER_BOUND))
    if isinstance(rng, np.random.RandomState):
        return int(rng.randint(SEED_UPPER_BOUND))
    if rng is np.random:  # ASE passes the module itself as its default generator
        return int(np.random.randint(SEED_UPPER_BOUND))  # noqa: NPY002
    if isinstance(rng, bool) or not isinstance(rng, Integral) or rng < 0:
        raise make_value_error("rng", "be a non-negative integer, a numpy Generator or a RandomState", rng)
    return int(rng)
