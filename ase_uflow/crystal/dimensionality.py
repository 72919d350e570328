"""The dimensionality of a crystal's bond network, by the scoring of Larsen et al. (2019).

`ase.geometry.dimensionality` implements the same method, but takes longer than a relaxation.
"""

from dataclasses import dataclass

import numpy as np
from ase.atoms import Atoms
from ase.data import covalent_radii

from .neighbours import find_neighbours


@dataclass(frozen=True)
class DimensionalityConfig:
    """Parameters of the scoring. A bond ratio is a distance divided by the sum of the two covalent radii."""

    max_bond_ratio: float = 1.9
    score_width_ratio: float = 0.15  # σ of the scoring function


DIMENSIONALITY = DimensionalityConfig()


def _extend_basis(basis: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """Return the integer `basis` (k, 3), with `translation` appended if it is linearly independent."""
    extended = np.vstack([basis, translation])
    return extended if np.linalg.det(extended @ extended.T) > 0.5 else basis  # the determinant is an integer


def _find_percolation_ratios(atoms: Atoms) -> list[float]:
    """Return the smallest bond ratios at which a connected component is periodic in one, two and three directions."""
    max_ratio, radii = DIMENSIONALITY.max_bond_ratio, covalent_radii[atoms.numbers]
    pairs = find_neighbours(atoms.cell.array, atoms.positions, 2 * max_ratio * radii.max())
    ratios = pairs.lengths / (radii[pairs.centres] + radii[pairs.neighbours])
    ratios /= np.clip(ratios.min(initial=np.inf), 1, max_ratio)  # otherwise soft metals and salts would have no bonds
    bonds = np.flatnonzero((ratios < max_ratio) & (pairs.centres <= pairs.neighbours))

    components = np.arange(len(atoms))
    images = np.zeros((len(atoms), 3), dtype=int)  # translations that make one copy of each component connected
    bases = [np.empty((0, 3))] * len(atoms)  # the independent translations that map each component onto itself
    percolation_ratios: list[float] = []
    for bond in bonds[np.argsort(ratios[bonds])]:
        centre, neighbour = pairs.centres[bond], pairs.neighbours[bond]
        component, other_component = components[centre], components[neighbour]
        translation = images[centre] + pairs.images[bond] - images[neighbour]
        if component != other_component:
            is_merged = components == other_component
            images[is_merged] += translation
            components[is_merged] = component
            for period in bases[other_component]:
                bases[component] = _extend_basis(bases[component], period)
        elif translation.any():
            bases[component] = _extend_basis(bases[component], translation)
        percolation_ratios += [ratios[bond]] * (len(bases[component]) - len(percolation_ratios))
        if len(percolation_ratios) == 3:
            break
    return percolation_ratios + [max_ratio] * (3 - len(percolation_ratios))


def compute_dimensionality(atoms: Atoms) -> int:
    """Return 0 (molecules), 1 (chains), 2 (layers) or 3 (framework) for the most extended component of `atoms`.

    The result is the dimensionality that holds over the interval of bond ratios with the highest score.
    """
    excess = (np.maximum(np.array(_find_percolation_ratios(atoms)) - 1, 0) / DIMENSIONALITY.score_width_ratio) ** 2
    return int(np.diff([0, *excess / (1 + excess), 1]).argmax())
