import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from ase_uflow.potentials.ase_adapter import AseAdapter
from ase_uflow.relaxation.batch import partition_into_batches, run_steps
from tests.relaxation.helpers import build_alloy, build_state, run_emt_steps


@pytest.mark.parametrize(
    ("batch_size", "expected"), [(0, [[1], [0], [2]]), (4, [[1], [0, 2]]), (7, [[1, 0], [2]]), (14, [[1, 0, 2]])]
)
def test_partition_into_batches_orders_by_cost(batch_size, expected):
    states = [build_state(atoms) for atoms in (bulk("Cu"), build_alloy(), bulk("Ag"))]
    assert partition_into_batches(states, batch_size) == expected


def test_run_steps_keeps_order_and_reports_progress():
    states, counts = [build_state(atoms) for atoms in (bulk("Cu"), build_alloy())], []
    advanced = run_steps(states, AseAdapter(EMT()), 1, workers=2, on_progress=counts.append)
    assert advanced == states  # the same objects: an ASE calculator never runs in a worker
    assert counts == [1, 1]


def test_run_steps_gives_same_trajectory_when_paused():
    paused = run_emt_steps(run_emt_steps(build_state(build_alloy(), fmax=1e-3), 2), 3)
    expected = run_emt_steps(build_state(build_alloy(), fmax=1e-3), 5)
    assert paused.step_count == 4
    assert paused.enthalpy_history == pytest.approx(expected.enthalpy_history, abs=1e-10)
