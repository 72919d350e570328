import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ase.build import bulk

from ase_uflow import PotentialUnavailableError, predict
from ase_uflow.calculators import chgnet, orb_v3
from ase_uflow.potentials.orb import ORB_REQUIREMENT, import_orb_loaders
from tests.helpers import REPOSITORY_ROOT, build_sample_crystals
from tests.potentials.helpers import assert_matches_calculator, build_configuration, use_float64_default


@pytest.fixture
def uncached_weights(orb_weights, tmp_path):
    """A new path to `orb_weights`, so that the model is loaded again."""
    path = tmp_path / "weights.ckpt"
    path.hardlink_to(orb_weights)
    return path


@pytest.fixture
def invalid_weights(orb_loaders, tmp_path):
    path = tmp_path / "invalid.ckpt"
    path.write_text("junk")
    return path


def test_orb_v3_preserves_fp32_precision(uncached_weights):
    matmul = torch.backends.cuda.matmul
    original, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        assert np.isfinite(orb_v3(weights=uncached_weights, device="cpu:0").get_potential_energy(bulk("Cs")))
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = original


def test_orb_v3_matches_stock_calculator_and_preserves_torch_settings(orb_loaders, uncached_weights):
    from orb_models.forcefield.inference.calculator import ORBCalculator

    batch = [build_configuration(atoms) for atoms in build_sample_crystals()[:2]]
    with use_float64_default():
        evaluations = orb_v3(weights=uncached_weights, device="cpu").evaluate(batch)
        assert torch.get_default_dtype() == torch.float64
        assert torch.get_float32_matmul_precision() == "highest"
    loaded = orb_loaders.orb_v3_conservative_inf_omat(str(uncached_weights), "cpu", "float32-highest", compile=False)
    stock = ORBCalculator(*loaded, device="cpu")
    for configuration, evaluation in zip(batch, evaluations, strict=True):
        assert_matches_calculator(evaluation, configuration.atoms, stock)


def test_predict_records_orb_relaxer_and_chgnet_ranker(orb_weights, monkeypatch):
    monkeypatch.setenv("ASE_UFLOW_ORB_WEIGHTS", str(orb_weights))
    best = predict("MgO", n=2, z=1, spacegroup=225, relaxer="orb-v3", ranker="chgnet", max_steps=1, workers=1)[0]
    assert best.info["relaxer"] == "orb-v3"
    assert best.info["potential"] == "chgnet"
    assert best.get_potential_energy() == pytest.approx(chgnet().get_potential_energy(best), abs=1e-4)


def test_orb_v3_rejects_missing_file(tmp_path):
    with pytest.raises(ValueError, match=r"weights must be the path of an ORB-v3 checkpoint file; got .*missing"):
        orb_v3(weights=tmp_path / "missing")


def test_orb_v3_rejects_invalid_checkpoint(invalid_weights):
    with pytest.raises(ValueError, match=r"invalid\.ckpt: weights must be a checkpoint of orb_v3"):
        orb_v3(weights=invalid_weights)


def test_predict_reports_failed_orb_download(orb_loaders, monkeypatch):
    def raise_connection_error(url):
        raise ConnectionError(url)

    monkeypatch.delenv("ASE_UFLOW_ORB_WEIGHTS", raising=False)
    monkeypatch.setattr(orb_loaders, "cached_path", raise_connection_error)
    with pytest.raises(PotentialUnavailableError, match="offline"):
        predict("MgO", relaxer="orb-v3")


def test_orb_v3_reports_out_of_memory(orb_loaders, invalid_weights, monkeypatch):
    def raise_out_of_memory(*args, **kwargs):
        raise torch.OutOfMemoryError("allocation failed")

    monkeypatch.setattr(orb_loaders, "load_model", raise_out_of_memory)
    with pytest.raises(PotentialUnavailableError, match="allocation failed"):
        orb_v3(weights=invalid_weights)


def test_orb_v3_reads_plain_gradient_keys(orb_weights):
    """After 0.7.0, the model has no `grad_forces_name` or `grad_stress_name`, and outputs "forces" and "stress"."""
    calculator, atoms = orb_v3(weights=orb_weights, device="cpu"), bulk("CsI", "cesiumchloride", a=4.6)
    atoms.rattle(0.1, seed=0)
    model, (expected,) = calculator.model, calculator.evaluate_structures([atoms])

    def predict_with_plain_keys(batch):
        return {key.removeprefix("grad_"): value for key, value in model.predict(batch).items()}

    calculator.model = SimpleNamespace(predict=predict_with_plain_keys)
    (evaluation,) = calculator.evaluate_structures([atoms])
    np.testing.assert_array_equal(evaluation.forces, expected.forces)
    np.testing.assert_array_equal(evaluation.stress, expected.stress)


@pytest.mark.parametrize("path", [".ci/run", "pyproject.toml"])
def test_install_line_pins_orb_models(path):
    assert re.findall(r"--no-deps (orb-models[\w=.]*)", (REPOSITORY_ROOT / path).read_text()) == [ORB_REQUIREMENT]


def test_import_orb_loaders_gives_pinned_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "orb_models.forcefield", None)
    with pytest.raises(PotentialUnavailableError, match=r"pip install --no-deps orb-models==\d"):
        import_orb_loaders()
