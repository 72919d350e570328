import numpy as np
import pytest
from scipy.special import expit, softmax

from ase_uflow.training.calibration import cross_validate_rows, fit_coefficients
from ase_uflow.training.evaluation.summary import compute_calibration_error

TRUE_WEIGHTS = np.array([0.6, -30, 0, 0, 0, 0, 0, 0])


@pytest.fixture(scope="module")
def rows():
    """400 targets with six candidates each, whose matches are sampled from `TRUE_WEIGHTS`."""
    rng, rows = np.random.default_rng(0), []
    for count in range(1, 401):
        features = np.column_stack(
            [rng.normal(-3, 1.5, 6), rng.random(6) / 10, *rng.normal(2, 0.3, (2, 6)), rng.random(6), np.zeros((6, 3))]
        )
        match_index = rng.choice(6, p=softmax(features @ TRUE_WEIGHTS)) if rng.random() < expit(1) else None
        matches = [(index == match_index,) * 2 for index in range(6)]
        rows.append({"formula": f"Cu{count}O", "features": features.tolist(), "matches": matches})
    return rows


def test_fit_coefficients_recovers_the_true_weights(rows):
    coefficients = fit_coefficients(rows)
    assert coefficients["log_prior"] == pytest.approx(0.6, rel=0.25)
    assert coefficients["enthalpy"] == pytest.approx(-30, rel=0.25)


def test_cross_validate_rows_gives_calibrated_probabilities(rows):
    assert compute_calibration_error(cross_validate_rows(rows, 5), 5) < 0.04
