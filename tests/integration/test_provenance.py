"""Results record which potential and pressure produced them, across functions and files."""

import ase.io
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from ase_uflow import PredictionError, predict, rank, read_structures, relax
from ase_uflow.errors import FailureKind
from ase_uflow.io.writers import write_structures
from tests.screening.helpers import ShiftedEMT


def test_predict_reports_calculator_error_if_no_candidate_survives():
    with pytest.raises(PredictionError, match="NotImplementedError") as raised:
        predict("Fe", n=2, relaxer=EMT())
    assert {failure.kind for failure in raised.value.failures} == {FailureKind.CALCULATOR_ERROR}


def test_rank_rejects_different_potentials_of_one_class():
    fcc = relax(bulk("Cu"), calculator=ShiftedEMT(0))
    bcc = relax(bulk("Cu", "bcc", a=2.9), calculator=ShiftedEMT(0.1))
    with pytest.raises(ValueError, match="different potentials"):
        rank(fcc + bcc)


@pytest.mark.parametrize("read", [read_structures, lambda path: ase.io.read(path, ":")], ids=["ase_uflow", "ase"])
def test_rank_recovers_pressure_and_potential_from_database(tmp_path, read):
    relaxed = relax([bulk("Cu"), bulk("Cu", "bcc", a=2.9)], calculator=EMT(), pressure_gpa=20)
    write_structures(tmp_path / "a.db", relaxed)
    ranking = rank(read(tmp_path / "a.db"))
    assert ranking.potential == "emt"
    assert ranking.pressure_gpa == 20
    assert ranking[0].info["enthalpy_per_atom"] == pytest.approx(relaxed[0].info["enthalpy_per_atom"])


def test_relax_and_rank_remove_stale_info_keys():
    ranking_keys = {"probability", "rank", "structure_type"}
    (best,) = predict("Cu", n=2, top=1, workers=1)
    assert ranking_keys <= set(best.info)
    assert not ranking_keys & set(relax(best, calculator=EMT())[0].info)
    assert "probability" not in rank([best])[0].info
    best.calc = EMT()
    assert rank([best]).potential == "emt"
