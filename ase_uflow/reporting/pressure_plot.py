"""The plot of a pressure scan: each phase's enthalpy relative to the stable phase."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from .._utils.validation import PathLike
from .columns import MEV_PER_EV
from .figures import create_figure, save_figure

GRID_POINT_COUNT = 200
MAX_PLOTTED_PHASES = 10
MAX_PLOTTED_EXCESS_MEV_PER_ATOM = 150  # a phase that never comes this close to the stable one is omitted
LABEL_MARGIN_MEV_PER_ATOM = 12  # below zero, for the transition labels
LABEL_OFFSETS_POINTS = ((3, -10), (3, -19))  # used alternately, so that adjacent labels do not overlap
FIGURE_SIZE_INCHES = (8.5, 5)


def build_pressure_grid(
    scanned_pressures_gpa: Sequence[float], transition_pressures_gpa: Sequence[float]
) -> np.ndarray:
    """Return an ascending grid in GPa that spans the ascending `scanned_pressures_gpa` and includes the transitions."""
    uniform_grid = np.linspace(scanned_pressures_gpa[0], scanned_pressures_gpa[-1], GRID_POINT_COUNT)
    return np.union1d(uniform_grid, transition_pressures_gpa)


def plot_enthalpy_curves(
    pressures_gpa: np.ndarray,
    enthalpies_ev_per_atom: np.ndarray,
    phase_names: Sequence[str],
    transition_pressures_gpa: Sequence[float],
    *,
    title: str,
    extrapolated_from_gpa: float | None = None,
    path: PathLike | None = None,
) -> Figure:
    """Plot each phase's enthalpy above the lowest against pressure, and save the figure if `path` is given.

    Args:
        pressures_gpa: Shape (n_points,), as from `build_pressure_grid`.
        enthalpies_ev_per_atom: Shape (n_phases, n_points); NaN where a phase does not exist.
        phase_names: The legend label of each phase.
        transition_pressures_gpa: The pressures to mark with vertical lines.
        title: The title of the axes.
        extrapolated_from_gpa: The pressure from which the plot is shaded as extrapolated, or None.
        path: The image file to write.
    """
    figure = create_figure(*FIGURE_SIZE_INCHES)
    axes = figure.add_subplot(title=title, xlabel="Pressure (GPa)", ylabel="Enthalpy above the lowest (meV/atom)")
    excesses = MEV_PER_EV * (enthalpies_ev_per_atom - np.nanmin(enthalpies_ev_per_atom, axis=0))
    min_excesses = np.nanmin(excesses, axis=1)
    for index in np.argsort(min_excesses, kind="stable")[:MAX_PLOTTED_PHASES]:
        if min_excesses[index] < MAX_PLOTTED_EXCESS_MEV_PER_ATOM:
            is_stable = min_excesses[index] == 0
            axes.plot(pressures_gpa, excesses[index], label=phase_names[index], linewidth=2.5 if is_stable else 1)
    for index, pressure_gpa in enumerate(transition_pressures_gpa):
        axes.axvline(pressure_gpa, color="0.6", linestyle=":")
        offset = LABEL_OFFSETS_POINTS[index % len(LABEL_OFFSETS_POINTS)]
        axes.annotate(f"{pressure_gpa:.1f}", (pressure_gpa, 0), xytext=offset, textcoords="offset points")
    if extrapolated_from_gpa is not None:
        axes.axvspan(extrapolated_from_gpa, pressures_gpa[-1], color="0.92", zorder=0, label="extrapolated")
    axes.set_ylim(-LABEL_MARGIN_MEV_PER_ATOM, MAX_PLOTTED_EXCESS_MEV_PER_ATOM)
    figure.legend(loc="outside right upper", frameon=False)
    return save_figure(figure, path)
