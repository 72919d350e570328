"""A measured unit cell as a constraint: its possible primitive lattices, and the fit of a candidate to each."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from ase.atoms import Atoms
from ase.cell import Cell
from ase.geometry import cell_to_cellpar, cellpar_to_cell

from .._utils.validation import make_value_error
from ..crystal.constants import GROUP_COUNT, get_crystal_system
from ..crystal.lattice import CENTRING_MATRICES, RHOMBOHEDRAL_CENTRING_BY_GAMMA, reduce_lattice
from ..crystal.strain import STRAIN_BASIS, compute_strain, compute_stretch
from ..model.tables import SymmetryTables

CellLike = Any  # six parameters, three vectors, an `ase.cell.Cell` or an `Atoms`

# Proper rotations of the lattice that each crystal system requires; index 0 is the unlabelled group.
REQUIRED_ROTATIONS = np.array([1, 1, 2, 4, 8, 6, 12, 24])
HEXAGONAL_GROUPS = range(143, 195)
HEXAGONAL_CELL_VOLUME = 0.75**0.5  # of the unit hexagonal prism


@dataclass(frozen=True)
class CellTolerances:
    """The error model of a measured cell. Strains are dimensionless."""

    measured_strain: float = 0.008  # typical error of the input cell
    predicted_strain: float = 0.05  # typical error of a cell from the flow
    max_rotation_strain: float = 8 * measured_strain  # a change of basis with less strain is a lattice symmetry
    max_forbidden_strain: float = 5 * measured_strain  # largest misfit that the candidate's symmetry cannot follow
    hexagonal_length_tolerance: float = 4 * measured_strain  # relative difference of a and b
    angle_tolerance_degrees: float = 3.0  # from 60, 90 or 120
    min_volume_ratio: float = 0.5  # relative to the volume estimated from the composition
    max_volume_ratio: float = 2.0
    min_orthogonality: float = 1e-3  # volume over the product of the lengths; below it a cell is degenerate
    unconventional_centring_probability: float = 0.03  # that a centred input cell is not the conventional cell
    group_weight_exponent: float = 1.5  # a group's weight is its required rotations to this power
    allowed_strain_exponent: float = 4.5  # tail of the Student-t likelihood of the strain that the symmetry allows
    forbidden_strain_exponent: float = 3  # tail of the Student-t likelihood of the strain that it forbids

    @property
    def coincidence_probability(self) -> float:
        """The probability that a strain component is zero by chance, although the symmetry allows it."""
        return self.measured_strain / self.predicted_strain


CELL_TOLERANCES = CellTolerances()


def parse_cell(cell: CellLike) -> np.ndarray:
    """Return the right-handed vectors (3, 3) of `cell`, in Å. Raise `ValueError` if it is invalid or degenerate."""
    try:
        values = np.array(cell.cell if isinstance(cell, Atoms) else cell, dtype=float)
        is_cellpar = values.shape == (6,) and (values > 0).all() and (values[3:] < 180).all()
        is_valid = (values.shape == (3, 3) or is_cellpar) and np.isfinite(values).all()
        vectors = Cell.new(values).array if is_valid else np.zeros((3, 3))
    except TypeError, ValueError, AssertionError:  # ASE asserts that the three angles are compatible
        vectors = np.zeros((3, 3))
    if not abs(np.linalg.det(vectors)) > CELL_TOLERANCES.min_orthogonality * np.linalg.norm(vectors, axis=1).prod():
        raise make_value_error("cell", "be a, b, c in Å with three angles in degrees, or an ASE cell", cell)
    return vectors if np.linalg.det(vectors) > 0 else cellpar_to_cell(cell_to_cellpar(vectors))


@cache
def _enumerate_basis_changes() -> np.ndarray:
    """Return the matrices (changes, 3, 3) with entries -1, 0 or 1 and determinant 1, which relate reduced bases."""
    matrices = np.array(list(product((-1.0, 0.0, 1.0), repeat=9))).reshape(-1, 3, 3)
    return matrices[np.rint(np.linalg.det(matrices)) == 1]


def _reduce_right_handed(cell: np.ndarray) -> np.ndarray:
    reduced = reduce_lattice(cell)
    return reduced * np.sign(np.linalg.det(reduced))


class CellFit(NamedTuple):
    """The best match of a candidate's primitive cell to the input cell."""

    likelihood: float
    cell: np.ndarray  # (3, 3) the candidate's cell, strained towards the lattice as far as its symmetry allows
    to_input_cell: np.ndarray  # (3, 3) integer coordinates of the input vectors in the basis `cell`
    input_cell: np.ndarray  # (3, 3)


