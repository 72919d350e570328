import numpy as np

from ase_uflow.reporting.phonon_plot import plot_bands


def test_plot_bands_breaks_at_jump_and_highlights_imaginary_frequencies():
    distances, frequencies = np.array([0.0, 1, 1, 2]), np.array([[0.0], [3], [-0.1], [-2]])
    axes = plot_bands(distances, distances, ["G", "X", "M1", "R"], frequencies, 0.3, title="").axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["Γ", "X\nM₁", "R"]
    expected = [[0, 3], [np.nan, np.nan], [-0.1, -2], [np.nan, -2]]
    np.testing.assert_array_equal([line.get_ydata() for line in axes.lines], expected)
