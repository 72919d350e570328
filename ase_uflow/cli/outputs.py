"""The output of a command. Files are validated before the computation and written after it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..crystal.composition import parse_nominal_formula
from .errors import stderr_console

if TYPE_CHECKING:
    from ase.atoms import Atoms

MAX_PRINTED_ROWS = 50
NOT_SAVED_MESSAGE = "Nothing was saved; add -o FILE to save the structures"


@dataclass(frozen=True)
class OutputFiles:
    """The paths of `--output` and `--plot`. None means that the file was not requested."""

    structure_path: Path | None
    plot_path: Path | None = None

    def validate(self, structure_count: int, *, overwrite: bool) -> None:
        """Raise `ValueError` unless both files can be written, with `structure_count` structures in the first."""
        if self.structure_path:
            from ..io.writers import validate_structure_output

            validate_structure_output(self.structure_path, structure_count, overwrite=overwrite)
        if self.plot_path:
            from ..reporting.figures import validate_figure_output

            validate_figure_output(self.plot_path, overwrite=overwrite)

    def write(self, structures: Iterable[Atoms], plot: Callable[[Path], object] | None = None) -> None:
        """Write `structures`, and call `plot` with `plot_path`."""
        if self.structure_path:
            from ..io.writers import write_structures

            write_structures(self.structure_path, structures)
            stderr_console.print(f"Wrote {self.structure_path}")
        if self.plot_path and plot:
            plot(self.plot_path)
            stderr_console.print(f"Wrote {self.plot_path}")


def print_composition(formula: str) -> None:
    """Print the element counts of `formula` to stderr, so that the user can see how it was parsed."""
    nominal = parse_nominal_formula(formula)
    stderr_console.print(f"Composition {nominal.spelling}: {nominal.format_amounts()}")


def print_table(title: str, rows: Sequence[dict[str, str]], total_row_count: int = 0) -> None:
    """Print `rows` to stdout, with the number of omitted rows if `total_row_count` exceeds `len(rows)`."""
    from ..reporting.tables import format_text_table

    omitted_count = total_row_count - len(rows)
    print(format_text_table(title, rows, [f"and {omitted_count:,} more"] if omitted_count > 0 else []))
