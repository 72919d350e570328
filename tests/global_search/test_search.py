import sqlite3
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing

import ase.db
import numpy as np
import pytest
from ase.calculators.emt import EMT

from ase_uflow import Ranking, predict, relax, search_structures
from ase_uflow.global_search import driver
from ase_uflow.global_search.planner import Planner
from ase_uflow.io.locking import lock_database
from ase_uflow.search.loop import SearchLoop
from ase_uflow.search.pool import CandidatePool
from ase_uflow.search.scoring import EnthalpyScorer
from tests.global_search.helpers import get_enthalpies, search_alloy
from tests.search.builders import build_copper


class CountingEMT(EMT):
    """Counts its calculations, and raises `error` in the one with the 1-based index `failing_index`."""

    def __init__(self, failing_index=np.inf, error=KeyboardInterrupt):
        super().__init__()
        self.count, self.failing_index, self.error = 0, failing_index, error

    def calculate(self, *arguments, **keywords):
        self.count += 1
        if self.count == self.failing_index:
            raise self.error
        super().calculate(*arguments, **keywords)


def test_search_structures_ranks_by_enthalpy_within_max_evaluations():
    calculator = CountingEMT()
    result = search_alloy(relaxer=calculator, max_evaluations=80)
    assert isinstance(result, Ranking)
    assert result.order == "enthalpy"
    assert get_enthalpies(result) == sorted(get_enthalpies(result))
    assert [len(atoms) for atoms in result] == [4, 4]
    assert all(atoms.info["converged"] for atoms in result)
    assert "probability" not in result[0].info
    assert 40 <= result.evaluations <= 80
    assert calculator.count <= result.evaluations + 1  # the probe crystal that identifies the calculator
    assert result[0].get_potential_energy() == pytest.approx(EMT().get_potential_energy(result[0].copy()))
    assert not result.converged
    assert not result.interrupted


def test_search_structures_never_ends_above_predict():
    options = {"relaxer": EMT(), "n": 3, "z": 1, "top": 2}
    predicted = min(get_enthalpies(predict("Ni2Al", **options)))
    result = search_structures("Ni2Al", max_evaluations=1, **options)
    assert result.history[0].source == "predict"
    assert result.history[0].enthalpy_per_atom == pytest.approx(predicted, abs=1e-9)
    assert get_enthalpies(result)[0] <= predicted + 1e-9


def test_search_structures_finds_the_ground_state_from_a_poor_start(monkeypatch):
    def create_poor_search(sources, options, coefficients, context):
        """Omit the stability test of `predict`, which would already leave the diamond structure."""
        pool = CandidatePool(EnthalpyScorer())
        pool.add(context.create_candidates([build_copper("diamond")], "test"))
        return SearchLoop(pool, [], context)

    monkeypatch.setattr(driver, "create_search", create_poor_search)
    result = search_alloy("Cu", z=2, top=1, max_evaluations=80)
    (expected,) = get_enthalpies(relax(build_copper("fcc"), calculator=EMT()))
    enthalpies = [entry.enthalpy_per_atom for entry in result.history]
    assert enthalpies[0] > expected + 0.3
    assert get_enthalpies(result)[0] < expected + 0.002
    assert enthalpies == sorted(enthalpies, reverse=True)
    assert "meV/atom below predict" in repr(result)


def test_search_structures_is_repeatable_on_an_executor():
    expected = search_alloy(max_evaluations=70, rng=3)
    with ThreadPoolExecutor(2) as executor:
        result = search_alloy(max_evaluations=70, rng=3, executor=executor, workers=2)
    assert result.evaluations == expected.evaluations
    assert get_enthalpies(result) == get_enthalpies(expected)


def test_search_structures_keeps_time_limit_if_the_executor_never_runs():
    class StalledExecutor(Executor):
        def submit(self, function, /, *arguments):
            futures.append(Future())
            return futures[-1]

    futures, start_time = [], time.monotonic()
    result = search_alloy(max_evaluations=None, time_limit=1.0, executor=StalledExecutor(), workers=1)
    assert time.monotonic() - start_time < 30
    assert all(future.cancelled() for future in futures)
    assert len(result) >= 1


def test_search_structures_keeps_the_space_group_and_the_pressure():
    result = search_alloy(spacegroup=139, z=2, supercells=False, pressure_gpa=5, top=3)
    for atoms in result:
        assert len(atoms) == 8
        assert atoms.info["spacegroup_number"] in (123, 139, 221, 225, 229)  # I4/mmm or a supergroup
        assert atoms.info["pressure_gpa"] == 5


