import numpy as np

from ase_uflow.reporting.pressure_plot import build_pressure_grid, plot_enthalpy_curves


def test_build_pressure_grid_includes_ends_and_transitions():
    assert {0, 3.21, 10} <= set(build_pressure_grid([0, 5, 10], [3.21]))


def test_plot_enthalpy_curves_shows_excess_of_competitive_phases():
    enthalpies = np.array([[0, 0.1, 0.2], [0.05, 0.1, 0.15], [1, 1, np.nan]])
    (axes,) = plot_enthalpy_curves(np.array([0, 5, 10]), enthalpies, ["A", "B", "C"], [5], title="Title").axes
    curves, labels = axes.get_legend_handles_labels()
    assert labels == ["A", "B"]
    np.testing.assert_allclose([curve.get_ydata() for curve in curves], [[0, 0, 50], [50, 0, 0]])
    assert [text.get_text() for text in axes.texts] == ["5.0"]
