"""The adapter from a user's ASE calculator to the `Potential` interface."""

from collections.abc import Sequence

import numpy as np
from ase.calculators.calculator import BaseCalculator, Calculator

from ..errors import Failure
from .base import Configuration, Evaluation, Potential
from .registry import get_potential_name


class AseAdapter(Potential):
    """Runs `calculator` on one structure at a time and in this process, since it may hold files or a GPU."""

    is_builtin = False
    supports_workers = False
    batch_size = 0

    def __init__(self, calculator: BaseCalculator) -> None:
        self.calculator = calculator

    @property
    def name(self) -> str:
        return get_potential_name(self.calculator)

    def is_equivalent(self, other: Potential) -> bool:
        return isinstance(other, AseAdapter) and other.calculator is self.calculator

    def reset(self) -> None:
        # Otherwise the calculator may reuse an incomplete initialisation for the next structure.
        if isinstance(self.calculator, Calculator):
            self.calculator.reset()

    def evaluate(self, batch: Sequence[Configuration]) -> list[Evaluation]:
        return [self._evaluate_configuration(configuration) for configuration in batch]

    def try_evaluate(self, batch: Sequence[Configuration]) -> list[Evaluation | Failure]:
        """Evaluate each item separately, so that a failure does not repeat the calculations before it."""
        return [Potential.try_evaluate(self, [configuration])[0] for configuration in batch]

    def _evaluate_configuration(self, configuration: Configuration) -> Evaluation:
        """Run the calculator in the user's cell, for which its k-points or neighbour lists were chosen."""
        supercell_map = configuration.supercell_map
        atoms = supercell_map.build_supercell(configuration.atoms) if supercell_map else configuration.atoms.copy()
        atoms.calc = self.calculator
        forces = atoms.get_forces(apply_constraint=False)
        stress = atoms.get_stress(voigt=False, apply_constraint=False)
        energy = atoms.get_potential_energy(apply_constraint=False)
        magmoms = getattr(self.calculator, "results", {}).get("magmoms")
        evaluation = Evaluation(energy, forces, stress, None if magmoms is None else np.array(magmoms))
        return evaluation.to_primitive(supercell_map) if supercell_map else evaluation
