"""The interface between the trainer and the data of one network."""

from typing import Any, Protocol

import numpy as np
from torch import Tensor

VALIDATION_TOP_COUNT = 10  # the proposer and the type scorer match if the target is among this many predictions


class Task(Protocol):
    """The examples of one data split. `indices` (batch,) selects structures of that split."""

    def compute_sample_weights(self) -> np.ndarray:
        """Return the relative frequency (structures,) with which each structure is sampled."""
        ...

    def compute_match_rate(self, network: Any, indices: np.ndarray, rng: np.random.Generator) -> float:
        """Return the fraction of the structures that `network` predicts correctly."""
        ...

    def compute_loss(
        self,
        network: Any,
        ema_network: Any,
        indices: np.ndarray,
        progress: float,
        substitution_probability: float,
        rng: np.random.Generator,
    ) -> Tensor:
        """Return the scalar loss of `network` on one batch.

        `ema_network` has the exponential moving average of the weights, `progress` is the completed fraction of the
        run, and `substitution_probability` is the probability that augmentation replaces an element.
        """
        ...
