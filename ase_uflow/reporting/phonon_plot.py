"""The plot of phonon bands."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from .._utils.validation import PathLike
from .figures import create_figure, save_figure

FIGURE_SIZE_INCHES = (8, 5)
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def plot_bands(
    distances: np.ndarray,
    special_distances: np.ndarray,
    special_names: Sequence[str],
    frequencies_thz: np.ndarray,
    noise_thz: float,
    *,
    title: str,
    path: PathLike | None = None,
) -> Figure:
    """Plot frequencies along a path through the Brillouin zone, and save the figure if `path` is given.

    Args:
        distances: (points,) the position of each wave vector along the path. It repeats where the path jumps.
        special_distances: The positions of the special points.
        special_names: Their names, with "G" for Γ.
        frequencies_thz: (points, bands), negative if imaginary.
        noise_thz: Imaginary frequencies beyond this magnitude are highlighted.
        title: The title of the axes.
        path: The image file to write.
    """
    figure = create_figure(*FIGURE_SIZE_INCHES)
    axes = figure.add_subplot(title=title, ylabel="Frequency (THz); negative if imaginary", xlim=distances[[0, -1]])
    jumps = np.flatnonzero(np.diff(distances) == 0) + 1
    for segment, bands in zip(np.split(distances, jumps), np.split(frequencies_thz, jumps), strict=True):
        axes.plot(segment, bands, color="C0", linewidth=1)
        axes.plot(segment, np.where(bands < -noise_thz, bands, np.nan), color="crimson", linewidth=1.5)
    axes.axhspan(-noise_thz, 0, color="0.88", zorder=0)
    names_by_distance = defaultdict(list)
    for distance, name in zip(special_distances, special_names, strict=True):
        names_by_distance[distance].append(re.sub("^G$", "Γ", name).translate(SUBSCRIPTS))
    axes.set_xticks(list(names_by_distance), ["\n".join(names) for names in names_by_distance.values()])
    axes.grid(axis="x", color="0.7")
    return save_figure(figure, path)
