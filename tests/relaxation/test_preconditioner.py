import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms

from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.relaxation.preconditioner import Preconditioner
from tests.helpers import build_quartz, build_rutile
from tests.relaxation.helpers import build_alloy, build_state


def build_preconditioner(atoms, **options):
    state = build_state(atoms)
    return Preconditioner.from_atoms(state.atoms, state.symmetry, state.fixed_mask, **options)


def apply_coordinates(atoms, preconditioner, coordinates):
    atoms = atoms.copy()
    atoms.cell, atoms.positions = preconditioner.compute_geometry(coordinates)
    return atoms


@pytest.mark.parametrize(
    ("atoms", "fixed_cell", "expected"),
    [
        (bulk("Cu"), False, 1),
        (bulk("Cu"), True, 0),
        (build_rutile(), False, 3),
        (build_quartz(), False, 6),
        (build_quartz(), True, 4),
        (build_alloy(), False, 18),
    ],
)
def test_from_atoms_gives_one_coordinate_per_free_parameter(atoms, fixed_cell, expected):
    assert len(build_preconditioner(atoms, fixed_cell=fixed_cell)) == expected


def test_from_atoms_omits_fixed_atoms():
    atoms = build_alloy()
    atoms.constraints = [FixAtoms([0])]
    assert len(build_preconditioner(atoms)) == 15


def test_compute_geometry_preserves_symmetry():
    preconditioner = build_preconditioner(build_quartz())
    displaced = apply_coordinates(build_quartz(), preconditioner, np.random.default_rng(0).normal(size=6))
    assert find_spacegroup(displaced, 1e-6)[0] == 154


def test_compute_gradient_matches_finite_difference():
    preconditioner, step = build_preconditioner(build_alloy()), 1e-5
    coordinates, direction = np.random.default_rng(0).normal(0, 0.1, (2, len(preconditioner)))
    backward, atoms, forward = (
        apply_coordinates(build_alloy(), preconditioner, coordinates + offset * direction)
        for offset in (-step, 0, step)
    )
    atoms.calc = EMT()
    virial = atoms.cell.volume * atoms.get_stress(voigt=False)
    gradient = preconditioner.compute_gradient(coordinates, atoms.get_forces(), virial)
    expected = (EMT().get_potential_energy(forward) - EMT().get_potential_energy(backward)) / (2 * step)
    assert gradient @ direction == pytest.approx(expected, rel=1e-5)
