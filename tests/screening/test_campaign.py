import logging
import os
import sqlite3
from contextlib import closing

import ase.db
import pytest
from ase.atoms import Atoms
from ase.calculators.emt import EMT

from ase_uflow import screen
from ase_uflow.model.checkpoint.metadata import compute_digest, resolve_checkpoint
from ase_uflow.screening.job import JobResult
from ase_uflow.screening.store import CampaignStore, lock_campaign
from tests.helpers import posix_only

from .helpers import FAST_OPTIONS, FailingEMT

EMT_OPTIONS = {"relaxer": EMT(), "z": 1, **FAST_OPTIONS}


@pytest.fixture
def database(tmp_path):
    return tmp_path / "campaign.db"


def test_screen_skips_finished_formulas(database):
    assert screen(["CuAu"], database, **EMT_OPTIONS).computed == 1
    assert screen(["CuAu"], database, **EMT_OPTIONS).computed == 0


def test_screen_rejects_other_settings(database):
    screen(["CuAu"], database, **EMT_OPTIONS)
    with pytest.raises(ValueError, match=r"pressure_gpa=5\.0 \(stored: 0\.0\)"):
        screen(["CuAu"], database, pressure_gpa=5, **EMT_OPTIONS)


def test_screen_rejects_locked_database(database):
    screen(["CuAu"], database, **EMT_OPTIONS)
    with lock_campaign(database), pytest.raises(ValueError, match="another run"):
        screen(["CuAu"], database, **EMT_OPTIONS)


def test_screen_leaves_foreign_database_unchanged(database):
    ase.db.connect(database).write(Atoms("H"))
    original_bytes = database.read_bytes()
    with pytest.raises(ValueError, match="not an ase_uflow campaign"):
        screen(["CuAu"], database, **EMT_OPTIONS)
    assert database.read_bytes() == original_bytes


def test_screen_rejects_read_only_database(database, monkeypatch):
    screen(["CuAu"], database, **EMT_OPTIONS)
    monkeypatch.setattr(os, "access", lambda path, mode: str(path) != str(database))  # root ignores file modes
    with pytest.raises(ValueError, match="read-only"):
        screen(["CuAg"], database, **EMT_OPTIONS)


@pytest.mark.parametrize(
    ("formulas", "file_name", "message"),
    [
        (Atoms("Cu"), "a.db", "formulas must be a list"),
        ([], "a.db", "formulas must contain a valid formula"),
        (["Xx"], "a.db", "formulas must contain a valid formula; got none. Line 1: "),
        (["Cu"], "a.sqlite", r"database must end in \.db.*'a\.sqlite'"),
    ],
)
def test_screen_rejects_invalid_arguments(tmp_path, formulas, file_name, message):
    with pytest.raises(ValueError, match=message):
        screen(formulas, tmp_path / file_name)
    assert list(tmp_path.iterdir()) == []


def test_screen_recomputes_deleted_rows(database):
    screen(["CuAu", "CuAg"], database, **EMT_OPTIONS)
    ase.db.connect(database).delete([ase.db.connect(database).get(id=1).id])
    assert screen(["CuAu", "CuAg"], database, **EMT_OPTIONS).computed == 1
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT COUNT(*) FROM systems").fetchone() == (2,)


@pytest.mark.parametrize(("progress", "expected_record_count"), [(True, 1), (False, 0)])
def test_screen_logs_row_errors_only_with_progress(database, caplog, progress, expected_record_count):
    with caplog.at_level(logging.WARNING, logger="ase_uflow"):
        campaign = screen(["CuAu", "Xx"], database, progress=progress, **EMT_OPTIONS)
    (error,) = campaign.problems
    assert error.text == "Xx"
    assert caplog.messages == [f"line 2: {error.reason}"] * expected_record_count


@posix_only
def test_screen_retries_formula_after_worker_loss(database):
    formulas, options = ["Cu", "Au", "Ag"], {"z": 1, **FAST_OPTIONS}
    first_run = screen(formulas, database, relaxer=FailingEMT("Au", exits=True), workers=2, **options)
    assert "Au" in [error.text for error in first_run.interrupted]
    second_run = screen(formulas, database, relaxer=FailingEMT(), **options)
    assert second_run.compounds == formulas
    assert second_run.computed == len(first_run.interrupted)


def test_screen_records_weight_digest_in_rows(database):
    (copper,) = screen(["Cu"], database, **EMT_OPTIONS)
    assert copper.info["uflow_weights"] == f"sha256-{compute_digest(resolve_checkpoint(None))}"


@posix_only
@pytest.mark.parametrize("name_length", [240, 252])
def test_screen_reports_unwritable_new_database(tmp_path, name_length):
    database = tmp_path / ("a" * name_length + ".db")  # leaves no room for the suffix of the journal or lock file
    with pytest.raises(ValueError, match=r"a\.db: cannot write the database \(.*\)\. Choose another path$"):
        screen(["CuAu"], database, **EMT_OPTIONS)


@pytest.mark.parametrize("value", [5, None])
def test_screen_names_unknown_keyword(database, value):
    with pytest.raises(TypeError, match=r"^unexpected keyword argument 'pressure'\. Did you mean 'pressure_gpa'\?$"):
        screen(["CuAu"], database, pressure=value)


@pytest.mark.parametrize("has_native_bf16", [True, False])
def test_screen_records_precision_and_keeps_it_on_other_hardware(database, monkeypatch, has_native_bf16):
    used_precisions = []

    def record_precision(compound, options, device, weight_checksums):
        used_precisions.append(options.bf16)
        return JobResult(compound, [], "simulated failure")

    monkeypatch.setattr("ase_uflow.screening.campaign.run_job", record_precision)
    monkeypatch.setattr("ase_uflow._utils.devices.has_fast_bf16", lambda device: has_native_bf16)
    screen(["CuAu"], database, **EMT_OPTIONS)
    assert CampaignStore(database).read_settings()["bf16"] is has_native_bf16
    monkeypatch.setattr("ase_uflow._utils.devices.has_fast_bf16", lambda device: not has_native_bf16)
    screen(["CuAu", "CuAg"], database, **EMT_OPTIONS)
    assert used_precisions == [has_native_bf16] * 2
    with pytest.raises(ValueError, match=rf"bf16=.* \(stored: {has_native_bf16}\)"):
        screen(["CuAu"], database, bf16=not has_native_bf16, **EMT_OPTIONS)
