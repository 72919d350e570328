"""Selection of the torch device and of the floating-point precision."""

import os
import warnings
from collections.abc import Callable, Generator, Hashable
from contextlib import contextmanager

import numpy as np
import torch

from ..errors import UFlowError
from .validation import make_value_error

PROBE_TOLERANCE = 0.01  # absolute and relative: above the rounding of TF32, and below the effect of any fault
# For each CUDA device and model that has been compared with the CPU, the description of its fault, or None
_CUDA_FAULTS: dict[tuple[torch.device, Hashable], str | None] = {}


def resolve_device(device: str | torch.device | None) -> torch.device:
    """Return `device` as an available `torch.device`. None selects CUDA if it is available and has had no fault."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() and not any(_CUDA_FAULTS.values()) else "cpu")
    try:
        resolved = torch.device(device)
        torch.empty(0, device=resolved)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise make_value_error("device", "be an available torch device", device, cause) from error
    return torch.device("cpu") if resolved.type == "cpu" else resolved


def _find_cuda_fault(device: torch.device, compute_probe: Callable[[torch.device], np.ndarray]) -> str | None:
    """Return how `compute_probe` on `device` fails or differs from the CPU, or None. Errors on the CPU propagate."""
    expected = compute_probe(torch.device("cpu"))
    try:
        result = compute_probe(device)
    except Exception as error:  # CUDA's libraries raise several types
        return f"raised {type(error).__name__}: {error}".splitlines()[0]
    if result.shape == expected.shape and np.allclose(result, expected, rtol=PROBE_TOLERANCE, atol=PROBE_TOLERANCE):
        return None
    return "gave another result than the CPU"


def resolve_verified_device(
    device: str | torch.device | None, model_key: Hashable, compute_probe: Callable[[torch.device], np.ndarray]
) -> torch.device:
    """Return `resolve_device(device)`, after comparing a CUDA device with the CPU once for each `model_key`.

    `compute_probe` returns a small result of that model on a device. If it fails on CUDA, `device=None` warns and
    selects the CPU for the rest of the process, and any other `device` raises `UFlowError`.
    """
    resolved = resolve_device(device)
    if resolved.type != "cuda":
        return resolved
    key = resolved, model_key
    if key not in _CUDA_FAULTS:
        _CUDA_FAULTS[key] = _find_cuda_fault(resolved, compute_probe)
    if (fault := _CUDA_FAULTS[key]) is None:
        return resolved
    if device is not None:
        raise UFlowError(f'a test calculation on device={str(device)!r} {fault}. Use device="cpu"')
    warnings.warn(f"a test calculation on CUDA {fault}; using the CPU instead", RuntimeWarning, stacklevel=3)
    return torch.device("cpu")


def to_tensor(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy `array` to `device` without synchronising CUDA. Floating-point arrays become float32."""
    tensor = torch.as_tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else None)
    # CUDA stages the source before it returns. Other backends, such as MPS, may read it after it has been freed.
    return tensor.to(device, non_blocking=device.type == "cuda")


def has_fast_bf16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulation is up to 60 times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    get_capabilities = getattr(torch.cpu, "get_capabilities", dict)  # absent from the older torch of GPU images
    return device.type == "cpu" and bool(get_capabilities().get("avx512_bf16"))


def resolve_bf16(device: torch.device, requested: bool | None) -> bool:
    """Return `requested`, or, if it is None, whether `device` has native bfloat16."""
    return has_fast_bf16(device) if requested is None else requested


def make_autocast(device: torch.device, bf16: bool) -> torch.autocast:
    """Return a context manager that enables bfloat16 autocasting on `device` if `bf16` is true."""
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=bf16)


@contextmanager
def use_deterministic_algorithms(device: torch.device) -> Generator[None]:
    """Fix the summation order of `index_add` and of the gradient of `gather` if `device` is a CUDA device."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
