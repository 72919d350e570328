"""`TaskQueue`: runs tasks ahead in other processes, and returns their results in the order of submission."""

import copy
import math
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager, nullcontext

from .._utils.parallel import open_process_pool
from ..errors import UFlowError
from ..potentials.base import Potential
from .tasks import Task, TaskResult, run_task


def _load_models(potential: Potential, load_generator: Callable[[], object]) -> None:
    """Load the networks in a worker. Unpickling `potential` has loaded its weights."""
    load_generator()


class TaskQueue:
    """A first-in, first-out queue, so that a search does not depend on which process finishes first.

    Tasks run in this process if `executor` is None, and also until one of its `start_futures` is done.
    """

    def __init__(self, executor: Executor | None = None, start_futures: list[Future[None]] | None = None) -> None:
        self._executor = executor
        self._start_futures = start_futures
        self._entries: deque[tuple[Task, Future[TaskResult] | None]] = deque()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_parallel(self) -> bool:
        """Whether a task that is submitted now goes to the executor."""
        is_started = self._start_futures is None or any(future.done() for future in self._start_futures)
        return self._executor is not None and is_started

    @property
    def reserved_evaluation_count(self) -> int:
        """The evaluations that the queued tasks may use."""
        return sum(task.max_evaluations for task, _ in self._entries)

    def submit(self, task: Task) -> None:
        """Append `task`."""
        future = None
        if self._executor is not None and self.is_parallel:
            if not task.context.relaxer.is_builtin:  # an ASE calculator has state, which threads would share
                task = task._replace(context=copy.deepcopy(task.context))
            future = self._executor.submit(run_task, task)
        self._entries.append((task, future))

    def pop_result(self, deadline: float) -> TaskResult | None:
        """Remove the oldest task and return its result, or None if it is unfinished at the `time.time()` `deadline`."""
        task, future = self._entries.popleft()
        if future is None:
            return run_task(task)
        try:
            return future.result(None if deadline == math.inf else max(deadline - time.time(), 0))
        except TimeoutError:
            future.cancel()
            return None
        except CancelledError:
            raise UFlowError("the executor cancelled a task, possibly because its scheduler or client closed") from None

    def cancel_tasks(self) -> None:
        """Cancel the tasks that have not started."""
        for _, future in self._entries:
            if future is not None:
                future.cancel()


@contextmanager
def open_task_queue(
    executor: Executor | None, workers: int, potential: Potential, load_generator: Callable[[], object]
) -> Generator[TaskQueue]:
    """Yield a queue on `executor`, or else on `workers` local processes, which load their models in the background."""
    with open_process_pool(workers) if executor is None and workers > 1 else nullcontext() as pool:
        start_futures = [pool.submit(_load_models, potential, load_generator) for _ in range(workers)] if pool else None
        queue = TaskQueue(executor or pool, start_futures)
        try:
            yield queue
        finally:
            queue.cancel_tasks()
