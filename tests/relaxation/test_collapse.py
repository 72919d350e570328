import numpy as np
import pytest
from ase.atoms import Atoms
from ase.build import bulk
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.units import GPa

from ase_uflow import predict, rank, relax, scan_pressure
from ase_uflow.calculators import resolve_potential
from ase_uflow.errors import Failure, FailureKind, PredictionError
from ase_uflow.potentials.base import Configuration, Evaluation
from ase_uflow.relaxation.batch import run_steps
from ase_uflow.relaxation.collapse import evaluate_unless_collapsed
from ase_uflow.relaxation.settings import RelaxationSettings
from ase_uflow.relaxation.state import RelaxationState

# (Å³/atom, GPa). The pressure has a maximum of 200 GPa, and a second branch with a spurious minimum below 7 Å³/atom.
PRESSURE_CURVE = np.array([(1, 3000), (5, 300), (6, -300), (7, -100), (8, 200), (10, 60), (12, 0), (60, -20)])
DENSE_COPPER = bulk("Cu", a=(4 * 5.0) ** (1 / 3))


class SofteningCalculator(Calculator):
    """A potential that depends only on the volume per atom, through `PRESSURE_CURVE`."""

    implemented_properties = ["energy", "forces", "stress"]  # noqa: RUF012

    def calculate(self, atoms, *arguments):
        super().calculate(atoms, *arguments)
        volumes = np.linspace(atoms.cell.volume / len(atoms), 12, 2000)
        pressures = np.interp(volumes, *PRESSURE_CURVE.T) * GPa
        self.results = {
            "energy": np.trapezoid(pressures, volumes) * len(atoms),
            "forces": np.zeros((len(atoms), 3)),
            "stress": -pressures[0] * np.array([1, 1, 1, 0, 0, 0]),
        }


def evaluate_atoms(potential, atoms, pressure_gpa):
    return evaluate_unless_collapsed(resolve_potential(potential, "cpu"), Configuration.from_atoms(atoms), pressure_gpa)


@pytest.mark.parametrize("pressure_gpa", [0, 20, 300])
def test_evaluate_unless_collapsed_rejects_second_branch_at_any_pressure(pressure_gpa):
    failure = evaluate_atoms(SofteningCalculator(), DENSE_COPPER, pressure_gpa)
    assert isinstance(failure, Failure)
    assert failure.kind is FailureKind.COLLAPSED


def test_evaluate_unless_collapsed_accepts_same_cell_with_repulsive_potential():
    assert isinstance(evaluate_atoms(EMT(), DENSE_COPPER, 300), Evaluation)


def test_evaluate_unless_collapsed_does_not_expand_ordinary_cell(monkeypatch):
    volumes, calculate = [], EMT.calculate

    def record_volume(calculator, atoms, *arguments):
        volumes.append(atoms.cell.volume)
        calculate(calculator, atoms, *arguments)

    monkeypatch.setattr(EMT, "calculate", record_volume)
    evaluate_atoms(EMT(), bulk("Cu"), 10)
    assert volumes == pytest.approx([bulk("Cu").cell.volume])


@pytest.mark.parametrize("max_steps", [10, 300])
def test_relax_reports_collapse_only_above_maximum_pressure(max_steps):
    (compressed,) = relax(bulk("Cu"), calculator=SofteningCalculator(), pressure_gpa=100, max_steps=max_steps)
    (collapsed,) = relax(bulk("Cu"), calculator=SofteningCalculator(), pressure_gpa=300, max_steps=max_steps)
    assert "failure" not in compressed.info
    assert collapsed.info["failure_kind"] == "collapsed"


def test_rank_rejects_collapsed_cell_of_lowest_enthalpy():
    ranking = rank([DENSE_COPPER, bulk("Cu", a=3.35)], calculator=SofteningCalculator(), pressure_gpa=100)
    assert [atoms.cell.volume for atoms in ranking] == pytest.approx([3.35**3 / 4])
    assert ranking.rejected[0].reason.kind is FailureKind.COLLAPSED


def test_predict_rejects_cells_that_are_collapsed_for_ranker():
    with pytest.raises(PredictionError, match="lost its repulsion"):
        predict("Cu", n=1, spacegroup=225, pressure_gpa=900, relaxer=EMT(), ranker=SofteningCalculator(), workers=1)


def test_scan_pressure_reports_no_collapsed_phase():
    with pytest.raises(PredictionError, match="stable phase at 0 GPa collapses at 300 GPa"):
        scan_pressure("Cu", [0, 300], n=1, spacegroup=225, relaxer=SofteningCalculator(), workers=1)


def test_scan_pressure_ends_before_collapse():
    with pytest.warns(UserWarning, match="ends at 100 GPa.*collapses at 300 GPa"):
        scan = scan_pressure("Cu", [0, 100, 300, 400], n=1, spacegroup=225, relaxer=SofteningCalculator(), workers=1)
    assert scan.pressures_gpa == [0, 100]
    assert scan.ranges[-1].to_gpa == 100
    assert "The scan ends at 100 GPa" in str(scan)


def test_run_steps_rejects_collapsing_cell_before_it_converges():
    settings = RelaxationSettings(pressure_gpa=300, fmax=1e-12)
    state = RelaxationState.from_atoms(bulk("Cu"), settings, 0.01)
    (state,) = run_steps([state], resolve_potential(SofteningCalculator()), max_evaluations=8, workers=1)
    assert not state.is_converged
    assert state.failure.kind is FailureKind.COLLAPSED


def test_relax_rejects_sodium_chloride_beyond_range_of_potential():
    structures = [bulk("NaCl", "rocksalt", a=5.6), bulk("NaCl", "cesiumchloride", a=3.4)]
    results = relax(structures, calculator="chgnet-r2scan-d3", pressure_gpa=500, workers=1)
    assert [atoms.info["failure"].split(":")[0] for atoms in results] == ["collapsed", "collapsed"]


def build_cubic_h3s():
    positions = [(0, 0, 0), (0, 0.5, 0.5), (0.5, 0, 0.5), (0.5, 0.5, 0)]
    return Atoms("SH3", scaled_positions=positions, cell=bulk("Fe", a=2.98).cell, pbc=True)


@pytest.mark.parametrize(
    ("atoms", "pressure_gpa"),
    [(bulk("Fe", "hcp", a=2.2), 330), (bulk("MgO", "rocksalt", a=3.5), 500), (build_cubic_h3s(), 200)],
)
def test_relax_keeps_real_dense_phases(atoms, pressure_gpa):
    (relaxed,) = relax(atoms, pressure_gpa=pressure_gpa, workers=1)
    assert relaxed.info["converged"]
