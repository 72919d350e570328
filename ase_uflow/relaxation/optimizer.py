"""Trust-region limited-memory BFGS in preconditioned coordinates. The caller evaluates each proposed geometry.

ASE's optimisers call the calculator themselves and start from a scalar Hessian, so they cannot share a batch, pause
between scheduling rounds or use the preconditioner.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import get_lapack_funcs

from .preconditioner import Preconditioner


@dataclass(frozen=True)
class TrustRegionConfig:
    """The step control of `TrustRegionBFGS`. Lengths are those of `Preconditioner.measure_step`."""

    max_radius_angstrom: float = 0.5
    min_radius_angstrom: float = 1e-3  # at this radius, a step is accepted even if it raises the enthalpy
    growth_factor: float = 2  # multiplies the radius after an accepted step
    rejection_divisor: float = 2  # divides the length of a rejected step
    backtrack_divisor: float = 3  # divides the length of a step that leads to an invalid geometry
    max_backtracks: int = 4  # in the optimiser's lifetime
    enthalpy_noise_ev_per_atom: float = 2e-5  # a step may raise the enthalpy by this much
    preconditioner_range_angstrom: float = 0.3  # beyond this distance from its reference, it is rebuilt
    max_pair_count: int = 50  # of steps and gradient changes, which define the Hessian
    transferred_pair_count: int = 4  # the latest pairs, which remain when the preconditioner is rebuilt
    scaling_pair_count: int = 2  # the latest pairs, whose curvature scales the preconditioner
    min_inverse_curvature: float = 0.3  # the limits of that scale
    max_inverse_curvature: float = 5.0
    min_curvature_fraction: float = 0.2  # Powell's damping: the least curvature of a step, relative to the model's


TRUST_REGION = TrustRegionConfig()
_MIN_DIVISOR = 1e-12  # avoids a division by zero at a stationary point

_solve_triangular = get_lapack_funcs("trtrs", dtype=np.float64)


@dataclass(frozen=True, eq=False)
class QuadraticModel:
    """The L-BFGS model of the cell's enthalpy (eV) around the last accepted point."""

    preconditioner: Preconditioner
    coordinates: np.ndarray  # (parameters,) of that point
    gradient: np.ndarray  # (parameters,)
    steps: np.ndarray  # (pairs, parameters) the oldest first
    gradient_changes: np.ndarray  # (pairs, parameters) each has a positive product with its step

    @classmethod
    def from_preconditioner(cls, preconditioner: Preconditioner, forces: np.ndarray, virial: np.ndarray) -> Self:
        """Return the model with the identity as Hessian, given `forces` and `virial` at the reference geometry."""
        coordinates, no_pairs = np.zeros(len(preconditioner)), np.empty((0, len(preconditioner)))
        gradient = preconditioner.compute_gradient(coordinates, forces, virial)
        return cls(preconditioner, coordinates, gradient, no_pairs, no_pairs)

    @cached_property
    def newton_step(self) -> np.ndarray:
        """The step to the model's minimum. Each loop of the two-loop recursion is a triangular solve."""
        steps, changes, config = self.steps, self.gradient_changes, TRUST_REGION
        if not len(steps):
            return -self.gradient
        squared_ratios = (np.vecdot(steps, steps) / np.vecdot(changes, changes))[-config.scaling_pair_count :]
        scale = squared_ratios.prod() ** (0.5 / len(squared_ratios))
        scale = min(max(scale, config.min_inverse_curvature), config.max_inverse_curvature)
        products = steps @ changes.T
        change_weights, _ = _solve_triangular(products, steps @ self.gradient)
        remainder = scale * (self.gradient - change_weights @ changes)
        step_weights, _ = _solve_triangular(
            products, products.diagonal() * change_weights - changes @ remainder, trans=1
        )
        return -remainder - step_weights @ steps

    @cached_property
    def predicted_decrease(self) -> float:
        """The enthalpy difference between the current point and the model's minimum, in eV."""
        return max(-self.gradient @ self.newton_step, 0) / 2

    @property
    def is_out_of_range(self) -> bool:
        """Whether the current point is too far from the preconditioner's reference geometry."""
        return self.preconditioner.measure_step(self.coordinates) > TRUST_REGION.preconditioner_range_angstrom

    def copy_with_forces(self, forces: np.ndarray, virial: np.ndarray) -> Self:
        """Return a copy with the same Hessian, and the gradient of `forces` and `virial` at the current point."""
        return replace(self, gradient=self.preconditioner.compute_gradient(self.coordinates, forces, virial))

    def copy_with_preconditioner(self, preconditioner: Preconditioner, forces: np.ndarray, virial: np.ndarray) -> Self:
        """Return `from_preconditioner` with the latest pairs. `preconditioner` must have the same free parameters."""
        old, new, latest = self.preconditioner.scaling, preconditioner.scaling, -TRUST_REGION.transferred_pair_count
        return replace(
            self.from_preconditioner(preconditioner, forces, virial),
            steps=_solve_triangular(new, (self.steps[latest:] @ old).T, lower=True, trans=1)[0].T,
            gradient_changes=(new @ _solve_triangular(old, self.gradient_changes[latest:].T, lower=True)[0]).T,
        )

    def copy_with_pair(self, step: np.ndarray, gradient: np.ndarray) -> Self:
        """Return a copy whose Hessian accounts for the `gradient` after `step`, a multiple of `newton_step`."""
        if not (newton_product := step @ self.newton_step) > 0:
            return self
        expected_change, change = -self.gradient * (step @ step / newton_product), gradient - self.gradient
        expected_curvature, curvature = step @ expected_change, step @ change
        if not expected_curvature > 0:
            return self
        if curvature < (min_curvature := TRUST_REGION.min_curvature_fraction * expected_curvature):
            change += (min_curvature - curvature) / (expected_curvature - curvature) * (expected_change - change)
        steps, changes = np.vstack([self.steps, step]), np.vstack([self.gradient_changes, change])
        latest = -TRUST_REGION.max_pair_count
        return replace(self, steps=steps[latest:], gradient_changes=changes[latest:])


