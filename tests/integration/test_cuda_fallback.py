"""The comparison of CUDA with the CPU. The CUDA device is simulated, so the tests also run on a GPU-less machine."""

import numpy as np
import pytest
import torch

from ase_uflow import UFlowError, UFlowGenerator, predict
from ase_uflow._utils import devices
from ase_uflow._utils.devices import resolve_device, resolve_verified_device
from ase_uflow.calculators import by_name

needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="relies on CUDA raising")


@pytest.fixture(autouse=True)
def report_cuda_as_available(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_CUDA_FAULTS", {})


def make_probe(cuda_result):
    return lambda device: np.array(cuda_result if device.type == "cuda" else [1.0])


def test_resolve_verified_device_keeps_cuda_and_compares_once():
    assert resolve_verified_device(None, "model", make_probe([1.0001])).type == "cuda"
    assert resolve_verified_device(None, "model", make_probe([2.0])).type == "cuda"


@pytest.mark.parametrize("cuda_result", [[1.1], [np.nan], [1.0, 1.0]])
def test_resolve_verified_device_falls_back_if_results_differ(cuda_result):
    with pytest.warns(RuntimeWarning, match="another result than the CPU; using the CPU"):
        assert resolve_verified_device(None, "model", make_probe(cuda_result)).type == "cpu"
    assert resolve_device(None).type == "cpu"


def test_resolve_verified_device_raises_for_explicit_device(monkeypatch):
    monkeypatch.setattr(devices, "resolve_device", torch.device)
    for _ in range(2):
        with pytest.raises(UFlowError, match="device='cuda' gave another result"):
            resolve_verified_device("cuda", "model", make_probe([2.0]))


def test_resolve_verified_device_propagates_cpu_error():
    with pytest.raises(ZeroDivisionError):
        resolve_verified_device(None, "model", lambda device: 1 / 0)
    assert resolve_device(None).type == "cuda"


@needs_no_gpu
@pytest.mark.parametrize(
    "create", [by_name, UFlowGenerator, lambda: UFlowGenerator(symmetry=False), lambda: UFlowGenerator("mp20")]
)
def test_default_device_falls_back_if_cuda_raises(create):
    with pytest.warns(RuntimeWarning, match="on CUDA raised .*; using the CPU"):
        assert create().device.type == "cpu"


@needs_no_gpu
def test_predict_warns_once_and_finishes_if_cuda_raises():
    with pytest.warns(RuntimeWarning, match="using the CPU") as caught:
        assert len(predict("Cu", n=1, z=1, spacegroup=225, workers=1)) == 1
    assert len(caught) == 1
