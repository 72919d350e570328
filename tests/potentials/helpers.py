"""Builders and assertions for the tests of potentials."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from ase import Atoms

from ase_uflow.crystal.symmetry.detection import to_spglib_cell
from ase_uflow.crystal.symmetry.operations import SymmetryOperations
from ase_uflow.crystal.symmetry.tolerances import EXACT_SYMPREC
from ase_uflow.potentials.base import Configuration


def build_configuration(atoms):
    """Return the idealised `atoms` with all of their symmetry operations."""
    symmetry = SymmetryOperations.from_cell(to_spglib_cell(atoms), EXACT_SYMPREC)
    cell, fractional = symmetry.idealise_geometry(*to_spglib_cell(atoms)[:2])
    return Configuration(Atoms(atoms.numbers, cell=cell, scaled_positions=fractional, pbc=True), symmetry)


def assert_matches_calculator(evaluation, atoms, calculator):
    """Assert that `evaluation` equals the ASE `calculator`'s results for `atoms`, to float32 rounding."""
    atoms = atoms.copy()
    atoms.calc = calculator
    assert evaluation.energy / len(atoms) == pytest.approx(atoms.get_potential_energy() / len(atoms), abs=2e-5)
    np.testing.assert_allclose(evaluation.forces, atoms.get_forces(), atol=2e-3, rtol=1e-3)
    np.testing.assert_allclose(evaluation.stress, atoms.get_stress(voigt=False), atol=1e-4, rtol=1e-3)


@contextmanager
def use_float64_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)
