"""`screen` gives the same database on any executor, and after its processes are killed."""

import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import ase.db
import psutil
import pytest
import torch

from ase_uflow import screen
from ase_uflow._utils.threads import limit_to_one_thread
from tests.helpers import is_running, posix_only, run_python

OPTIONS = {"n": 3, "z": 1, "top": 2, "supercells": False}
# There must be enough formulas that a run is still in progress when a test kills it.
METALS = ("Li", "Na", "K", "Rb", "Cs", "Ag", "Cu", "Tl", "Ca", "Sr")
SALTS = [metal + anion for metal in METALS for anion in ("F", "Cl", "Br")]
# The script has no `__main__` guard, which the worker processes must not need.
SCREEN_SCRIPT = f"""
import sys
from ase_uflow import screen
screen({SALTS}, "a.db", workers=int(sys.argv[1]), **{OPTIONS})
"""
# A shell's background job ignores SIGINT, and its children inherit that.
RESTORE_SIGINT_SCRIPT = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
"""
KILL_IN_TRANSACTION_SCRIPT = """
import os, ase.db.core as core
write = core.Database.write
core.Database.write = lambda *args, **kwargs: (write(*args, **kwargs), os.kill(os.getpid(), 9))
"""


def read_rows(path):
    return sorted((row.compound, row.rank, row.energy) for row in ase.db.connect(path).select())


def count_finished_formulas(path):
    if not path.exists():
        return 0
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT COUNT(*) FROM uflow_formulas").fetchone()[0]


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_signal_stops_all_processes(directory, signal_number):
    """Run screen.py with two workers, and send `signal_number` to it once it has stored another formula."""
    database = directory / "a.db"
    initial_count = count_finished_formulas(database)
    with subprocess.Popen([sys.executable, "screen.py", "2"], cwd=directory, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: count_finished_formulas(database) > initial_count)
        child_pids = [child.pid for child in psutil.Process(process.pid).children()]
        process.send_signal(signal_number)
    assert process.returncode != 0
    assert len(child_pids) >= 2
    wait_until(lambda: not any(map(is_running, child_pids)), timeout_seconds=10)


@pytest.fixture(scope="module")
def expected_rows(tmp_path_factory):
    return read_rows(screen(SALTS, tmp_path_factory.mktemp("salts") / "a.db", workers=1, **OPTIONS).database)


def test_screen_is_independent_of_order_and_workers(expected_rows, tmp_path):
    assert read_rows(screen(SALTS[::-1], tmp_path / "a.db", workers=2, **OPTIONS).database) == expected_rows


def test_screen_is_independent_of_executor_and_element_order(expected_rows, tmp_path):
    with ThreadPoolExecutor(2) as executor:
        campaign = screen(["ClNa", "KF"], tmp_path / "a.db", executor=executor, **OPTIONS)
    assert read_rows(campaign.database) == [row for row in expected_rows if row[0] in ("NaCl", "KF")]
    assert campaign.structures("NaCl")[0].info["rank"] == 1


def test_limit_to_one_thread_lets_executor_threads_run_concurrently():
    barrier = threading.Barrier(2, timeout=20)

    def count_torch_threads_in_job(_):
        with limit_to_one_thread():
            thread_count = torch.get_num_threads()
            barrier.wait()  # times out unless both threads are inside the block
            return thread_count

    torch.set_num_threads(2)
    try:
        with ThreadPoolExecutor(2) as executor:
            assert list(executor.map(count_torch_threads_in_job, range(2))) == [1, 1]
    finally:
        torch.set_num_threads(1)


@posix_only
@pytest.mark.slow
def test_screen_resumes_after_kills_without_lost_or_duplicate_rows(expected_rows, tmp_path):
    database = tmp_path / "a.db"
    (tmp_path / "screen.py").write_text(RESTORE_SIGINT_SCRIPT + SCREEN_SCRIPT)
    assert_signal_stops_all_processes(tmp_path, signal.SIGINT)
    assert_signal_stops_all_processes(tmp_path, signal.SIGKILL)

    committed_rows = read_rows(database)
    process = run_python("-c", KILL_IN_TRANSACTION_SCRIPT + SCREEN_SCRIPT, 1, cwd=tmp_path, check=False)
    assert process.returncode == -signal.SIGKILL
    assert read_rows(database) == committed_rows

    assert 0 < screen(SALTS, database, workers=1, **OPTIONS).computed < len(SALTS)
    assert read_rows(database) == expected_rows


@posix_only
@pytest.mark.slow
def test_screen_command_survives_killed_dask_worker(run_command, expected_rows, tmp_path):
    distributed = pytest.importorskip("distributed")
    database = tmp_path / "a.db"
    (tmp_path / "list.txt").write_text("\n".join(SALTS))
    cluster_options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**cluster_options) as cluster,
        distributed.Client(cluster) as client,
        ThreadPoolExecutor() as pool,
    ):
        worker_pid = next(iter(client.run(os.getpid).values()))

        def kill_worker():
            wait_until(lambda: count_finished_formulas(database))
            os.kill(worker_pid, signal.SIGKILL)
            return count_finished_formulas(database)

        finished_count_at_kill = pool.submit(kill_worker)
        line = "ase-uflow screen list.txt -o a.db -n 3 -z 1 --top 2 --no-supercells --scheduler"
        assert run_command(f"{line} {cluster.scheduler_address}").exit_code == 0
    assert finished_count_at_kill.result() < len(SALTS)
    assert read_rows(database) == expected_rows
