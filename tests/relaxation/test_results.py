import pytest
from ase import Atoms
from ase.build import bulk

from ase_uflow.errors import Failure, FailureKind
from ase_uflow.relaxation.results import build_result, get_failure, record_failure
from tests.relaxation.helpers import build_state, run_emt_steps


def test_build_result_expands_evaluation_to_input_cell():
    state = run_emt_steps(build_state(bulk("Cu", cubic=True)), 1)
    result = build_result(state, "emt")
    assert result.get_forces().shape == (4, 3)
    assert result.get_potential_energy() == pytest.approx(4 * state.evaluation.energy)
    assert result.info["enthalpy_per_atom"] == pytest.approx(state.enthalpy)


def test_build_result_removes_only_invalidated_keys():
    atoms = bulk("Cu")
    atoms.info = {"rank": 1, "failure": "failed: earlier", "sample": "A"}
    info = build_result(run_emt_steps(build_state(atoms), 1), "emt").info
    assert "rank" not in info
    assert "failure" not in info
    assert info["sample"] == "A"


def test_build_result_records_failure_without_energy():
    result = build_result(run_emt_steps(build_state(bulk("Fe")), 1), "emt")
    assert result.calc is None
    assert result.info["failure_kind"] == "calculator_error"
    assert result.info["converged"] is False


@pytest.mark.parametrize("kind", [FailureKind.OVERLAP, FailureKind.COLLAPSED, FailureKind.NOT_FINITE])
def test_get_failure_reads_recorded_failure(kind):
    atoms, failure = Atoms(), Failure(kind, "detail: more")
    assert get_failure(atoms) is None
    record_failure(atoms, failure)
    assert get_failure(atoms) == failure
    assert get_failure(atoms).kind is kind


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("collapsed: detail", FailureKind.COLLAPSED),
        ("exploded: detail", FailureKind.EXPLODED),
        ("failed: detail", FailureKind.CALCULATOR_ERROR),
    ],
)
def test_get_failure_infers_kind_from_message(message, expected):
    assert get_failure(Atoms(info={"failure": message})).kind is expected
