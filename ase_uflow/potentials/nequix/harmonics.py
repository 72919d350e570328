"""Real spherical harmonics, their coupling coefficients and their rotation matrices.

The harmonics have a mean square of 1 on the sphere, and degree 1 is sqrt(3) (x, y, z). The network's output does not
depend on the orthonormal basis within a degree, so this one need not equal that of e3nn, with which it was trained.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy.polynomial.legendre import Legendre, leggauss
from torch import Tensor

from ..._utils.devices import to_tensor

COUPLING_ZERO_TOLERANCE = 1e-10


def get_degree_slice(degree: int) -> slice:
    """Return the columns of `degree` in an array of the harmonics of all degrees from 0."""
    return slice(degree**2, (degree + 1) ** 2)


def _sample_harmonics(degree: int, polar_cosines: np.ndarray, azimuths: np.ndarray) -> np.ndarray:
    """Return the unnormalised harmonics (2 `degree` + 1, points), in the order cosine terms, sine terms, zonal term."""
    legendre = Legendre.basis(degree)
    phases = np.sqrt(1 - polar_cosines**2) * np.exp(1j * azimuths)
    terms = [legendre.deriv(order)(polar_cosines) * phases**order for order in range(1, degree + 1)]
    return np.array([*np.real(terms), *np.imag(terms), legendre(polar_cosines)])


@cache
def compute_coupling(first_degree: int, second_degree: int, output_degree: int) -> np.ndarray:
    """Return the Clebsch-Gordan coefficients (first, second, output) of three degrees whose sum is even.

    They are the integrals of the products of three harmonics, scaled to a sum of squares of 2 `output_degree` + 1.
    """
    degrees = first_degree, second_degree, output_degree
    point_count = 3 * max(degrees) + 1  # along each angle, for which the quadrature is exact
    nodes, node_weights = leggauss(point_count)
    polar_cosines, weights = np.repeat(nodes, point_count), np.repeat(node_weights, point_count)
    azimuths = np.tile(np.linspace(0, 2 * np.pi, point_count, endpoint=False), point_count)
    samples = [_sample_harmonics(degree, polar_cosines, azimuths) for degree in degrees]
    normalised = [values / np.sqrt(values**2 @ weights)[:, None] for values in samples]
    integrals = np.einsum("ip,jp,kp,p->ijk", *normalised, weights)
    coupling = integrals * np.sqrt(2 * output_degree + 1) / np.linalg.norm(integrals)
    return np.where(np.abs(coupling) < COUPLING_ZERO_TOLERANCE, 0.0, coupling)


def compute_wigner_matrices(rotations: np.ndarray, max_degree: int) -> list[np.ndarray]:
    """Return for each degree up to `max_degree` the matrices D (rotations, m, m) with Y(v @ R) = Y(v) @ D.

    `rotations` (rotations, 3, 3) are orthogonal, proper or improper.
    """
    matrices = [np.ones((len(rotations), 1, 1))]
    for degree in range(1, max_degree + 1):
        coupling = compute_coupling(degree - 1, 1, degree).reshape(-1, 2 * degree + 1)
        products = matrices[-1][:, :, None, :, None] * rotations[:, None, :, None, :]
        matrices.append(coupling.T @ products.reshape(-1, len(coupling), len(coupling)) @ coupling)
    return matrices


class SphericalHarmonics:
    """Evaluates the harmonics up to `max_degree` on `device`, each degree from the previous one."""

    def __init__(self, max_degree: int, device: torch.device) -> None:
        self._recurrences = []  # (previous m * 3, m)
        for degree in range(1, max_degree + 1):
            coupling = compute_coupling(degree - 1, 1, degree)
            # Along z only the zonal harmonic is not zero, and it equals sqrt(2 degree + 1).
            scale = np.sqrt((2 * degree + 1) / (2 * degree - 1)) / coupling[-1, -1, -1]
            self._recurrences.append(to_tensor(scale * coupling.reshape(-1, 2 * degree + 1), device))

    def __call__(self, directions: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Return the harmonics (edges, components) of the unit vectors `directions` (edges, 3), and a backward pass.

        The backward pass returns the gradient (edges, 3) with respect to `directions`, with an arbitrary parallel part.
        """
        columns = directions.T.contiguous()  # with the edges along the last axis, the products are vectorised
        blocks = [torch.ones_like(columns[:1])]
        for recurrence in self._recurrences:
            blocks.append(recurrence.T @ (blocks[-1][:, None] * columns).flatten(0, 1))

        def backward(harmonic_gradients: Tensor) -> Tensor:
            gradient = torch.zeros_like(columns)
            for degree, recurrence in enumerate(self._recurrences, start=1):
                # A harmonic is a symmetric form in `degree` copies of the direction, and each contributes equally.
                partials = recurrence @ harmonic_gradients[:, get_degree_slice(degree)].T
                gradient.add_((partials.unflatten(0, (-1, 3)) * blocks[degree - 1][:, None]).sum(dim=0), alpha=degree)
            return gradient.T

        return torch.cat(blocks).T.contiguous(), backward
