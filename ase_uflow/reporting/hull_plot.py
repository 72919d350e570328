"""The plot of a binary or ternary convex hull."""

from collections.abc import Sequence

import numpy as np
import textalloc
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from .. import info_keys
from .._utils.validation import PathLike, make_value_error
from .columns import Row
from .figures import create_figure, save_figure

TRIANGLE_VERTICES = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
COLOUR_SCALE_PERCENTILE = 90  # of the compounds' energies above the hull, so that outliers do not compress the scale
MIN_COLOUR_SCALE_MEV_PER_ATOM = 10
LABEL_FONT_SIZE = 9
LABEL_POSITION_COUNT = 2000  # tried for each label, nearest first
# Fractions of the size of the axes
AXES_MARGIN = 0.1
LABEL_MARGIN = 0.008
MIN_LABEL_DISTANCE = 0.015
MAX_LABEL_DISTANCE = 0.5


def validate_plotted_elements(elements: Sequence[str]) -> None:
    """Raise `ValueError` if the hull of `elements` has too many dimensions to plot."""
    if len(elements) > len(TRIANGLE_VERTICES):
        raise make_value_error("system", "be binary or ternary to be plotted", "-".join(elements))


def _add_labels(axes: Axes, positions: np.ndarray, labels: Sequence[str], markers: np.ndarray) -> None:
    """Draw `labels` near `positions` (labels, 2) with leader lines, clear of each other and of `markers` (rows, 2)."""
    markers = np.unique(markers, axis=0)
    textalloc.allocate(
        axes,
        positions[:, 0],
        positions[:, 1],
        list(labels),
        x_scatter=markers[:, 0],
        y_scatter=markers[:, 1],
        textsize=LABEL_FONT_SIZE,
        margin=LABEL_MARGIN,
        min_distance=MIN_LABEL_DISTANCE,
        max_distance=MAX_LABEL_DISTANCE,
        nbr_candidates=LABEL_POSITION_COUNT,
        linecolor="crimson",
        linewidth=0.5,
        path_effects=[withStroke(linewidth=2, foreground="white")],
    )


def plot_hull(
    elements: Sequence[str],
    rows: Sequence[Row],
    atomic_fractions: np.ndarray,
    facets: np.ndarray,
    *,
    title: str,
    path: PathLike | None = None,
) -> Figure:
    """Plot formation enthalpy against composition for a binary system, or the composition triangle for a ternary.

    Args:
        elements: Two or three element symbols.
        rows: One row per structure, with `compound`, and `formation_enthalpy` and `energy_above_hull` in eV/atom.
            A label has an asterisk if its row is `extrapolated`.
        atomic_fractions: (n_rows, n_elements) the composition of each row.
        facets: (n_facets, n_elements) indices into `rows`. These vertices are circled and labelled as stable.
        title: The title of the plot.
        path: The image file to write, if any.
    """
    validate_plotted_elements(elements)
    figure = create_figure(7.5, 5.8)
    axes = figure.add_subplot(title=title)
    if len(elements) == 2:
        points = np.column_stack([atomic_fractions[:, 1], [row[info_keys.FORMATION_ENTHALPY] for row in rows]])
        axes.set(xlabel=f"Atomic fraction of {elements[1]}", ylabel="Formation enthalpy (eV/atom)")
    else:
        points = atomic_fractions @ TRIANGLE_VERTICES
        axes.set_aspect("equal")
        axes.set_axis_off()
    for facet in facets:
        axes.plot(*points[[*facet, facet[0]]].T, color="0.4", linewidth=1, zorder=1)

    energies_mev = 1000 * np.array([row[info_keys.ENERGY_ABOVE_HULL] for row in rows])
    drawing_order = np.argsort(-energies_mev, kind="stable")  # the lowest structure of a composition is drawn last
    lowest_by_compound = {rows[index][info_keys.COMPOUND]: energies_mev[index] for index in drawing_order}
    percentile = float(np.percentile(list(lowest_by_compound.values()), COLOUR_SCALE_PERCENTILE))
    scale_limit = max(percentile, MIN_COLOUR_SCALE_MEV_PER_ATOM)
    x, y = points[drawing_order].T
    markers = axes.scatter(x, y, c=energies_mev[drawing_order], vmin=0, vmax=scale_limit, cmap="viridis", s=28)
    figure.colorbar(markers, label="Energy above the hull (meV/atom)", extend="max", shrink=0.7)

    vertices = np.unique(facets)
    axes.plot(*points[vertices].T, "o", markersize=9, markerfacecolor="none", markeredgecolor="crimson")
    is_extrapolated = [bool(rows[index].get(info_keys.EXTRAPOLATED)) for index in vertices]
    if any(is_extrapolated):
        figure.supxlabel("* Extrapolated beyond the potential's training data", fontsize=LABEL_FONT_SIZE)
    labels = [
        rows[index][info_keys.COMPOUND] + "*" * mark for index, mark in zip(vertices, is_extrapolated, strict=True)
    ]
    axes.margins(AXES_MARGIN)
    _add_labels(axes, points[vertices], labels, points)
    return save_figure(figure, path)
