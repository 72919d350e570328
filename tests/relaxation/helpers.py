"""Builders for the tests of relaxation."""

from ase.build import bulk
from ase.calculators.emt import EMT

from ase_uflow.crystal.symmetry.tolerances import EXACT_SYMPREC
from ase_uflow.potentials.ase_adapter import AseAdapter
from ase_uflow.relaxation.batch import run_steps
from ase_uflow.relaxation.settings import RelaxationSettings
from ase_uflow.relaxation.state import RelaxationState


def build_alloy():
    """Return rattled Cu3Au, which has no symmetry."""
    atoms = bulk("Cu", cubic=True)
    atoms.symbols[0] = "Au"
    atoms.rattle(0.1, seed=1)
    return atoms


def build_state(atoms, **settings):
    return RelaxationState.from_atoms(atoms, RelaxationSettings(**settings), EXACT_SYMPREC)


def run_emt_steps(state, max_evaluations):
    return run_steps([state], AseAdapter(EMT()), max_evaluations, workers=1)[0]
