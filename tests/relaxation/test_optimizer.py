from dataclasses import replace

import numpy as np
import pytest

from ase_uflow.relaxation.optimizer import TRUST_REGION
from tests.relaxation.helpers import build_alloy, build_state, run_emt_steps


@pytest.fixture(scope="module")
def state():
    return run_emt_steps(build_state(build_alloy(), fmax=1e-6), 4)


def test_newton_step_satisfies_secant_equation(state):
    model = state.optimizer.model
    assert len(model.steps) == 3
    np.testing.assert_allclose(replace(model, gradient=model.gradient_changes[-1]).newton_step, -model.steps[-1])


def test_copy_with_pair_damps_negative_curvature(state):
    model = state.optimizer.model
    step = model.newton_step / 2
    curvature = step @ model.copy_with_pair(step, 3 * model.gradient).gradient_changes[-1]
    assert curvature == pytest.approx(TRUST_REGION.min_curvature_fraction * -(step @ model.gradient) / 2)


def test_copy_with_pair_ignores_zero_step(state):
    model = state.optimizer.model
    assert model.copy_with_pair(0 * model.gradient, model.gradient) is model


def test_copy_with_preconditioner_preserves_steps_and_curvatures(state):
    model = state.optimizer.model
    preconditioner = model.preconditioner.recentre(state.atoms, state.symmetry)
    copy = model.copy_with_preconditioner(preconditioner, state.evaluation.forces, np.zeros((3, 3)))
    np.testing.assert_allclose(copy.steps @ preconditioner.scaling, model.steps @ model.preconditioner.scaling)
    np.testing.assert_allclose(copy.steps @ copy.gradient_changes.T, model.steps @ model.gradient_changes.T)
