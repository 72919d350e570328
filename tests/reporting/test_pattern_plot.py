import numpy as np

from ase_uflow.reporting.pattern_plot import plot_pattern_fit


def test_plot_pattern_fit_draws_difference_and_unexplained_peaks():
    two_theta = np.linspace(10, 50, 5)
    measured, calculated = np.array([1.0, 9, 1, 5, 1]), np.array([1.0, 8, 1, 1, 1])
    marks = [("", np.array([20.0]))]
    figure = plot_pattern_fit(two_theta, measured, calculated, marks, [40.0], label="Fm-3m", title="NaCl")
    pattern_axes, _, difference_axes = figure.axes
    assert pattern_axes.get_title() == "NaCl"
    assert [line.get_label() for line in pattern_axes.lines] == ["Measured", "Fm-3m", "Unexplained"]
    np.testing.assert_array_equal(pattern_axes.lines[2].get_xdata(), [40])
    np.testing.assert_array_equal(difference_axes.lines[0].get_ydata(), measured - calculated)
