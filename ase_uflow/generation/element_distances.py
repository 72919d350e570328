"""How unlike two elements are, as candidates for sharing a site."""

from functools import lru_cache

import numpy as np
import torch

from ..model.model import Model

REFERENCE_ELEMENTS = slice(3, 84)  # Li to Bi, whose median distance is the unit of the element distances
SIZE_DESCRIPTORS = slice(0, 2)  # electronegativity and radius


def _compute_relative_distances(points: np.ndarray) -> np.ndarray:
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    return distances / np.median(distances[REFERENCE_ELEMENTS, REFERENCE_ELEMENTS])


@lru_cache(maxsize=2)
@torch.inference_mode()
def compute_element_distances(model: Model) -> np.ndarray:
    """Return how unlike two elements are (119, 119), with a median of about 1.

    It is the mean of their distances in electronegativity and radius, and in the type scorer's element embedding,
    which is learned from the elements that have the same role in a structure type.
    """
    distances = _compute_relative_distances(model.tables.descriptors[:, SIZE_DESCRIPTORS])
    if (scorer := model.scorer) is None:
        return distances
    inputs = torch.cat([scorer.element.weight, scorer.to_tensor(model.tables.descriptors)], dim=1)
    return (distances + _compute_relative_distances(scorer.element_encoder(inputs).cpu().numpy())) / 2
