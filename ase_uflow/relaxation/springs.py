"""An approximate Hessian of a crystal: springs between neighbours, and springs on the angles between bonds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms
from ase.data import covalent_radii
from scipy.sparse import csr_array

from .._utils.ragged import ragged_arange
from ..crystal.elements import get_electronegativities
from ..crystal.neighbours import NeighbourList, find_neighbours
from ..crystal.symmetry.operations import SymmetryOperations

MAX_DENSE_PARAMETER_COUNT = 80  # beyond this, a sparse product is faster
REFERENCE_LENGTH_ANGSTROM = 2.5
REFERENCE_ELECTRONEGATIVITY = 2.0  # also that of an element without a value


@dataclass(frozen=True)
class SpringModel:
    """The stiffness of the springs. The defaults are a fit to CHGNet's Hessians of 217 crystals.

    Below, lengths are divided by `REFERENCE_LENGTH_ANGSTROM`, and x is a Pauling electronegativity minus
    `REFERENCE_ELECTRONEGATIVITY`.

    Attributes:
        cutoff_angstrom: The length of the longest spring.
        reference_stiffness_ev_per_angstrom2: The stiffness of a spring for which all the factors below are 1.
        length_exponent: The stiffness is proportional to this power of the length,
        radius_exponent: to this power of the sum of the covalent radii,
        electronegativity_weights: and to the exponential of these times (x₁ + x₂, min(x₁, x₂), x₁ x₂).
        hydrogen_factor: Multiplies the stiffness for each hydrogen atom.
        max_stiffness_ev_per_angstrom2: The limit of the stiffness.
        isotropic_fraction: The stiffness in every direction, relative to that along the spring.
        bending_fraction: The stiffness of an angle, as an arc length, relative to the geometric mean of its bonds.
        max_bond_ratio: The length of the longest bond, relative to the sum of the covalent radii.
        min_bending_stiffness_ev_per_angstrom2: Softer angles are omitted.
        min_squared_sine: Limits the derivative of an angle between nearly collinear bonds.
        min_displacement_stiffness_ev_per_angstrom2: Added to every displacement.
        min_strain_stiffness_ev_per_atom: Added to every strain.
    """

    cutoff_angstrom: float = 4.2
    reference_stiffness_ev_per_angstrom2: float = 2.6
    length_exponent: float = -7.5
    radius_exponent: float = 4.1
    electronegativity_weights: tuple[float, float, float] = (0.25, 0.55, 0.44)
    hydrogen_factor: float = 0.55
    max_stiffness_ev_per_angstrom2: float = 100.0
    isotropic_fraction: float = 0.005
    bending_fraction: float = 0.023
    max_bond_ratio: float = 1.25
    min_bending_stiffness_ev_per_angstrom2: float = 0.02
    min_squared_sine: float = 0.05
    min_displacement_stiffness_ev_per_angstrom2: float = 0.025
    min_strain_stiffness_ev_per_atom: float = 0.4

    def compute_stiffness(self, number_pairs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Return the stiffness in eV/Å² of springs of `lengths` (Å) between the atomic `number_pairs` (2, springs)."""
        first, second = np.nan_to_num(get_electronegativities() - REFERENCE_ELECTRONEGATIVITY)[number_pairs]
        stiffness = (
            self.reference_stiffness_ev_per_angstrom2
            * (lengths / REFERENCE_LENGTH_ANGSTROM) ** self.length_exponent
            * (covalent_radii[number_pairs].sum(axis=0) / REFERENCE_LENGTH_ANGSTROM) ** self.radius_exponent
            * np.exp(
                np.dot(self.electronegativity_weights, [first + second, np.minimum(first, second), first * second])
            )
            * self.hydrogen_factor ** (number_pairs == 1).sum(axis=0)
        )
        return np.minimum(stiffness, self.max_stiffness_ev_per_angstrom2)


SPRINGS = SpringModel()
# Stiffer, and the same for all elements. The limits on the strain energy in a measured cell refer to this model.
STRAIN_ENERGY_SPRINGS = SpringModel(
    reference_stiffness_ev_per_angstrom2=2.216,
    length_exponent=-4.6,
    radius_exponent=0,
    electronegativity_weights=(0, 0, 0),
    hydrogen_factor=1,
    max_stiffness_ev_per_angstrom2=60.0,
    isotropic_fraction=0.06,
    bending_fraction=0,
    min_displacement_stiffness_ev_per_angstrom2=0.1,
    min_strain_stiffness_ev_per_atom=1.0,
)


