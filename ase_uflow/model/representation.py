"""The flow's state: one row for each token, with a position in channels 0 to 2 and a copy of the lattice after it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._utils.ragged import ragged_arange
from ..crystal.constants import GRID_SIZE
from ..crystal.strain import compute_strain, compute_stretch
from .batch import OrbitBatch
from .tables import SymmetryTables
from .tokens import Tokens


@dataclass(frozen=True, eq=False)
class StructureBatch:
    """The cells and the concatenated atoms of several crystals."""

    cells: np.ndarray  # (crystals, 3, 3) right-handed, in Å
    atom_counts: np.ndarray  # (crystals,)
    numbers: np.ndarray  # (atoms,) atomic numbers
    fractional: np.ndarray  # (atoms, 3) not wrapped into the cell


class Representation(ABC):
    """The mapping between crystals and states (tokens, channels), and the geometry of the state space."""

    channels: int
    feature_count: int

    def __init__(self, tables: SymmetryTables) -> None:
        self.tables = tables

    @abstractmethod
    def encode(self, batch: OrbitBatch, positions: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Return the state (tokens, channels) for `positions` (tokens, 3) and `cells` (crystals, 3, 3) in Å."""

    @abstractmethod
    def decode(self, batch: OrbitBatch, state: np.ndarray) -> StructureBatch:
        """Return the crystals for `state` (tokens, channels), with every orbit expanded to its atoms."""

    def constrain(self, tokens: Tokens, vector: Tensor) -> Tensor:
        """Project `vector` (tokens, channels), a state or a velocity, onto the symmetry constraints."""
        return vector

    def project_noise(self, tokens: Tokens, gaussian: Tensor) -> Tensor:
        """Return the state at t = 1 for the independent normal variates `gaussian` (tokens, channels)."""
        return gaussian

    def compute_velocity(self, tokens: Tokens, clean: Tensor, noise: Tensor) -> Tensor:
        """Return the velocity along the straight path from `clean` at t = 0 to `noise` at t = 1."""
        return noise - clean

    def compute_features(self, tokens: Tokens, state: Tensor, t: Tensor) -> Tensor:
        """Return the network's input (tokens, feature_count) for `state` at the times `t` (crystals,)."""
        return state

    def compute_squared_error(self, tokens: Tokens, residual: Tensor) -> Tensor:
        """Return the loss (crystals,) for the velocity `residual` (tokens, channels)."""
        return tokens.average_by_crystal(residual.square()).mean(dim=1)


def _average_lattice_channels(batch: OrbitBatch, state: np.ndarray) -> np.ndarray:
    return np.add.reduceat(state[:, 3:], batch.starts) / batch.token_counts[:, None]


