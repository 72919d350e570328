import threading
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch

from ase_uflow._utils import parallel
from ase_uflow.errors import UFlowError

DASK_RELEASE = threading.Event()


class RecordingExecutor(Executor):
    """Runs each task immediately, and records its argument."""

    def __init__(self):
        self.arguments = []

    def submit(self, function, argument):
        self.arguments.append(argument)
        future = Future()
        future.set_result(function(argument))
        return future


@pytest.fixture
def pool(monkeypatch):
    pool = RecordingExecutor()
    monkeypatch.setattr(parallel, "_START_POLICY", parallel._PoolStartPolicy())
    monkeypatch.setattr(parallel, "resolve_worker_count", lambda _: 2)
    monkeypatch.setattr(parallel, "open_process_pool", lambda _: nullcontext(pool))
    return pool


def test_map_adaptive_runs_short_work_serially(pool):
    assert list(parallel.map_adaptive(abs, [-1, -2, -3])) == [1, 2, 3]
    assert pool.arguments == []


def test_map_adaptive_switches_to_pool_after_threshold(pool):
    def simulate_slow_task(item):
        parallel._START_POLICY.serial_seconds += 0.6 * parallel.POOL_START_SECONDS
        return -item

    assert list(parallel.map_adaptive(simulate_slow_task, [1, 2, 3, 4])) == [-1, -2, -3, -4]
    assert pool.arguments == [simulate_slow_task, simulate_slow_task, 3, 4]  # one warm-up task per worker


def test_map_adaptive_resets_after_idle_timeout(pool):
    parallel._START_POLICY.serial_seconds = 2 * parallel.POOL_START_SECONDS  # the last use is infinitely long ago
    assert list(parallel.map_adaptive(abs, [-1])) == [1]
    assert pool.arguments == []


def test_map_unordered_bounds_pending_tasks(pool):
    next(parallel.map_unordered(abs, range(100), 3))
    assert len(pool.arguments) == 3 * parallel.PENDING_TASKS_PER_WORKER


def test_map_unordered_substitutes_only_worker_losses():
    def raise_error(error):
        raise error

    with ThreadPoolExecutor(1) as executor:
        assert list(parallel.map_unordered(raise_error, [BrokenExecutor()], executor, lambda *_: "lost")) == ["lost"]
        with pytest.raises(KeyError):
            list(parallel.map_unordered(raise_error, [KeyError()], executor, lambda *_: "lost"))


def test_map_parallel_runs_one_worker_in_calling_thread():
    assert list(parallel.map_parallel(lambda _: threading.get_ident(), [0], 1)) == [threading.get_ident()]


def test_resolve_worker_count_rejects_zero():
    with pytest.raises(ValueError, match="workers must be a positive integer; got 0"):
        parallel.resolve_worker_count(0)


@pytest.mark.parametrize(("workers", "expected"), [(None, 1), (3, 3)])
def test_resolve_worker_count_defaults_to_one_process_on_a_gpu(workers, expected, monkeypatch):
    monkeypatch.setattr("ase_uflow._utils.devices.resolve_device", lambda device: torch.device("cuda"))
    assert parallel.resolve_worker_count(workers, None) == expected


def wait_for_dask_release(timeout_seconds):
    DASK_RELEASE.wait(timeout_seconds)
    return timeout_seconds


def test_map_unordered_reports_cancelled_dask_task_after_other_results():
    distributed = pytest.importorskip("distributed")
    cluster_options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(processes=False, protocol="tcp", set_as_default=False, **cluster_options) as client:
        results = parallel.map_unordered(wait_for_dask_release, [0, 60], client.get_executor(pure=False))
        assert next(results) == 0
        client.cancel([distributed.Future(key, client) for key in list(client.futures)], force=True)
        DASK_RELEASE.set()
        with pytest.raises(UFlowError, match="the executor cancelled 1 of its tasks"):
            next(results)


def test_map_unordered_reports_tasks_cancelled_by_shutdown():
    release = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        results = parallel.map_unordered(release.wait, [0, 20, 20, 20], executor)
        next(results)
        executor.shutdown(wait=False, cancel_futures=True)
        release.set()
        with pytest.raises(UFlowError, match=r"the executor cancelled [23] of its tasks"):
            list(results)
