from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.build import molecule

from ase_uflow.crystal.symmetry.operations import SymmetryOperations
from ase_uflow.relaxation import springs
from ase_uflow.relaxation.springs import SPRINGS, FreeParameters, compute_spring_hessian


def compute_cartesian_hessian(atoms, model=SPRINGS):
    count = len(atoms)
    directions, indices = np.tile(np.eye(3), (count, 1, 1)), np.arange(3 * count).reshape(count, 3)
    parameters = FreeParameters(directions, indices, np.empty((0, 3, 3)))
    return compute_spring_hessian(atoms, SymmetryOperations.from_identity(count), parameters, model)


def test_compute_spring_hessian_resists_only_stretching_and_bending_of_molecule():
    model = replace(SPRINGS, cutoff_angstrom=1.2, isotropic_fraction=0, min_displacement_stiffness_ev_per_angstrom2=0)
    eigenvalues = np.linalg.eigvalsh(compute_cartesian_hessian(molecule("H2O", vacuum=4, pbc=True), model))
    np.testing.assert_allclose(eigenvalues[:6], 0, atol=1e-10)
    assert eigenvalues[6] > 1


def test_compute_spring_hessian_is_same_with_sparse_product(monkeypatch):
    atoms = molecule("CH3OH", vacuum=1, pbc=True)
    expected = compute_cartesian_hessian(atoms)
    monkeypatch.setattr(springs, "MAX_DENSE_PARAMETER_COUNT", 0)
    np.testing.assert_allclose(compute_cartesian_hessian(atoms), expected, atol=1e-10)


def test_compute_spring_hessian_is_positive_without_neighbours_or_electronegativity():
    for cell_length in 3, 5:
        assert np.linalg.eigvalsh(compute_cartesian_hessian(Atoms("Ar", cell=[cell_length] * 3, pbc=True))).min() > 0
