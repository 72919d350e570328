"""`TrialPhase`: one crystal that may be part of a mixture."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from ase.atoms import Atoms

from ..crystal.composition import Composition
from ..crystal.symmetry.detection import to_spglib_cell
from ..crystal.symmetry.operations import SymmetryOperations
from ..crystal.symmetry.tolerances import EXACT_SYMPREC
from .lattice_search import LATTICE_SEARCH
from .peaks import ProcessedPattern
from .reflections import Reflections


@dataclass(eq=False)
class TrialPhase:
    """A crystal that may be present in the sample. Trial phases compare and hash by identity.

    Attributes:
        atoms: The structure.
        symmetry: Its symmetry. Only the rotations are used.
        log_prior: The log probability of the formula and the polymorph.
        pattern: The observed pattern, which determines the range of the reflections.
        type_index: The index of its structure type in the checkpoint's vocabulary, if that is known.
        is_fixed: Whether the atomic positions are final: given by the user, or relaxed.
        strain_energy: The energy in eV/atom that releasing the cell would gain; 0 before relaxation.
        cost: What is subtracted from the log posterior for the strain energy and the energy above the hull.
        source: The unrelaxed phase that this one was derived from.
    """

    atoms: Atoms
    symmetry: SymmetryOperations
    log_prior: float
    pattern: ProcessedPattern = field(repr=False)
    type_index: int | None = None
    is_fixed: bool = False
    strain_energy: float = 0.0
    cost: float = 0.0
    source: TrialPhase | None = None

    @classmethod
    def from_atoms(cls, atoms: Atoms, log_prior: float, pattern: ProcessedPattern) -> Self:
        """Use the exact symmetry of `atoms`."""
        symmetry = SymmetryOperations.from_cell(to_spglib_cell(atoms), EXACT_SYMPREC)
        return cls(atoms, symmetry, log_prior, pattern)

    @cached_property
    def composition(self) -> Composition:
        """The reduced formula."""
        return Composition(Counter(self.atoms.numbers.tolist())).reduced

    def compute_reflections(self, max_q: float) -> Reflections:
        """Return the reflections below `max_q` (1/Å)."""
        return Reflections.from_atoms(self.atoms, self.symmetry, self.pattern.radiation, max_q)

    @cached_property
    def reflections(self) -> Reflections:
        """The reflections that can lie within the pattern."""
        return self.compute_reflections(LATTICE_SEARCH.q_margin_factor * self.pattern.max_q)
