"""The distribution of cell sizes and space groups for independent starts, and the order of the known types."""

from dataclasses import dataclass

import numpy as np

from ..crystal.constants import GROUP_COUNT
from ..generation.label_sampling import compute_cell_probabilities, list_known_types
from ..generation.request import GenerationRequest
from ..model.model import Model
from ..model.proposer.beam_search import Label


@dataclass(frozen=True)
class CellWeightConfig:
    """Flattens the proposer's probabilities, whose best `predict` has tried, and favours cheap cells.

    Attributes:
        probability_exponent: The power to which a probability is raised.
        type_count_exponent: Half of the weight of a size is divided among its groups by their numbers of known
            structure types, to this power.
        orbit_scale: The number of general orbits that reduces a weight by a factor of e.
        atom_scale: The number of atoms that does.
        known_type_orbit_factor: Multiplies the orbits of a known type, whose geometry need not be searched.
        max_known_types: The number of known types that are listed.
    """

    probability_exponent: float = 0.4
    type_count_exponent: float = 0.6
    orbit_scale: float = 8.0
    atom_scale: float = 24.0
    known_type_orbit_factor: float = 0.5
    max_known_types: int = 1000


CELL_WEIGHTS = CellWeightConfig()


def _compute_size_factor(atom_counts: np.ndarray, orbit_counts: np.ndarray) -> np.ndarray:
    return np.exp(-orbit_counts / CELL_WEIGHTS.orbit_scale - atom_counts / CELL_WEIGHTS.atom_scale)


def compute_cell_weights(model: Model, request: GenerationRequest) -> np.ndarray | None:
    """Return the probabilities (max_atoms + 1, 231) of formula units and groups, or None if `model` has no proposer."""
    if model.proposer is None:
        return None
    config, tables = CELL_WEIGHTS, model.tables
    weights = compute_cell_probabilities(model.proposer, request) ** config.probability_exponent
    type_counts = 1 + np.bincount(model.vocabulary.groups, minlength=GROUP_COUNT)
    generic = (weights > 0) * type_counts**config.type_count_exponent
    weights += generic * weights.sum(axis=1, keepdims=True) / generic.sum(axis=1, keepdims=True).clip(min=1)
    atom_counts = request.composition.reduced.atom_count * np.arange(len(weights))[:, None]
    weights *= _compute_size_factor(atom_counts, atom_counts / tables.multiplicity[tables.first_site[:-1]])
    return weights / weights.sum() if weights.any() else None


def order_known_types(model: Model, request: GenerationRequest) -> list[Label]:
    """Return the known structure types that satisfy `request`, the probable and cheap ones first."""
    config = CELL_WEIGHTS
    if model.scorer is None:
        return []
    labels = list_known_types(model.scorer, request, model.architecture.max_atoms, config.max_known_types)
    atom_counts = request.composition.reduced.atom_count * np.array([label.formula_units for label in labels])
    orbit_counts = config.known_type_orbit_factor * np.array([len(label.sites) for label in labels])
    weights = np.array([label.probability for label in labels]) ** config.probability_exponent
    return [
        labels[index] for index in np.argsort(-weights * _compute_size_factor(atom_counts, orbit_counts), kind="stable")
    ]
