import pytest
import torch

from ase_uflow.potentials.orb import import_orb_loaders


@pytest.fixture(scope="session")
def orb_loaders():
    pytest.importorskip("orb_models")
    return import_orb_loaders()


@pytest.fixture(scope="session")
def orb_weights(orb_loaders, tmp_path_factory):
    """The path of a checkpoint with ORB-v3's architecture and seeded random weights."""
    path = tmp_path_factory.mktemp("orb") / "random.ckpt"

    def save_model(model, *args, **kwargs):
        torch.save(model.state_dict(), path)
        return model

    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(orb_loaders, "load_model", save_model)
        orb_loaders.orb_v3_conservative_inf_omat(device="cpu", compile=False)
    return path
