"""Opt-in progress output on standard error."""

import time
from collections.abc import Callable, Generator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

LOG_INTERVAL_SECONDS = 30.0


@contextmanager
def track_progress(description: str, total: int, enabled: bool) -> Generator[Callable[[int], None]]:
    """Yield a function that adds its argument to the number of completed items.

    If `enabled`, a terminal shows a progress bar, and any other stream gets the line
    "<description> <completed>/<total>" at most once in `LOG_INTERVAL_SECONDS`.
    """
    console = Console(stderr=True)
    if enabled and console.is_terminal:
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as bar:
            task = bar.add_task(description, total=total)
            yield lambda count: bar.advance(task, count)
        return
    completed_count, last_log_time = 0, time.monotonic()

    def add_completed(count: int) -> None:
        nonlocal completed_count, last_log_time
        completed_count += count
        if enabled and time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
            console.print(f"{description} {completed_count}/{total}", markup=False, highlight=False)
            last_log_time = time.monotonic()

    yield add_completed
