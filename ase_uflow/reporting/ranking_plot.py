"""The plot of ranked structures: a bar chart above a drawing of each structure."""

import textwrap
from collections.abc import Sequence

from ase.atoms import Atoms
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import info_keys
from .._utils.validation import PathLike, make_value_error
from ..crystal.average import find_average_crystal
from ..crystal.composition import format_cell_formula
from .columns import MEV_PER_EV, Row
from .figures import create_figure, save_figure
from .structure_plot import create_element_legend_handles, draw_crystal

MAX_PLOTTED_STRUCTURES = 10
PANEL_WIDTH_INCHES = 2.6
PANEL_TITLE_CHARACTERS = 32  # per line
MIN_FIGURE_WIDTH_INCHES = 6
FIGURE_HEIGHT_INCHES = 5.4
LABEL_HEADROOM_FACTOR = 1.2  # the upper y limit, as a multiple of the highest bar
EXTRAPOLATION_HATCH = "//"


def _draw_bars(axes: Axes, rows: Sequence[Row]) -> None:
    """Draw the probabilities of `rows` or, if they have none, their enthalpies above the lowest."""
    excesses_mev = [MEV_PER_EV * row["above_lowest"] for row in rows if "above_lowest" in row]
    if info_keys.PROBABILITY in rows[0]:
        heights, axis_label = [100 * row[info_keys.PROBABILITY] for row in rows], "Probability (%)"
        labels = [f"{height:.1f}%" for height in heights]
        for index, excess in enumerate(excesses_mev):
            labels[index] += f", {excess:+.0f} meV/atom"
    elif not excesses_mev:  # supercells of different compositions
        axes.set_axis_off()
        return
    else:
        heights, axis_label = excesses_mev, "Above the lowest (meV/atom)"
        labels = [f"{excess:.1f}" for excess in excesses_mev]
    ranks = range(1, len(rows) + 1)
    hatches = [EXTRAPOLATION_HATCH if row.get(info_keys.EXTRAPOLATED) else "" for row in rows]
    axes.bar_label(axes.bar(ranks, heights, width=0.5, color="#4878a8", edgecolor="white", hatch=hatches), labels)
    axes.set(xlim=(0.5, len(rows) + 0.5), xticks=ranks)
    axes.set(ylim=(0, LABEL_HEADROOM_FACTOR * max(*heights, 1)), ylabel=axis_label)


def _format_panel_title(atoms: Atoms) -> str:
    remarks = [atoms.info.get(info_keys.STRUCTURE_TYPE, "")]
    if not atoms.info.get(info_keys.CONVERGED, True):
        remarks.append("not converged")
    if atoms.info.get(info_keys.EXTRAPOLATED):
        remarks.append("extrapolated")
    subtitle = textwrap.fill(", ".join(filter(None, remarks)), PANEL_TITLE_CHARACTERS)
    average = find_average_crystal(atoms)
    formula = average.format_partial_sites().replace(", ", "\n") if average else format_cell_formula(atoms)
    return f"{formula or 'ordered'}  {atoms.info[info_keys.SPACEGROUP_SYMBOL]}\n{subtitle}"


def plot_ranking(
    structures: Sequence[Atoms], rows: Sequence[Row], *, title: str, path: PathLike | None = None
) -> Figure:
    """Plot the first `MAX_PLOTTED_STRUCTURES` of `structures`, and save the figure if `path` is given.

    `rows` holds the result of `build_row` for each structure, with the key `above_lowest` if that is defined.
    """
    if not structures:
        raise make_value_error("the ranking", "not be empty", [])
    structures, rows = structures[:MAX_PLOTTED_STRUCTURES], rows[:MAX_PLOTTED_STRUCTURES]
    figure = create_figure(max(PANEL_WIDTH_INCHES * len(structures), MIN_FIGURE_WIDTH_INCHES), FIGURE_HEIGHT_INCHES)
    grid = figure.add_gridspec(2, len(structures), height_ratios=[2, 3])
    bar_axes = figure.add_subplot(grid[0, :])
    bar_axes.set_title(title, wrap=True)
    _draw_bars(bar_axes, rows)
    for index, atoms in enumerate(structures):
        panel = figure.add_subplot(grid[1, index])
        draw_crystal(panel, atoms)
        panel.set_title(_format_panel_title(atoms), fontsize=10)
    handles = create_element_legend_handles(structures[0])
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    return save_figure(figure, path)
