import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from ase_uflow.model.checkpoint.metadata import resolve_checkpoint
from ase_uflow.model.checkpoint.serialization import load_model, save_model
from tests.helpers import REPOSITORY_ROOT
from tests.model.builders import CPU, build_random_model

STORED_CHECKPOINTS = [REPOSITORY_ROOT / f"tests/stored/{version}/toy.safetensors" for version in ("0.2.1", "0.3.0")]


@pytest.mark.parametrize("checkpoint", [*STORED_CHECKPOINTS, None], ids=["0.2.1", "0.3.0", "default"])
def test_save_model_reproduces_stored_tensors(checkpoint, tmp_path):
    save_model(load_model(checkpoint, CPU), tmp_path / "copy")
    torch.testing.assert_close(load_file(tmp_path / "copy"), load_file(resolve_checkpoint(checkpoint)), rtol=0, atol=0)


def test_load_model_restores_saved_model(tables, tmp_path):
    model = build_random_model(tables).half().float()
    model.history, model.ranking = {"flow": [{"step": 3}]}, {"enthalpy": -30.0}
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model", CPU)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    np.testing.assert_array_equal(loaded.vocabulary.sites, model.vocabulary.sites)
    assert loaded.architecture == model.architecture
    assert loaded.history == model.history
    assert loaded.ranking == model.ranking


def test_load_model_names_non_finite_tensor(tables, tmp_path):
    model = build_random_model(tables)
    model.flow.head.bias.data[0] = torch.nan
    save_model(model, tmp_path / "model")
    with pytest.raises(ValueError, match=r"'flow\.head\.bias' has values that are not finite"):
        load_model(tmp_path / "model", CPU)
