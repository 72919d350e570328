"""Plot a calculated powder pattern against the measured one."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from .._utils.validation import PathLike
from .figures import create_figure, save_figure

MARKER_OFFSET_FRACTION = 0.04  # of the range of the counts
MARK_LENGTH = 0.8  # as a fraction of the distance between rows
PHASE_COLORS = ("seagreen", "royalblue", "darkorchid", "saddlebrown")


def plot_pattern_fit(
    two_theta: np.ndarray,
    measured_counts: np.ndarray,
    calculated_counts: np.ndarray,
    phase_reflections: Sequence[tuple[str, np.ndarray]],
    unexplained_angles: Sequence[float],
    *,
    label: str,
    title: str,
    path: PathLike | None = None,
) -> Figure:
    """Draw a Rietveld plot: both patterns, the reflection marks and the difference curve.

    Args:
        two_theta: (n_points,) in degrees, ascending.
        measured_counts, calculated_counts: (n_points,) including the background.
        phase_reflections: For each row of marks, its legend entry (or "") and 2θ of its reflections, in degrees.
        unexplained_angles: 2θ of the measured peaks to mark as unexplained, in degrees.
        label: The legend entry of the calculated pattern.
        title: The title of the figure.
        path: The file in which the figure is also saved, if any.
    """
    figure, row_count = create_figure(10, 5.5), max(len(phase_reflections), 1)
    pattern_axes, reflection_axes, difference_axes = figure.subplots(
        3, sharex=True, height_ratios=[10, 0.6 * row_count, 2.5]
    )
    pattern_axes.plot(two_theta, measured_counts, ".", color="0.25", markersize=2.5, label="Measured")
    pattern_axes.plot(two_theta, calculated_counts, color="crimson", linewidth=0.9, label=label)
    if len(unexplained_angles):
        offset = MARKER_OFFSET_FRACTION * np.ptp(measured_counts)
        heights = np.interp(unexplained_angles, two_theta, measured_counts) + offset
        pattern_axes.plot(unexplained_angles, heights, "v", color="darkorange", markersize=5, label="Unexplained")
    pattern_axes.set(title=title, ylabel="Intensity", xlim=two_theta[[0, -1]])
    for row, ((name, angles), color) in enumerate(zip(phase_reflections, cycle(PHASE_COLORS))):
        reflection_axes.vlines(angles, -row - MARK_LENGTH, -row, color=color, linewidth=0.7)
        if name:
            pattern_axes.plot([], [], "|", color=color, label=name)
    pattern_axes.legend(frameon=False)
    reflection_axes.set_axis_off()
    difference_axes.plot(two_theta, measured_counts - calculated_counts, color="#4878a8", linewidth=0.7)
    difference_axes.set(xlabel="2θ (degrees)", ylabel="Difference")
    return save_figure(figure, path)
