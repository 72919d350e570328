"""Batched numerical routines that the lattice search, the indexing and the direct-space search share."""

import numpy as np

EPSILON = 1e-30  # added to a denominator that may be zero
FWHM_PER_SIGMA = 2.355  # of a Gaussian


def bin_linear(positions: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """Split each weight between the two grid points that enclose its position, and drop what falls off the grid.

    Args:
        positions: (n_rows, n_weights) fractional grid indices.
        weights: (n_weights,) or (n_rows, n_weights).
        size: The number of grid points.

    Returns:
        (n_rows, size) the sum at each grid point.
    """
    row_count, padded_size = len(positions), size + 3
    padded_positions = np.clip(positions + 1, 0, size + 1)
    lower_indices = padded_positions.astype(int)
    upper_weights = (padded_positions - lower_indices) * weights
    flat_indices = (lower_indices + padded_size * np.arange(row_count)[:, None]).ravel()
    lower_sums = np.bincount(flat_indices, (weights - upper_weights).ravel(), row_count * padded_size)
    upper_sums = np.bincount(flat_indices + 1, upper_weights.ravel(), row_count * padded_size)
    return (lower_sums + upper_sums).reshape(row_count, -1)[:, 1 : size + 1]


def compute_gauss_newton_step(
    jacobian: np.ndarray,
    residuals: np.ndarray,
    damping: np.ndarray,
    *,
    weights: np.ndarray | None = None,
    restraint_gradient: np.ndarray | None = None,
) -> np.ndarray:
    """Solve (Jᵀ W J + D) step = Jᵀ W r - g for each member of a batch.

    Args:
        jacobian: J, (batch, n_data, n_parameters) or (n_data, n_parameters): the derivatives of the model.
        residuals: r, (batch, n_data): the observed values minus the model's.
        damping: D, (n_parameters, n_parameters). It includes the Hessian of any restraint.
        weights: The diagonal of W, (batch, n_data). By default 1.
        restraint_gradient: g, (batch, n_parameters). By default 0.

    Returns:
        (batch, n_parameters) the step to add to the parameters.
    """
    weighted_transpose = jacobian.mT if weights is None else jacobian.mT * weights[:, None]
    right_hand_side = weighted_transpose @ residuals[..., None]
    if restraint_gradient is not None:
        right_hand_side -= restraint_gradient[..., None]
    return np.linalg.solve(weighted_transpose @ jacobian + damping, right_hand_side)[..., 0]
