from functools import partial

import pytest
import torch

from ase_uflow.model.checkpoint.metadata import open_checkpoint
from ase_uflow.model.checkpoint.serialization import read_tensors, write_tensors
from ase_uflow.training.optimizers import BatchedMuon
from ase_uflow.training.state import TrainingProgress, restore_state, save_state

OPTIMIZER_FACTORIES = {"batched": BatchedMuon, "torch": partial(torch.optim.Muon, adjust_lr_fn="match_rms_adamw")}
PROGRESS = TrainingProgress(step=1, seconds=2.0, epochs=3.0, progress=0.5, best_match=0.25)


def build_training_objects(optimizer_name):
    network = torch.nn.Linear(4, 3, bias=False)
    return network, OPTIMIZER_FACTORIES[optimizer_name]([network.weight], lr=0.01, weight_decay=0.0)


def save_after_one_step(path, optimizer_name):
    """Return the momentum that was saved."""
    network, optimizer = build_training_objects(optimizer_name)
    network.weight.grad = torch.randn_like(network.weight)
    optimizer.step()
    save_state(path, {"network": network}, [optimizer], PROGRESS)
    return optimizer.state[network.weight]["momentum_buffer"]


@pytest.mark.parametrize("optimizer_name", OPTIMIZER_FACTORIES)
def test_save_state_writes_the_stored_keys(optimizer_name, tmp_path):
    save_after_one_step(tmp_path / "flow.state", optimizer_name)
    with open_checkpoint(tmp_path / "flow.state", "pt") as (file, description):
        assert set(read_tensors(file)) == {"network.weight", "optimizer0.0.momentum"}
        assert list(description["position"]) == ["step", "seconds", "epochs", "progress", "best_match"]


@pytest.mark.parametrize(("saved_by", "restored_by"), [("batched", "torch"), ("torch", "batched")])
def test_restore_state_keeps_momentum_across_muon_implementations(saved_by, restored_by, tmp_path):
    momentum = save_after_one_step(tmp_path / "flow.state", saved_by)
    network, optimizer = build_training_objects(restored_by)
    assert restore_state(tmp_path / "flow.state", {"network": network}, [optimizer]) == PROGRESS
    network.weight.grad = torch.zeros_like(network.weight)
    optimizer.step()
    torch.testing.assert_close(optimizer.state[network.weight]["momentum_buffer"], 0.95 * momentum)


@pytest.mark.parametrize("stored_key", ["momentum", "momentum_buffer"])
def test_restore_state_reads_both_momentum_keys_of_version_0_3(stored_key, tmp_path):
    momentum = torch.randn(3, 4)
    write_tensors(tmp_path / "flow.state", {f"optimizer0.0.{stored_key}": momentum}, {"position": {"step": 1}})
    network, optimizer = build_training_objects("batched")
    restore_state(tmp_path / "flow.state", {}, [optimizer])
    torch.testing.assert_close(optimizer.state[network.weight]["momentum_buffer"], momentum)
