"""Thread-safe context managers that change process-wide settings and restore them."""

import io
import threading
from collections.abc import Generator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cache
from typing import Any

import torch
from threadpoolctl import OpenBLASController, ThreadpoolController

_MODEL_LOADING_LOCK = threading.RLock()  # prevents two threads from interleaving their save and restore


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


class _BlasThreadLimit:
    """A reference-counted limit of one BLAS thread. It is shared because BLAS has one thread count per process."""

    def __init__(self) -> None:
        self.original_torch_thread_count = 1
        self._lock = threading.Lock()
        self._reference_count = 0
        self._limiter: Any = None

    def acquire(self) -> None:
        with self._lock:
            if not self._reference_count:
                self.original_torch_thread_count = torch.get_num_threads()
                self._limiter = _get_threadpool_controller().limit(limits=1, user_api="blas")
            self._reference_count += 1

    def release(self) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                # Only the thread that has limited OpenBLAS may restore it, and that need not be the last to leave.
                OpenBLASController.clear_controlling_thread(force=True)
                self._limiter.restore_original_limits()


_BLAS_LIMIT = _BlasThreadLimit()
_THREAD_STATE = threading.local()


@contextmanager
def limit_to_one_thread() -> Generator[None]:
    """Run torch and BLAS on one thread, so that rounding is the same in this process as in a worker."""
    if getattr(_THREAD_STATE, "is_limited", False):
        yield
        return
    _BLAS_LIMIT.acquire()
    try:
        torch.get_num_threads()  # a thread's first call into torch resets its count, so make that call first
        torch.set_num_threads(1)
        _THREAD_STATE.is_limited = True
        yield
    finally:
        _THREAD_STATE.is_limited = False
        torch.set_num_threads(_BLAS_LIMIT.original_torch_thread_count)
        _BLAS_LIMIT.release()


@contextmanager
def isolate_model_loading() -> Generator[None]:
    """Discard standard output, and restore torch's random state, default dtype and matmul precision afterwards.

    Third-party potentials change all of these while they load. Inside the block the default dtype is float32.
    """
    with (
        _MODEL_LOADING_LOCK,
        redirect_stdout(io.StringIO()),
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
    ):
        backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # ty: ignore[missing-attribute]
        backend_precisions = [backend.fp32_precision for backend in backends]
        default_dtype, matmul_precision = torch.get_default_dtype(), "highest"
        with suppress(RuntimeError):  # torch can raise here once a backend's `fp32_precision` has been set
            matmul_precision = torch.get_float32_matmul_precision()
        try:
            torch.set_default_dtype(torch.float32)
            yield
        finally:
            torch.set_default_dtype(default_dtype)
            torch.set_float32_matmul_precision(matmul_precision)
            for backend, precision in zip(backends, backend_precisions, strict=True):
                backend.fp32_precision = precision
