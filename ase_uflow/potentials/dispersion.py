"""Grimme's two-body D3 dispersion correction with Becke-Johnson damping, computed by simple-dftd3."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from ase.atoms import Atoms
from ase.units import Bohr, Hartree
from dftd3.interface import DispersionModel, RationalDampingParam
from threadpoolctl import ThreadpoolController

from ..crystal.lattice import reduce_lattice
from ..errors import Failure
from .base import BatchCalculator, Configuration, Evaluation
from .registry import D3Damping


@dataclass(frozen=True)
class D3Cutoffs:
    """The real-space cutoffs of the D3 sums."""

    pair_angstrom: float = 14.0
    switching_width_angstrom: float = 1.0  # keeps the energy smooth at the pair cutoff
    coordination_angstrom: float = 8.0


CUTOFFS = D3Cutoffs()
MIN_ORTHOGONALITY = 0.7  # the volume over the product of the edges; every lattice has a basis that reaches it


@cache
def _build_damping_parameters(damping: D3Damping) -> RationalDampingParam:
    return RationalDampingParam(s6=1.0, s9=0.0, s8=damping.s8, a1=damping.a1, a2=damping.a2_bohr)


@cache
def _get_openmp_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def compute_dispersion(atoms: Atoms, damping: D3Damping) -> Evaluation:
    """Return the D3 contribution to the energy, forces and stress of the periodic `atoms`."""
    cell, volume = atoms.cell.array, atoms.cell.volume
    if volume**2 < MIN_ORTHOGONALITY**2 * np.vecdot(cell, cell).prod():
        cell = reduce_lattice(cell)  # dftd3 sums over a box of images, which is larger for a skewed cell
    positions = atoms.positions @ np.linalg.inv(cell) % 1 @ cell
    model = DispersionModel(atoms.numbers, positions / Bohr, cell / Bohr, atoms.pbc)
    model.set_realspace_cutoff(
        CUTOFFS.pair_angstrom / Bohr, 0.0, CUTOFFS.coordination_angstrom / Bohr, CUTOFFS.switching_width_angstrom / Bohr
    )
    # The sum takes about a millisecond, and with threads its order, and so its rounding, would vary.
    with _get_openmp_controller().limit(limits=1):
        result = model.get_dispersion(_build_damping_parameters(damping), grad=True)
    return Evaluation(
        energy=float(result["energy"]) * Hartree,
        forces=-result["gradient"] * Hartree / Bohr,
        stress=result["virial"] * Hartree / volume,
    )


class D3Calculator(BatchCalculator):
    """Adds the D3 correction with `damping` to the built-in potential `base`."""

    def __init__(self, base: BatchCalculator, damping: D3Damping) -> None:
        super().__init__(base.registry_name, base.device, **base.options, damping=damping)
        self.base = base
        self.damping = damping
        self.implemented_properties = base.implemented_properties

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.base, self.damping)

    def detect_spurious_minimum(self, minimum: Configuration) -> Failure | None:
        return self.base.detect_spurious_minimum(minimum)

    def evaluate(self, batch: Sequence[Configuration]) -> list[Evaluation]:
        evaluations = []
        for configuration, (energy, forces, stress, magmoms) in zip(batch, self.base.evaluate(batch), strict=True):
            correction = compute_dispersion(configuration.atoms, self.damping)
            evaluations.append(
                Evaluation(energy + correction.energy, forces + correction.forces, stress + correction.stress, magmoms)
            )
        return evaluations
