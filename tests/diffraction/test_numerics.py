import numpy as np

from ase_uflow.diffraction.numerics import bin_linear, compute_gauss_newton_step


def test_bin_linear_splits_weights_and_drops_those_off_the_grid():
    binned = bin_linear(np.array([[0.25, 2.0], [-np.inf, 2.5]]), np.array([4.0, 2.0]), 3)
    np.testing.assert_allclose(binned, [[3, 1, 2], [0, 0, 1]])


def test_compute_gauss_newton_step_solves_restrained_linear_problem():
    rng = np.random.default_rng(0)
    jacobian, observed, weights = rng.normal(size=(8, 3)), rng.normal(size=(2, 8)), rng.random((2, 8))
    start, restraint = rng.normal(size=(2, 3)), np.diag([0.5, 2.0, 0.0])
    step = compute_gauss_newton_step(
        jacobian, observed - start @ jacobian.T, restraint, weights=weights, restraint_gradient=start @ restraint
    )
    for solution, values, root_weights in zip(start + step, observed, np.sqrt(weights), strict=True):
        matrix = np.vstack([root_weights[:, None] * jacobian, np.sqrt(restraint)])
        np.testing.assert_allclose(solution, np.linalg.lstsq(matrix, np.pad(root_weights * values, (0, 3)))[0])