@dataclass(eq=False)
class TrustRegionBFGS:
    """Chooses steps. Call `propose_geometry`, then either `backtrack` or `update`.

    Attributes:
        model: The quadratic model. It is None until the first evaluation, and the methods require it.
        trust_radius: The maximum length of the next step, in Å.
        backtrack_count: The number of proposed geometries that were invalid.
        pending_step: (parameters,) the step to the last proposed geometry.
    """

    model: QuadraticModel | None = None
    trust_radius: float = TRUST_REGION.max_radius_angstrom
    backtrack_count: int = 0
    pending_step: np.ndarray | None = None

    def copy(self) -> Self:
        """Return a copy that can be updated independently."""
        return replace(self)

    def _compute_newton_step(self) -> tuple[np.ndarray, float]:
        """Return the step to the model's minimum and its length in Å."""
        assert self.model is not None
        step = self.model.newton_step
        return step, self.model.preconditioner.measure_step(step)

    def propose_geometry(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the cell and positions (Å) after the quasi-Newton step, shortened to the trust radius."""
        assert self.model is not None
        step, length = self._compute_newton_step()
        self.pending_step = step * min(1, self.trust_radius / max(length, _MIN_DIVISOR))
        return self.model.preconditioner.compute_geometry(self.model.coordinates + self.pending_step)

    def backtrack(self) -> bool:
        """Shrink the trust radius because the proposed geometry is invalid. Return whether another try is allowed."""
        _, length = self._compute_newton_step()
        self.trust_radius = min(self.trust_radius, length) / TRUST_REGION.backtrack_divisor
        self.backtrack_count += 1
        return self.backtrack_count <= TRUST_REGION.max_backtracks

    def update(self, enthalpy: float, previous_enthalpy: float, forces: np.ndarray, virial: np.ndarray) -> bool:
        """Update the model and the trust radius, and return whether the proposed geometry is accepted.

        `enthalpy` (eV/atom), `forces` and `virial` belong to the proposed geometry, and `previous_enthalpy` to the last
        accepted one. A rejected step still updates the Hessian.
        """
        model, step = self.model, self.pending_step
        assert model is not None
        assert step is not None
        coordinates = model.coordinates + step
        gradient = model.preconditioner.compute_gradient(coordinates, forces, virial)
        self.model = model.copy_with_pair(step, gradient)
        is_uphill = enthalpy > previous_enthalpy + TRUST_REGION.enthalpy_noise_ev_per_atom
        if is_uphill and self.trust_radius > TRUST_REGION.min_radius_angstrom:
            radius = model.preconditioner.measure_step(step) / TRUST_REGION.rejection_divisor
            self.trust_radius = max(radius, TRUST_REGION.min_radius_angstrom)
            return False
        self.model = replace(self.model, coordinates=coordinates, gradient=gradient)
        self.trust_radius = min(TRUST_REGION.growth_factor * self.trust_radius, TRUST_REGION.max_radius_angstrom)
        return True