@dataclass(frozen=True, eq=False)
class PrimitiveLattice:
    """One interpretation of the input cell: as primitive, or with one centring."""

    input_cell: np.ndarray  # (3, 3) in Å
    primitive: np.ndarray  # (3, 3) reduced and right-handed, in Å

    @property
    def volume(self) -> float:
        """The volume of the primitive cell, in Å³."""
        return float(np.linalg.det(self.primitive))

    @cached_property
    def metrics(self) -> np.ndarray:
        """The flattened metric tensor (changes, 9) after each change of basis."""
        changes = _enumerate_basis_changes()
        return (changes @ self.primitive @ self.primitive.T @ changes.mT).reshape(-1, 9)

    def _compute_strains_from(self, reduced: np.ndarray) -> np.ndarray:
        """Return the first-order strains (changes, 6) from `reduced`, scaled to equal volume, to each basis."""
        inverse = np.linalg.inv(reduced) * (np.linalg.det(reduced) / self.volume) ** (1 / 3)
        return (self.metrics @ np.kron(inverse, inverse).T - np.eye(3).ravel()) @ STRAIN_BASIS.reshape(6, 9).T / 2

    @cached_property
    def group_weights(self) -> np.ndarray:
        """Weights (231,) that rise with a group's lattice symmetry, and are 0 if this lattice lacks that symmetry."""
        strains = np.linalg.norm(self._compute_strains_from(self.primitive), axis=1)
        rotation_count = int((strains < CELL_TOLERANCES.max_rotation_strain).sum())
        required = REQUIRED_ROTATIONS[get_crystal_system(np.arange(GROUP_COUNT))]
        return np.where(required <= rotation_count, required**CELL_TOLERANCES.group_weight_exponent, 0)

    def fit(self, cell: np.ndarray, group: int, tables: SymmetryTables) -> CellFit | None:
        """Fit a candidate's primitive `cell` (3, 3) in the basis that needs the least strain.

        Return None if the lattice lacks the symmetry of the space group `group`.
        """
        tolerances = CELL_TOLERANCES
        predicted_variance, measured_variance = tolerances.predicted_strain**2, tolerances.measured_strain**2
        reduced, projector = _reduce_right_handed(cell), tables.strain_projector[group]
        strains = self._compute_strains_from(reduced)
        costs = (strains**2).sum(axis=1) / predicted_variance
        costs += ((strains - strains @ projector) ** 2).sum(axis=1) / measured_variance
        target = _enumerate_basis_changes()[costs.argmin()] @ self.primitive
        strain = compute_strain(np.linalg.solve(reduced, target))
        allowed_strain = strain @ projector
        allowed_square, forbidden_square = np.sum(allowed_strain**2), np.sum((strain - allowed_strain) ** 2)
        if forbidden_square > tolerances.max_forbidden_strain**2:
            return None

        constraint_count = 6 - np.trace(projector)
        likelihood = tolerances.coincidence_probability**-constraint_count
        likelihood /= (1 + allowed_square / predicted_variance / 3) ** tolerances.allowed_strain_exponent
        likelihood /= (1 + forbidden_square / measured_variance / 3) ** tolerances.forbidden_strain_exponent
        copy_count = round(np.linalg.det(self.input_cell) / self.volume)
        conventional_volume = HEXAGONAL_CELL_VOLUME if group in HEXAGONAL_GROUPS else 1
        if copy_count not in (1, round(conventional_volume / np.linalg.det(tables.basis[group]))):
            likelihood *= tolerances.unconventional_centring_probability
        to_input_cell = np.rint(self.input_cell @ np.linalg.inv(target) @ reduced @ np.linalg.inv(cell))
        return CellFit(float(likelihood), cell @ compute_stretch(allowed_strain), to_input_cell, self.input_cell)


def enumerate_lattices(cell: CellLike) -> list[PrimitiveLattice]:
    """Return `cell` as a primitive lattice, followed by the lattice for each centring that its angles allow."""
    input_cell, angle_tolerance = parse_cell(cell), CELL_TOLERANCES.angle_tolerance_degrees
    lengths, angles = np.split(cell_to_cellpar(input_cell), 2)
    is_right_angle = np.abs(angles - 90) < angle_tolerance
    matrices = [CENTRING_MATRICES["P"]]
    if is_right_angle.sum() >= 2:  # the face normal to a monoclinic cell's unique axis is never centred
        is_allowed = [*is_right_angle, True, is_right_angle.all()]
        matrices += [CENTRING_MATRICES[name] for name, allowed in zip("ABCIF", is_allowed, strict=True) if allowed]
        if abs(lengths[0] / lengths[1] - 1) < CELL_TOLERANCES.hexagonal_length_tolerance:
            for gamma, matrix in RHOMBOHEDRAL_CENTRING_BY_GAMMA.items():
                if abs(angles[2] - gamma) < angle_tolerance:
                    matrices.append(matrix)
    return [PrimitiveLattice(input_cell, _reduce_right_handed(matrix @ input_cell)) for matrix in matrices]


def group_lattices_by_formula_units(
    cell: CellLike, formula_volume: float, max_formula_units: int
) -> dict[int, list[PrimitiveLattice]]:
    """Map formula units, up to `max_formula_units`, to the lattices of `cell` that hold them at a plausible density.

    `formula_volume` is the estimated volume of one formula unit, in Å³. Counts without a lattice are omitted.
    """
    min_ratio, max_ratio = CELL_TOLERANCES.min_volume_ratio, CELL_TOLERANCES.max_volume_ratio
    lattices = enumerate_lattices(cell)
    lattices_by_units = {}
    for formula_units in range(1, max_formula_units + 1):
        volume = formula_units * formula_volume
        if plausible := [lattice for lattice in lattices if min_ratio < lattice.volume / volume < max_ratio]:
            lattices_by_units[formula_units] = plausible
    return lattices_by_units


def transform_to_input_cell(fit: CellFit, cell: np.ndarray, fractional: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell and fractional coordinates of a fitted candidate on the axes of `fit.input_cell`.

    `cell` (3, 3) and `fractional` (atoms, 3) are primitive. The centring copies of each atom are consecutive.
    """
    inverse, copy_count = np.linalg.inv(fit.to_input_cell), round(np.linalg.det(fit.to_input_cell))
    translations = np.array(list(product(range(copy_count), repeat=3))) @ inverse
    centrings = np.unique(np.rint(translations * copy_count) % copy_count, axis=0) / copy_count
    vectors = fit.to_input_cell @ cell
    left, _, right = np.linalg.svd(vectors.T @ fit.input_cell)  # left @ right is the best rotation onto the input cell
    return vectors @ left @ right, ((fractional @ inverse)[:, None] + centrings).reshape(-1, 3)
