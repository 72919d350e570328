import numpy as np
import pytest
from ase.atoms import Atoms
from ase.build import bulk
from chgnet.model import CHGNet, CHGNetCalculator
from phonopy import Phonopy

from ase_uflow import UFlowError
from ase_uflow._utils.threads import isolate_model_loading
from ase_uflow.stability.assess import relax_crystal
from ase_uflow.stability.phonons import compute_phonons, convert_to_phonopy
from tests.screening.helpers import FailingEMT

from .helpers import create_context


def test_compute_phonons_equals_phonopy_with_stock_calculator():
    context, matrix = create_context("chgnet"), np.array([[2, 1, 0], [-1, 1, 0], [0, 0, 1]])
    atoms = relax_crystal(bulk("ZnO", "wurtzite", a=3.28, c=5.3, u=0.38), context).atoms
    with isolate_model_loading():
        calculator = CHGNetCalculator(CHGNet.load(model_name="0.3.0", use_device="cpu"), use_device="cpu")
    reference = Phonopy(convert_to_phonopy(atoms), matrix.T, primitive_matrix="P")
    reference.generate_displacements()
    reference.forces = [
        calculator.get_forces(Atoms(cell.numbers, cell.positions, cell=cell.cell, pbc=True))
        for cell in reference.supercells_with_displacements
    ]
    reference.produce_force_constants()
    reference.symmetrize_force_constants()
    qpoints = [(0, 0, 0), (1 / 3, 1 / 3, 0), (0.5, 0, 0), (0.1, 0.2, 0.3)]
    frequencies = compute_phonons(atoms, matrix, context).run_qpoints(qpoints).frequencies
    np.testing.assert_allclose(frequencies, reference.run_qpoints(qpoints).frequencies, atol=0.02)


def test_compute_phonons_uses_masses_of_structure():
    frequencies = []
    for mass in 50, 200:
        atoms = bulk("Cu")
        atoms.set_masses([mass])
        phonons = compute_phonons(atoms, 2 * np.eye(3, dtype=int), create_context())
        frequencies.append(phonons.run_qpoints([(0.5, 0.5, 0)]).frequencies)
    np.testing.assert_allclose(frequencies[0], 2 * frequencies[1])


def test_compute_phonons_reports_calculator_error():
    with pytest.raises(UFlowError, match=r"emt cannot evaluate a displaced structure .*simulated failure"):
        compute_phonons(bulk("Cu"), 2 * np.eye(3, dtype=int), create_context(FailingEMT("Cu")))
