"""The Bravais lattices that are indexed (all but triclinic), parametrised by their reciprocal metric."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ..crystal.lattice import CENTRING_MATRICES, RHOMBOHEDRAL_CENTRING_BY_GAMMA
from ..crystal.symmetry.symbols import get_centring


@dataclass(frozen=True)
class BravaisConfig:
    """Limits on the enumerated reflections and on valid cells."""

    max_miller_index: int = 29
    max_index_product: int = 216
    centring_exponent: float = 0.7  # a limit on the index product grows with this power of the lattice points per cell
    min_axis_angstrom: float = 2.3
    max_squared_cos_beta: float = 0.5  # a more oblique monoclinic cell has a less oblique setting


BRAVAIS = BravaisConfig()


class _CrystalFamily(NamedTuple):
    metric_basis: list[np.ndarray]
    centrings: str
    spacegroups: range


_XX = np.diag([1.0, 0, 0])
_YY = np.diag([0, 1.0, 0])
_ZZ = np.diag([0, 0, 1.0])
_XY = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]]) / 2
_XZ = np.array([[0, 0, 1], [0, 0, 0], [1, 0, 0]]) / 2
_CENTRING_MATRICES = CENTRING_MATRICES | {"R": RHOMBOHEDRAL_CENTRING_BY_GAMMA[120]}
_CRYSTAL_FAMILIES = (
    _CrystalFamily([_XX + _YY + _ZZ], "PIF", range(195, 231)),
    _CrystalFamily([_XX + _YY + _XY, _ZZ], "PR", range(143, 195)),
    _CrystalFamily([_XX + _YY, _ZZ], "PI", range(75, 143)),
    _CrystalFamily([_XX, _YY, _ZZ], "PCIF", range(16, 75)),
    _CrystalFamily([_XX, _YY, _ZZ, _XZ], "PC", range(3, 16)),
)


@dataclass(frozen=True, eq=False)
class BravaisLattice:
    """A lattice type whose conventional reciprocal metric, in 1/Å², is `parameters @ metric_basis`.

    Attributes:
        metric_basis: (n_parameters, 3, 3).
        centring: The (3, 3) matrix that transforms the conventional cell to a primitive one.
        spacegroups: The numbers of the space groups on this lattice.
        coefficients: (n_reflections, n_parameters), so that q² = coefficients @ parameters.
        index_products: (n_reflections,) (|h| + 1)(|k| + 1)(|l| + 1), ascending. A limit on this product admits high
            orders along one long axis.
    """

    metric_basis: np.ndarray
    centring: np.ndarray
    spacegroups: list[int]
    coefficients: np.ndarray
    index_products: np.ndarray

    @property
    def parameter_count(self) -> int:
        """The number of free lattice parameters."""
        return len(self.metric_basis)

    def get_coefficients(self, max_index_product: int) -> np.ndarray:
        """Return the `coefficients` up to `max_index_product`, a limit that is raised for a centred lattice."""
        limit = max_index_product / np.linalg.det(self.centring) ** BRAVAIS.centring_exponent
        return self.coefficients[self.index_products <= limit]

    def compute_volumes(self, parameters: np.ndarray) -> np.ndarray:
        """Return the primitive volumes in Å³ for `parameters` (n_cells, n_parameters), with 0 for an invalid cell."""
        metrics = np.tensordot(parameters, self.metric_basis, 1)
        xx, yy, zz, xy, xz = metrics[:, (0, 1, 2, 0, 0), (0, 1, 2, 1, 2)].T
        is_valid = (
            (np.minimum(np.minimum(xx, yy), zz) > 0)
            & (np.maximum(np.maximum(xx, yy), zz) < (2 * np.pi / BRAVAIS.min_axis_angstrom) ** 2)
            & (xz**2 < BRAVAIS.max_squared_cos_beta * xx * zz)
        )
        determinants = np.where(is_valid, zz * (xx * yy - xy**2) - yy * xz**2, np.inf)
        return (2 * np.pi) ** 3 * np.linalg.det(self.centring) / np.sqrt(determinants)

    def build_cell(self, parameters: np.ndarray) -> np.ndarray:
        """Return the primitive cell (3, 3) in Å for `parameters` (n_parameters,)."""
        reciprocal_metric = np.tensordot(parameters, self.metric_basis, 1)
        return self.centring @ np.linalg.cholesky(np.linalg.inv(reciprocal_metric)) * 2 * np.pi


@cache
def get_bravais_lattices() -> list[BravaisLattice]:
    """Return the 13 lattices, from cubic to monoclinic."""
    limit = BRAVAIS.max_miller_index
    hkl = np.array(list(product(range(limit + 1), range(limit + 1), range(-limit, limit + 1))))
    index_products = (np.abs(hkl) + 1).prod(axis=1)
    order = np.argsort(index_products, kind="stable")[1:]  # without (0, 0, 0)
    order = order[index_products[order] <= BRAVAIS.max_index_product]
    hkl, index_products, lattices = hkl[order], index_products[order], []
    for family in _CRYSTAL_FAMILIES:
        metric_basis = np.array(family.metric_basis)
        for letter in family.centrings:
            centring = _CENTRING_MATRICES[letter]
            groups = [group for group in family.spacegroups if get_centring(group).replace("A", "C") == letter]
            primitive_hkl = hkl @ centring.T
            is_allowed = np.isclose(primitive_hkl, np.rint(primitive_hkl)).all(axis=1)
            coefficients = np.einsum("hi,pij,hj->hp", hkl[is_allowed], metric_basis, hkl[is_allowed])
            unique = np.sort(np.unique(coefficients, axis=0, return_index=True)[1])
            products = index_products[is_allowed][unique]
            lattices.append(BravaisLattice(metric_basis, centring, groups, coefficients[unique], products))
    return lattices