class FreeParameters(NamedTuple):
    """The displacements and strains that a relaxation may vary. The strains are the last parameters."""

    directions: np.ndarray  # (atoms, 3, 3) three displacement directions for each atom; zero if not free
    parameter_indices: np.ndarray  # (atoms, 3) the parameter that multiplies each direction
    strains: np.ndarray  # (free strains, 3, 3)

    @property
    def displacement_count(self) -> int:
        return int(self.parameter_indices.max()) + 1 if self.directions.any() else 0


def _compute_bending_gradients(
    springs: SpringModel, edges: NeighbourList, stiffness: np.ndarray, bonds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs (angles, 2) of `bonds` with a common centre, and the gradients (angles, 2, 3) of their angles.

    The gradients are with respect to the two edge vectors, and are multiplied by the square root of the stiffness.
    """
    centres, indices = edges.centres[bonds], np.arange(len(bonds))
    later_counts = np.searchsorted(centres, centres, side="right") - indices - 1
    first = np.repeat(indices, later_counts)
    pairs = bonds[np.column_stack([first, first + 1 + ragged_arange(later_counts)])]
    bending = springs.bending_fraction * np.sqrt(stiffness[pairs].prod(axis=1))
    is_stiff = bending > springs.min_bending_stiffness_ev_per_angstrom2
    pairs, bending = pairs[is_stiff], bending[is_stiff]
    lengths = edges.lengths[pairs]
    directions = edges.vectors[pairs] / lengths[..., None]
    cosines = np.vecdot(directions[:, 0], directions[:, 1])
    scales = np.sqrt(bending * lengths.prod(axis=1) / np.maximum(1 - cosines**2, springs.min_squared_sine))
    return pairs, (directions[:, ::-1] - cosines[:, None, None] * directions) * (scales[:, None] / lengths)[..., None]


def compute_spring_hessian(
    atoms: Atoms, symmetry: SymmetryOperations, parameters: FreeParameters, springs: SpringModel
) -> np.ndarray:
    """Return the positive-definite Hessian of `springs` in the free `parameters`."""
    (directions, parameter_indices, strains), displacement_count = parameters, parameters.displacement_count
    parameter_count = displacement_count + len(strains)
    representatives, orbit_indices, orbit_sizes = symmetry.orbits
    edges = find_neighbours(atoms.cell.array, atoms.positions, springs.cutoff_angstrom, representatives)
    number_pairs = atoms.numbers[[edges.centres, edges.neighbours]]
    stiffness = springs.compute_stiffness(number_pairs, edges.lengths)

    # Each edge vector depends on the parameters of its two atoms and on every strain.
    strain_indices = np.broadcast_to(np.arange(displacement_count, parameter_count), (len(edges.centres), len(strains)))
    indices = np.hstack([parameter_indices[edges.neighbours], parameter_indices[edges.centres], strain_indices])
    jacobian = np.hstack(
        [directions[edges.neighbours], -directions[edges.centres], (edges.vectors @ strains).transpose(1, 0, 2)]
    )
    jacobian *= np.sqrt(orbit_sizes[orbit_indices[edges.centres]] / 2)[:, None, None]

    # The Hessian is the sum of the outer products of these rows, whose columns are the parameters.
    stretching = np.empty((len(stiffness), 4, 3))
    stretching[:, 0], stretching[:, 1:] = (
        edges.vectors / edges.lengths[:, None],
        springs.isotropic_fraction**0.5 * np.eye(3),
    )
    stretching_rows = (stretching * np.sqrt(stiffness)[:, None, None]) @ jacobian.mT
    bonds = np.flatnonzero(edges.lengths < springs.max_bond_ratio * covalent_radii[number_pairs].sum(axis=0))
    pairs, gradients = _compute_bending_gradients(springs, edges, stiffness, bonds)
    bending_rows = np.einsum("aepc,aec->aep", jacobian[pairs], gradients)
    row_lengths = np.repeat([0, indices.shape[1], 2 * indices.shape[1]], [1, 4 * len(stiffness), len(pairs)])
    values = np.concatenate([stretching_rows.ravel(), bending_rows.ravel()])
    columns = np.concatenate([indices.repeat(4, axis=0).ravel(), indices[pairs].ravel()])
    rows = csr_array((values, columns, np.cumsum(row_lengths)), shape=(len(row_lengths) - 1, parameter_count))
    hessian = _compute_gram_matrix(rows)
    hessian[np.diag_indices(parameter_count)] += np.repeat(
        [springs.min_displacement_stiffness_ev_per_angstrom2, springs.min_strain_stiffness_ev_per_atom * len(atoms)],
        [displacement_count, len(strains)],
    )
    return hessian


def _compute_gram_matrix(rows: csr_array) -> np.ndarray:
    """Return `rows.T @ rows` as a dense array."""
    if rows.shape[1] > MAX_DENSE_PARAMETER_COUNT:
        return (rows.T @ rows).toarray()
    dense = rows.toarray()
    return dense.T @ dense
