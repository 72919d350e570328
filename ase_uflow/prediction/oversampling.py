"""Selects dense, inexpensive structures from an enlarged sample, as the generator's prior ignores the pressure."""

import math
from dataclasses import dataclass

from ase.atoms import Atoms
from ase.units import GPa

from .. import info_keys
from ..crystal.symmetry.symbols import get_point_group_order


@dataclass(frozen=True)
class OversamplingConfig:
    """The parameters for selecting dense structures from a larger sample under pressure.

    Attributes:
        min_pressure_gpa: The pressure from which the sample is enlarged.
        factor: The sample size as a multiple of `n`.
        max_count: The size beyond which the sample is not enlarged.
        energy_scale_ev_per_atom: The work of compression that counts as much as a factor of e in the prior.
        prior_epsilon: Keeps the logarithm of a zero prior finite.
        exempt_count: The number of most probable structures to which the cost limit does not apply.
        min_cost_limit: The atoms per symmetry operation that are allowed at any pressure.
        cost_limit_ev_per_atom: Divided by PV, the further atoms per symmetry operation that are allowed.
    """

    min_pressure_gpa: float = 1.0
    factor: int = 5
    max_count: int = 500
    energy_scale_ev_per_atom: float = 0.1
    prior_epsilon: float = 1e-12
    exempt_count: int = 3
    min_cost_limit: float = 3.0
    cost_limit_ev_per_atom: float = 20.0


OVERSAMPLING = OversamplingConfig()


def _compute_work(atoms: Atoms, pressure_gpa: float) -> float:
    """Return PV in eV/atom."""
    return pressure_gpa * GPa * atoms.cell.volume / len(atoms)


def is_within_cost_limit(atoms: Atoms, pressure_gpa: float) -> bool:
    """Return whether the generated, unrelaxed `atoms` is worth relaxing at `pressure_gpa`.

    As PV grows, the prior that favours a large cell of low symmetry loses its validity, and each step costs more.
    """
    cost = len(atoms) / get_point_group_order(atoms.info.get(info_keys.UFLOW_SPACEGROUP, 1))
    excess_cost = cost - OVERSAMPLING.min_cost_limit
    return excess_cost * _compute_work(atoms, pressure_gpa) <= OVERSAMPLING.cost_limit_ev_per_atom


def select_dense_structures(
    structures: list[Atoms], count: int, pressure_gpa: float, *, limit_cost: bool = True
) -> list[Atoms]:
    """Return up to `count` of `structures`: half in the given order, and the rest by prior and PV.

    With `limit_cost`, only the first `exempt_count` of `structures` may fail `is_within_cost_limit`.
    """

    def compute_penalty(atoms: Atoms) -> float:
        log_prior = math.log(atoms.info[info_keys.UFLOW_PRIOR] + OVERSAMPLING.prior_epsilon)
        return _compute_work(atoms, pressure_gpa) / OVERSAMPLING.energy_scale_ev_per_atom - log_prior

    allowed = [
        atoms
        for index, atoms in enumerate(structures)
        if not limit_cost or index < OVERSAMPLING.exempt_count or is_within_cost_limit(atoms, pressure_gpa)
    ]
    leading_count = (count + 1) // 2
    return allowed[:leading_count] + sorted(allowed[leading_count:], key=compute_penalty)[: count - leading_count]
