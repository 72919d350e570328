import math
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest

from ase_uflow.diffraction.acceptance import ACCEPTANCE, find_failed_criteria
from ase_uflow.diffraction.profile import Refinement
from tests.diffraction.helpers import TWO_THETA, find_operations, process_scan
from tests.helpers import build_rutile


def evaluate_rutile(pattern, fit=0.95, max_explained_angle=180, strain_energy=0.0, excess_enthalpy=0.0):
    """Return the failed criteria, as one string, of a tetragonal structure with these properties."""
    atoms, calculated = build_rutile(), pattern.net_counts * (pattern.two_theta < max_explained_angle)
    refinement = Refinement(fit, np.eye(3), 0.0, calculated, np.empty(0))
    state: Any = SimpleNamespace(
        atoms=atoms, symmetry=find_operations(atoms), enthalpy=-5.0, estimate_strain_energy=lambda: strain_energy
    )
    return " ".join(find_failed_criteria(pattern, refinement, state, -5.0 - excess_enthalpy, ACCEPTANCE.solved_fit))


@pytest.mark.parametrize(
    "properties",
    [
        pytest.param({"strain_energy": 0.07, "excess_enthalpy": 0.24}, id="within_all_limits"),
        pytest.param({"excess_enthalpy": -math.inf}, id="lowest_enthalpy_unknown"),
        pytest.param({"max_explained_angle": 60}, id="weak_unexplained_peaks"),
        pytest.param({"fit": 0.90, "excess_enthalpy": 0.04}, id="moderate_fit_low_enthalpy"),
    ],
)
def test_find_failed_criteria_accepts_structure_within_limits(rutile_pattern, properties):
    assert evaluate_rutile(rutile_pattern, **properties) == ""


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"fit": 0.84}, "No candidate explains"),
        ({"max_explained_angle": 20}, "No candidate explains"),
        ({"strain_energy": 0.09}, "strain energy in this cell is 0.090"),
        ({"excess_enthalpy": 0.26}, "lowest polymorph is 0.260"),
        ({"fit": 0.90, "excess_enthalpy": 0.06}, "lowest polymorph is 0.060"),
    ],
)
def test_find_failed_criteria_names_exceeded_limit(rutile_pattern, properties, expected):
    assert expected in evaluate_rutile(rutile_pattern, **properties)


@pytest.mark.parametrize(
    ("heights", "expected"),
    [
        ([1, 1, 0, 0], "the pattern has 2"),
        ([1, 1, 1, 0], "explains 3, and needs 4"),
        pytest.param([1, 1, 1, 0.2], "explains 3, and needs 4", id="impurity_peak"),
    ],
)
def test_find_failed_criteria_requires_more_peaks_than_parameters(heights, expected):
    profile = 2.0 ** -(((TWO_THETA[:, None] - [25, 38, 55, 70]) / 0.1) ** 2) @ heights
    pattern = process_scan((TWO_THETA, np.random.default_rng(0).poisson(200 + 5000 * profile)))
    assert expected in evaluate_rutile(pattern, max_explained_angle=60)