class CartesianRepresentation(Representation):
    """The paper's state: a Cartesian position and the nine components of the Niggli cell, in Å."""

    channels = 12
    feature_count = channels

    def encode(self, batch: OrbitBatch, positions: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return np.hstack([positions, cells.reshape(-1, 9)[batch.batch_index]])

    def decode(self, batch: OrbitBatch, state: np.ndarray) -> StructureBatch:
        cells = _average_lattice_channels(batch, state).reshape(-1, 3, 3)
        fractional = np.einsum("ti,tij->tj", state[:, :3], np.linalg.pinv(cells)[batch.batch_index])
        handedness = np.where(np.linalg.det(cells) < 0, -1.0, 1.0)
        fractional *= handedness[batch.batch_index, None]
        return StructureBatch(cells * handedness[:, None, None], batch.token_counts, batch.numbers, fractional)


class FractionalRepresentation(Representation):
    """An offset from the site's origin in the reference cell, and the cell's six logarithmic strains.

    Symmetry constraints are linear in both, so a state that satisfies them at t = 1 satisfies them at all times.
    The lattice channels of all tokens of one crystal are equal.
    """

    HARMONIC_COUNT = 4
    HARMONIC_DAMPING = 0.25  # an amplitude is exp(-HARMONIC_DAMPING * variance of the phase noise)
    POSITION_SCALE = 5.0
    STRAIN_SCALE = 4.0
    channels = 9
    feature_count = channels + 6 * HARMONIC_COUNT

    def _compute_expected_strain(self, batch: OrbitBatch) -> np.ndarray:
        """Return the isotropic strain (crystals, 6) that gives the reference cell the volume expected of its atoms."""
        counts = batch.count_elements(self.tables)
        atom_counts = counts.sum(axis=1)
        log_volume = np.log(atom_counts) + counts @ self.tables.log_volume / atom_counts
        log_reference = np.log(np.linalg.det(self.tables.basis))[batch.groups]
        return np.outer((log_volume - log_reference) / 3, [1, 1, 1, 0, 0, 0])

    def encode(self, batch: OrbitBatch, positions: np.ndarray, cells: np.ndarray) -> np.ndarray:
        strain = compute_strain(np.linalg.solve(self.tables.basis[batch.groups], cells))
        strain = strain - self._compute_expected_strain(batch)
        return np.hstack([positions * self.POSITION_SCALE, strain[batch.batch_index] * self.STRAIN_SCALE])

    def decode(self, batch: OrbitBatch, state: np.ndarray) -> StructureBatch:
        # Projecting again, in double precision, makes the symmetry exact.
        tables, groups, sites = self.tables, batch.groups, batch.sites
        strain = _average_lattice_channels(batch, state) / self.STRAIN_SCALE + self._compute_expected_strain(batch)
        cells = tables.basis[groups] @ compute_stretch(np.einsum("ci,cij->cj", strain, tables.strain_projector[groups]))
        offsets = np.einsum("ti,tij->tj", state[:, :3] / self.POSITION_SCALE, tables.projector[sites])
        token_groups = groups[batch.batch_index]
        points = np.einsum("ti,tij->tj", tables.origin[sites] + offsets, np.linalg.inv(tables.basis)[token_groups])

        multiplicity = tables.multiplicity[sites]
        atom_tokens = np.repeat(np.arange(len(sites)), multiplicity)
        operations = token_groups[atom_tokens], tables.cosets[sites[atom_tokens], ragged_arange(multiplicity)]
        fractional = np.einsum("ai,aij->aj", points[atom_tokens], tables.rotations[operations])
        fractional += tables.translations[operations] / GRID_SIZE
        atom_counts = np.add.reduceat(multiplicity, batch.starts)
        return StructureBatch(cells, atom_counts, batch.numbers[atom_tokens], fractional)

    def _project(self, tokens: Tokens, positions: Tensor, strains: Tensor) -> Tensor:
        """Return the constrained state for `positions` (tokens, 3) and `strains` (crystals, 6)."""
        positions = (positions[:, :, None] * tokens.projector).sum(dim=1)
        strains = (strains[:, :, None] * tokens.strain_projector).sum(dim=1)
        return torch.cat([positions, strains[tokens.batch_index]], dim=1)

    def constrain(self, tokens: Tokens, vector: Tensor) -> Tensor:
        return self._project(tokens, vector[:, :3], tokens.average_by_crystal(vector[:, 3:]))

    def project_noise(self, tokens: Tokens, gaussian: Tensor) -> Tensor:
        return self._project(tokens, gaussian[:, :3], gaussian[tokens.first_token, 3:])

    def compute_features(self, tokens: Tokens, state: Tensor, t: Tensor) -> Tensor:
        """Append harmonics of each coordinate to `state`, damped as the noise at time `t` randomises their phase."""
        time = t[tokens.batch_index, None, None]
        frequency = 2 * math.pi * torch.arange(1, self.HARMONIC_COUNT + 1, device=state.device, dtype=state.dtype)
        phase = (tokens.origin + state[:, :3] / self.POSITION_SCALE)[:, :, None] * frequency
        amplitude = torch.exp(-self.HARMONIC_DAMPING * (frequency * time / self.POSITION_SCALE) ** 2)
        return torch.cat([state, (amplitude * phase.sin()).flatten(1), (amplitude * phase.cos()).flatten(1)], dim=1)

    def compute_squared_error(self, tokens: Tokens, residual: Tensor) -> Tensor:
        squares = residual.square()
        position_error = tokens.sum_by_crystal(squares[:, :3]).sum(dim=1)
        strain_error = tokens.average_by_crystal(squares[:, 3:]).sum(dim=1)
        return (position_error + strain_error) / self.channels


REPRESENTATIONS: dict[str, type[Representation]] = {
    "cartesian": CartesianRepresentation,
    "fractional": FractionalRepresentation,
}
