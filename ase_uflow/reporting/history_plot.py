"""The plot of a search: its lowest enthalpy against its effort."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from .._utils.validation import PathLike
from .columns import MEV_PER_EV
from .figures import create_figure, save_figure

FIGURE_SIZE_INCHES = (7.5, 4.5)
MIN_RANGE_MEV_PER_ATOM = 10  # keeps a history without a gain from being magnified to its rounding errors


def plot_history(
    evaluation_counts: Sequence[int],
    enthalpies_ev_per_atom: Sequence[float],
    sources: Sequence[str],
    total_evaluation_count: int,
    *,
    title: str,
    path: PathLike | None = None,
) -> Figure:
    """Plot the enthalpy above the last as a step curve, and save the figure if `path` is given.

    Args:
        evaluation_counts: The ascending counts at which the lowest enthalpy fell.
        enthalpies_ev_per_atom: The lowest enthalpy from each of those counts on.
        sources: The legend label of each point.
        total_evaluation_count: The count at which the curve ends.
        title: The title of the axes.
        path: The image file to write.
    """
    figure = create_figure(*FIGURE_SIZE_INCHES)
    axes = figure.add_subplot(title=title, xlabel="Evaluations", ylabel="Enthalpy above the lowest (meV/atom)")
    excesses = MEV_PER_EV * (np.array(enthalpies_ev_per_atom) - enthalpies_ev_per_atom[-1])
    axes.step([*evaluation_counts, total_evaluation_count], [*excesses, 0], where="post", color="0.4")
    for source in dict.fromkeys(sources):
        is_selected = np.array(sources) == source
        axes.plot(np.array(evaluation_counts)[is_selected], excesses[is_selected], "o", label=source)
    axes.update_datalim([(0, MIN_RANGE_MEV_PER_ATOM)])
    axes.legend(title="Found by", frameon=False)
    return save_figure(figure, path)
