"""`DisorderRequest`: a disordered formula with the limits on its supercells. Does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._utils.validation import make_value_error, validate_positive_integer
from ..crystal.average import AverageCrystal
from ..crystal.composition import NominalComposition
from .site_counts import MAX_SUPERCELL_ATOMS, SiteCounts, enumerate_site_counts, find_site_counts

COPY_COUNT_TOLERANCE = 0.011  # relative; allows for the rounding of the written amounts


def validate_max_atoms(name: str, value: int | None) -> int | None:
    """Return `value` if it is None or a valid size of a supercell, or raise a `ValueError` that names `name`."""
    return None if value is None else validate_positive_integer(name, value, maximum=MAX_SUPERCELL_ATOMS)


@dataclass(frozen=True)
class DisorderRequest:
    """The formula `nominal`, in supercells of at most `max_atoms` atoms or else of one of `z_values` formulas."""

    nominal: NominalComposition
    max_atoms: int | None = None
    z_values: Sequence[int] | None = None

    def __post_init__(self) -> None:
        validate_max_atoms("max_atoms", self.max_atoms)
        if self.max_atoms is not None and self.max_atoms < len(self.nominal.amounts):
            raise make_value_error("max_atoms", f"be at least the number of elements in {self.nominal}", self.max_atoms)
        if self.z_values is not None and self.max_atoms is not None:
            raise make_value_error("max_atoms", "be None if z sets the size of the supercell", self.max_atoms)
        if self.z_values and max(self.z_values) * self.formula_atoms > MAX_SUPERCELL_ATOMS:
            raise make_value_error("z", f"give at most {MAX_SUPERCELL_ATOMS:,} atoms in a cell", max(self.z_values))

    @property
    def formula_atoms(self) -> float:
        """The number of atoms in the written formula."""
        return float(sum(self.nominal.amounts.values()))

    def find_site_counts(self, average: AverageCrystal) -> list[SiteCounts]:
        """Return the contents of the permitted supercells of `average`, nearest first, or raise `ValueError`."""
        if self.z_values is None:
            return find_site_counts(average, self.max_atoms)
        ratios = [z * self.formula_atoms / average.amounts.sum() for z in self.z_values]
        copy_counts = [round(ratio) for ratio in ratios if abs(round(ratio) / ratio - 1) < COPY_COUNT_TOLERANCE]
        if options := enumerate_site_counts(average, copy_counts):
            return options
        advice = "Use a larger z, or max_atoms instead"
        raise make_value_error("z", "give a supercell with every element and defect", list(self.z_values), advice)


def reject_max_atoms(max_atoms: int | None) -> None:
    """Raise `ValueError` unless `max_atoms`, which was passed with an ordered formula, is None."""
    if max_atoms is not None:
        advice = "It limits the supercell of a disordered formula. Use z for the cell size, or add disorder"
        raise make_value_error("max_atoms", "be None for an ordered formula", max_atoms, advice)
