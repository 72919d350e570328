import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from ase_uflow.errors import FailureKind
from ase_uflow.potentials.ase_adapter import AseAdapter
from ase_uflow.relaxation.settings import RelaxationSettings
from ase_uflow.relaxation.state import RelaxationState
from tests.potentials.helpers import assert_matches_calculator


class RecordingEMT(EMT):
    """Records the formula of each structure that it is asked to calculate."""

    def __init__(self):
        super().__init__()
        self.formulas = []

    def calculate(self, atoms=None, *args, **kwargs):
        self.formulas.append(atoms.get_chemical_formula())
        super().calculate(atoms, *args, **kwargs)


class NonFiniteEMT(EMT):
    def calculate(self, *args, **kwargs):
        super().calculate(*args, **kwargs)
        self.results["forces"][0, 0] = np.nan


def test_try_evaluate_isolates_error_without_repeating_calculations():
    calculator = RecordingEMT()
    first, failure, last = AseAdapter(calculator).evaluate_structures([bulk("Cu"), bulk("Fe"), bulk("Ag")])
    assert failure.kind is FailureKind.CALCULATOR_ERROR
    assert calculator.formulas == ["Cu", "Fe", "Ag"]
    assert_matches_calculator(first, bulk("Cu"), EMT())
    assert_matches_calculator(last, bulk("Ag"), EMT())


def test_try_evaluate_resets_calculator_after_error():
    first, second = AseAdapter(EMT()).evaluate_structures([bulk("Fe"), bulk("Fe")])
    assert "NotImplementedError" in first
    assert second == first


def test_try_evaluate_reports_non_finite_forces():
    (failure,) = AseAdapter(NonFiniteEMT()).evaluate_structures([bulk("Cu")])
    assert failure.kind is FailureKind.NOT_FINITE


def test_evaluate_calculates_supercell_and_returns_primitive_values():
    calculator = RecordingEMT()
    state = RelaxationState.from_atoms(bulk("Cu", cubic=True), RelaxationSettings(), symprec=1e-3)
    (evaluation,) = AseAdapter(calculator).evaluate([state.configuration])
    assert calculator.formulas == ["Cu4"]
    assert evaluation.forces.shape == (1, 3)
    assert evaluation.energy == pytest.approx(EMT().get_potential_energy(bulk("Cu")))


def test_is_equivalent_requires_same_calculator_object():
    calculator = EMT()
    assert AseAdapter(calculator).is_equivalent(AseAdapter(calculator))
    assert not AseAdapter(calculator).is_equivalent(AseAdapter(EMT()))
