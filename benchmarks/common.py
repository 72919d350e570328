"""Helpers that the benchmarks share: their structures, a timer, and the peak memory of a process tree."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from ase.atoms import Atoms

from ase_uflow.training.evaluation.targets import read_targets

POLL_INTERVAL_SECONDS = 0.1


def select_by_size(structures: list[Atoms], count: int) -> list[Atoms]:
    """Return `count` of `structures`, at evenly spaced quantiles of the atom count."""
    if count > len(structures):
        raise ValueError(f"count must be at most the {len(structures)} eligible structures; got {count}")
    by_size = sorted(structures, key=len)
    return [by_size[int(index)] for index in (np.arange(count) + 0.5) * len(by_size) / count]


def select_validation_structures(path: Path, count: int) -> list[Atoms]:
    """Apply `select_by_size` to the last quarter of the file, which is not used for tuning."""
    targets = read_targets(path)
    return select_by_size(targets[3 * len(targets) // 4 :], count)


def load_validation_structures(description: str | None, default_count: int) -> list[Atoms]:
    """Parse the command line, and return its `select_validation_structures`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("val", type=Path, help="MP-20 validation set, as CDVAE's CSV file or in an ASE format")
    parser.add_argument("--formulas", type=int, default=default_count, help="number of formulas (default: %(default)s)")
    options = parser.parse_args()
    return select_validation_structures(options.val, options.formulas)


def time_call[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of `function` and its wall time in seconds."""
    start_time = time.perf_counter()
    return function(), time.perf_counter() - start_time


def measure_process(*arguments: str) -> tuple[float, float]:
    """Run Python with `arguments`. Return its wall time in seconds and the peak resident MiB of its process tree."""
    start_time, peak_bytes = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        parent = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [parent, *parent.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
            time.sleep(POLL_INTERVAL_SECONDS)
    if process.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} exited with status {process.returncode}")
    return time.perf_counter() - start_time, peak_bytes / 2**20