def test_search_structures_keeps_the_cell():
    cell = [3.6, 3.6, 4.0, 90, 90, 90]
    result = search_alloy(cell=cell, max_evaluations=45)
    for atoms in result:
        assert atoms.symbols.formula.count() == {"Cu": 3, "Au": 1}
        assert atoms.cell.cellpar() == pytest.approx(cell, rel=0.03)


def test_search_structures_returns_and_saves_its_best_on_interrupt(tmp_path):
    first_count = search_alloy(max_evaluations=1).history[0].evaluations
    result = search_alloy(relaxer=CountingEMT(first_count + 10), max_evaluations=10_000, database=tmp_path / "a.db")
    assert result.interrupted
    assert "Interrupted" in repr(result)
    assert ase.db.connect(tmp_path / "a.db").get(id=1).enthalpy_per_atom == pytest.approx(get_enthalpies(result)[0])


def test_search_structures_raises_an_interrupt_before_any_energy(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        search_alloy(relaxer=CountingEMT(1), database=tmp_path / "a.db")
    assert not (tmp_path / "a.db").exists()


def test_search_structures_warns_if_the_calculator_raises_for_a_trial():
    first_count = search_alloy(max_evaluations=1).history[0].evaluations
    with pytest.warns(UserWarning, match="raised for 1 trials.*no convergence"):
        search_alloy(relaxer=CountingEMT(first_count + 2, RuntimeError("no convergence")))


def test_search_structures_resumes_from_its_database(tmp_path, monkeypatch):
    path = tmp_path / "search.db"
    first = search_alloy(database=path)
    monkeypatch.delattr(driver, "create_sources")  # a resumed search does not predict again
    second = search_alloy(database=path)
    assert second.history[: len(first.history)] == first.history
    assert first.evaluations + 20 < second.evaluations <= first.evaluations + 60
    assert get_enthalpies(second)[0] <= get_enthalpies(first)[0] + 1e-9
    assert second.hits >= first.hits or len(second.history) > len(first.history)

    with ase.db.connect(path) as database:  # users' files hold these names
        record = database.metadata["uflow_search"]
    assert set(record["settings"]) == {"formula", "z", "spacegroup", "cell", "supercells", "pressure_gpa", "relaxer"}
    assert set(record["progress"]) == {"evaluation_count", "seconds", "task_count", "history", "sources"}
    assert set(record["progress"]["sources"]["random"]) == {"task_count", "effort", "total_yield"}

    content = path.read_bytes()
    for arguments, message in ({"formula": "CuAu"}, "formula="), ({"pressure_gpa": 1}, "pressure_gpa="):
        with pytest.raises(ValueError, match=message):
            search_alloy(database=path, **arguments)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="another potential"):
        patch.setattr(EMT, "get_potential_energy", lambda *arguments, **keywords: 1.0)
        search_alloy(database=path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("kind", ["text", "ase", "sqlite"])
def test_search_structures_leaves_another_file_unchanged(tmp_path, kind):
    path = tmp_path / "other.db"
    if kind == "text":
        path.write_text("not a database\n" * 20)
    elif kind == "ase":
        ase.db.connect(path).write(build_copper())
    else:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE samples (name TEXT)")
    content = path.read_bytes()
    with pytest.raises(ValueError, match="not the database of a search"):
        search_alloy(database=path)
    assert path.read_bytes() == content


def test_search_structures_refuses_a_database_in_use(tmp_path):
    with lock_database(tmp_path / "a.db"), pytest.raises(ValueError, match="another run"):
        search_alloy(database=tmp_path / "a.db")


def test_search_structures_ends_if_no_source_has_a_new_trial(monkeypatch):
    plan_task = Planner.plan_task

    class EmptySource:
        def __init__(self, context, parent):
            pass

        def propose_candidates(self, pool):
            return []

    monkeypatch.setattr(
        Planner, "plan_task", lambda *arguments: plan_task(*arguments)._replace(create_source=EmptySource)
    )
    assert search_alloy(max_evaluations=10**9).evaluations < 200


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("time_limit", 0),
        ("time_limit", float("inf")),
        ("time_limit", "60"),
        ("max_evaluations", 1.5),
        ("max_evaluations", -1),
        ("database", 3),
        ("database", "search.csv"),
        ("executor", 4),
        ("workers", 0),
        ("top", 0),
    ],
)
def test_search_structures_rejects_invalid_arguments(name, value):
    with pytest.raises(ValueError, match=f"{name} must .*; got"):
        search_structures("MgO", **{name: value})


def test_search_structures_rejects_options_of_other_orders():
    with pytest.raises(TypeError, match="order"):
        search_structures("MgO", order="probability")
