"""Crystals and relaxation contexts for the stability tests."""

from ase.calculators.emt import EMT
from ase.spacegroup import crystal

from ase_uflow.calculators import resolve_potential
from ase_uflow.relaxation.settings import RelaxationSettings
from ase_uflow.search.context import RelaxationContext


def build_cubic_titanate(cation):
    sites = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0)]
    return crystal([cation, "Ti", "O"], sites, spacegroup=221, cellpar=[3.9] * 3)


def create_context(potential=None):
    return RelaxationContext(resolve_potential(potential or EMT()), RelaxationSettings(fmax=1e-3))
