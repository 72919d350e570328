"""Parallel maps over one single-threaded worker process per core.

loky starts the workers, so scripts need no `__main__` guard and notebooks work. Workers persist between calls with
their models loaded, and exit after `IDLE_TIMEOUT_SECONDS` or with their parent.
"""

import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager, nullcontext, suppress
from itertools import islice
from queue import SimpleQueue
from typing import Any

import loky
import psutil

from ..errors import UFlowError
from .validation import validate_positive_integer

WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # By default glibc unmaps each large tensor when it is freed, and the next one causes page faults again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # By default loky restarts a worker that has grown by 300 MB, which one large cell can need.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1.5e9",
}
IDLE_TIMEOUT_SECONDS = 300
PARENT_POLL_INTERVAL_SECONDS = 0.5
POOL_START_SECONDS = 2.5  # the approximate cost of starting the workers
PENDING_TASKS_PER_WORKER = 2
MAX_PENDING_TASKS = 4096  # on an executor with an unknown number of workers


def resolve_worker_count(workers: int | None, device: str | None = "cpu") -> int:
    """Return the validated `workers`.

    None selects the number of usable cores, or 1 if this process is itself a worker or `device` is not the CPU.
    """
    if workers is not None:
        return validate_positive_integer("workers", workers)
    if device != "cpu":
        from .devices import resolve_device  # torch is slow to import

        if resolve_device(device).type != "cpu":
            return 1
    return 1 if multiprocessing.parent_process() else loky.cpu_count()


def _initialize_worker(parent_pid: int) -> None:
    """Ignore SIGINT, which the parent handles, and start a thread that exits the worker when the parent exits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch_parent() -> None:
        with suppress(psutil.NoSuchProcess):  # `os.getppid` does not change on Windows, so poll the process
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(PARENT_POLL_INTERVAL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()


@contextmanager
def open_process_pool(workers: int) -> Generator[Executor]:
    """Yield the shared pool of `workers` processes. An interruption kills them, so that no abandoned task runs on."""
    pool = loky.get_reusable_executor(
        workers,
        timeout=IDLE_TIMEOUT_SECONDS,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        env=WORKER_ENVIRONMENT,
    )
    try:
        yield pool
    except KeyboardInterrupt, SystemExit, GeneratorExit:
        pool.shutdown(kill_workers=True)
        raise
    except BrokenExecutor as error:
        raise UFlowError(
            f"a worker process died, possibly out of memory, with workers={workers}. Retry, or use fewer workers"
        ) from error


class _PoolStartPolicy:
    """Starts the pool in the background once the recent serial work exceeds `POOL_START_SECONDS`."""

    def __init__(self) -> None:
        self.serial_seconds = 0.0
        self.last_use_time = -math.inf
        self.warmup_futures: list[Future[Any]] = []

    def start_pool_if_due(self, function: Callable[..., Any], workers: int) -> None:
        """Record a use, and if the pool is due, start `workers` processes that load `function`."""
        if time.monotonic() - self.last_use_time > IDLE_TIMEOUT_SECONDS:  # the workers have exited
            self.serial_seconds, self.warmup_futures = 0.0, []
        self.last_use_time = time.monotonic()
        if workers > 1 and self.serial_seconds > POOL_START_SECONDS and not self.warmup_futures:
            with open_process_pool(workers) as pool:  # unpickling `function` imports and loads its dependencies
                self.warmup_futures = [pool.submit(callable, function) for _ in range(workers)]

    def is_pool_ready(self) -> bool:
        return bool(self.warmup_futures) and all(future.done() for future in self.warmup_futures)


_START_POLICY = _PoolStartPolicy()


def map_adaptive[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order: serially until `_PoolStartPolicy` has the pool ready, and then in parallel."""
    workers = resolve_worker_count(None)
    for index, item in enumerate(items):
        _START_POLICY.start_pool_if_due(function, workers)
        if _START_POLICY.is_pool_ready():
            yield from map_parallel(function, items[index:], workers)
            return
        start_time = time.monotonic()
        result = function(item)
        _START_POLICY.serial_seconds += time.monotonic() - start_time
        yield result


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, *, chunksize: int = 1
) -> Iterator[Result]:
    """Yield `function(item)` in order, from `workers` processes. `workers=1` runs in this process."""
    if workers == 1:
        yield from map(function, items)
    else:
        with open_process_pool(workers) as pool:
            yield from pool.map(function, items, chunksize=chunksize)


def _is_worker_loss(error: BaseException) -> bool:
    return isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker"  # Dask is optional


def map_unordered[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    executor: Executor | int,
    on_worker_loss: Callable[[Item, Exception], Result] | None = None,
) -> Generator[Result]:
    """Yield `function(item)` in completion order, with a bounded number of pending tasks.

    Args:
        function: The function to apply.
        items: Its arguments, consumed lazily.
        executor: An executor, or a number of worker processes. 1 runs in this process.
        on_worker_loss: Supplies the result for an item whose worker died, so that the other items continue.

    Raises:
        UFlowError: If the executor cancelled a task. The results of the other submitted tasks are yielded first.
    """
    if executor == 1:
        yield from map(function, items)
        return
    remaining = iter(items)
    max_pending = PENDING_TASKS_PER_WORKER * executor if isinstance(executor, int) else MAX_PENDING_TASKS
    pending: dict[Future[Result], Item] = {}
    done_futures: SimpleQueue[Future[Result]] = SimpleQueue()  # `concurrent.futures.wait` can miss a cancellation
    cancelled_count = 0
    try:
        while (batch := [] if cancelled_count else list(islice(remaining, max_pending - len(pending)))) or pending:
            # Reopening the pool in each iteration replaces a broken one.
            with open_process_pool(executor) if isinstance(executor, int) else nullcontext(executor) as pool:
                for item in batch:
                    future = pool.submit(function, item)
                    pending[future] = item
                    future.add_done_callback(done_futures.put)
                future = done_futures.get()
                item = pending.pop(future)
                if future.cancelled() or isinstance(error := future.exception(), CancelledError):
                    cancelled_count += 1
                elif on_worker_loss and isinstance(error, Exception) and _is_worker_loss(error):
                    yield on_worker_loss(item, error)
                else:
                    yield future.result()
        if cancelled_count:
            raise UFlowError(
                f"the executor cancelled {cancelled_count} of its tasks, possibly because its scheduler or client "
                "closed. Repeat the call to resume"
            )
    finally:
        for future in pending:
            future.cancel()
