"""Creating and saving matplotlib figures without pyplot, so that no display is needed."""

import io
from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from .._utils.atomic_write import atomic_write
from .._utils.validation import PathLike
from ..io.writers import validate_output_path

DOTS_PER_INCH = 150
EXCLUDED_FORMATS = {"pgf"}  # needs a LaTeX installation


class NotebookFigure(Figure):
    """A figure that a notebook displays as an image. A plain `Figure` displays as text until pyplot has been used."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def create_figure(width_inches: float, height_inches: float) -> Figure:
    """Return an empty figure with constrained layout."""
    return NotebookFigure(figsize=(width_inches, height_inches), layout="constrained")


def validate_figure_output(path: Path, *, overwrite: bool) -> None:
    """Raise `ValueError` unless `path` is writable and its suffix is an image format of matplotlib."""
    validate_output_path(path, overwrite=overwrite)
    if path.suffix.lower().lstrip(".") not in set(FigureCanvasBase.get_supported_filetypes()) - EXCLUDED_FORMATS:
        raise ValueError(f"{path}: the suffix must be an image format; got {path.suffix!r}. Use .png, .svg or .pdf")


def save_figure(figure: Figure, path: PathLike | None) -> Figure:
    """Write `figure` to `path` atomically, unless `path` is None, and return `figure`."""
    if path is not None:
        validate_figure_output(Path(path), overwrite=True)
        with atomic_write(Path(path)) as temporary_path:
            figure.savefig(temporary_path, dpi=DOTS_PER_INCH)
    return figure
