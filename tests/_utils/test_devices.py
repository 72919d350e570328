import numpy as np
import pytest
import torch

from ase_uflow._utils.devices import resolve_bf16, resolve_device, to_tensor, use_deterministic_algorithms


def test_resolve_device_rejects_unknown_device():
    with pytest.raises(ValueError, match="device must be an available torch device; got 'abacus'"):
        resolve_device("abacus")


@pytest.mark.parametrize(("requested", "is_native", "expected"), [(None, 1, True), (None, 0, False), (False, 1, False)])
def test_resolve_bf16_defaults_to_hardware_support(requested, is_native, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": is_native})
    assert resolve_bf16(torch.device("cpu"), requested) is expected


def test_use_deterministic_algorithms_applies_to_cuda_within_its_block():
    with use_deterministic_algorithms(torch.device("cuda")):
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(("device", "expected"), [("cuda", True), ("mps", False), ("cpu", False)])
def test_to_tensor_copies_asynchronously_only_to_cuda(monkeypatch, device, expected):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, non_blocking: non_blocking)
    assert to_tensor(np.zeros(1), torch.device(device)) is expected
