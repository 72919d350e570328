import pytest
import torch

from ase_uflow._compat import provide_jit_script


def test_provide_jit_script_defines_missing_attribute_temporarily(monkeypatch):
    monkeypatch.delattr(torch.jit, "script", raising=False)
    with provide_jit_script():
        assert vars(torch.jit)["script"](len) is len
    assert not hasattr(torch.jit, "script")


def test_provide_jit_script_removes_attribute_after_error(monkeypatch):
    monkeypatch.delattr(torch.jit, "script", raising=False)
    with pytest.raises(ImportError), provide_jit_script():
        raise ImportError
    assert not hasattr(torch.jit, "script")


def test_provide_jit_script_keeps_existing_attribute(monkeypatch):
    existing = object()
    monkeypatch.setattr(torch.jit, "script", existing, raising=False)
    with provide_jit_script():
        assert vars(torch.jit)["script"] is existing
    assert vars(torch.jit)["script"] is existing
