import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ase.build import bulk
from ase.spacegroup import crystal

from ase_uflow import PotentialUnavailableError, rank, relax, screen
from ase_uflow.calculators import by_name, nequix_oam
from ase_uflow.potentials.base import Configuration
from ase_uflow.potentials.dispersion import compute_dispersion
from ase_uflow.potentials.nequix import calculator as calculator_module
from ase_uflow.potentials.nequix.convolution import TorchConvolution
from ase_uflow.potentials.nequix.fused_convolution import FusedConvolution
from ase_uflow.potentials.registry import NEQUIX_DAMPING
from tests.potentials.helpers import build_configuration
from tests.potentials.nequix.helpers import CONFIG, write_random_weights

CAMPAIGN_OPTIONS = {"relaxer": "nequix-oam", "n": 1, "z": 1, "top": 1, "spacegroup": 225, "fmax": 1e3, "bf16": False}


def build_quartz():
    basis = [(0.4697, 0, 2 / 3), (0.4135, 0.2669, 0.1191 + 2 / 3)]
    return crystal("SiO", basis, spacegroup=154, cellpar=[4.916, 4.916, 5.405, 90, 90, 120])


def build_rattled_quartz():
    atoms = build_quartz()
    atoms.rattle(0.05, seed=1)
    return atoms


def assert_equal_evaluations(evaluation, expected):
    assert evaluation.energy == pytest.approx(expected.energy, abs=1e-4)
    np.testing.assert_allclose(evaluation.forces, expected.forces, atol=2e-4)
    np.testing.assert_allclose(evaluation.stress, expected.stress, atol=1e-5)


@pytest.fixture(scope="module")
def calculator(nequix_weights):
    return nequix_oam(weights=nequix_weights, device="cpu")


@pytest.fixture(scope="module")
def other_weights(tmp_path_factory):
    return write_random_weights(tmp_path_factory.mktemp("nequix") / "other.nqx", seed=1)


@pytest.mark.slow
def test_nequix_oam_matches_reference_calculator(calculator, nequix_weights, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # compiling takes far longer than evaluating
    reference = pytest.importorskip("nequix.calculator")
    equinox = pytest.importorskip("equinox")
    model_module = pytest.importorskip("nequix.model")
    # The loader overwrites all initial weights. Tracing their shapes avoids compiling an initialiser for each.
    model_class = model_module.Nequix
    monkeypatch.setattr(model_module, "Nequix", lambda **options: equinox.filter_eval_shape(model_class, **options))
    atoms = build_rattled_quartz()
    atoms.numbers[:2] = 1, 92  # after Bi, the index of a species is not its atomic number minus one
    atoms.calc = reference.NequixCalculator(model_path=nequix_weights, use_kernel=False)
    (evaluation,) = calculator.evaluate_structures([atoms])
    assert np.abs(evaluation.forces).max() > 0.1
    expected = atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress(voigt=False)
    assert_equal_evaluations(evaluation, type(evaluation)(*expected))


def test_nequix_oam_reproduces_reference_values_with_published_weights(published_nequix_weights):
    """The expected values are those of `nequix.calculator.NequixCalculator` 0.4.5."""
    atoms = build_rattled_quartz()
    atoms.calc = nequix_oam(weights=published_nequix_weights, device="cpu")
    assert atoms.get_potential_energy() == pytest.approx(-69.31843, abs=1e-4)
    np.testing.assert_allclose(atoms.get_forces()[0], [-2.37206, 1.08667, 4.4182], atol=2e-4)


def test_evaluate_is_independent_of_symmetry(calculator):
    """The space groups have screw axes, inversions and rotoinversions, and their sites have features of each degree."""
    pyrite = crystal("FeS", [(0, 0, 0), (0.385, 0.385, 0.385)], spacegroup=205, cellpar=[5.42] * 3 + [90] * 3)
    structures = [build_quartz(), pyrite, build_rattled_quartz(), bulk("Si"), bulk("Mg")]
    for atoms in structures:
        atoms.rotate(37, (1, 2, 3), rotate_cell=True)
    batch = [build_configuration(atoms) for atoms in structures]
    for configuration, evaluation in zip(batch, calculator.evaluate(batch), strict=True):
        assert_equal_evaluations(evaluation, *calculator.evaluate([Configuration.from_atoms(configuration.atoms)]))


def test_fused_convolution_matches_torch_convolution(calculator, nequix_weights, monkeypatch):
    monkeypatch.setattr(calculator_module, "is_compilation_permitted", lambda: False)
    portable = nequix_oam(weights=nequix_weights, device="cpu")
    assert calculator.convolution_class is FusedConvolution
    assert portable.convolution_class is TorchConvolution
    batch = [build_configuration(atoms) for atoms in (build_rattled_quartz(), bulk("Na"), build_quartz())]
    for evaluation, expected in zip(calculator.evaluate(batch), portable.evaluate(batch), strict=True):
        assert_equal_evaluations(evaluation, expected)


def test_evaluate_is_continuous_at_cutoff(calculator):
    edge_length = CONFIG["cutoff"] / np.sqrt(2)  # the second neighbours are at the cutoff
    structures = [bulk("Cs", "sc", a=edge_length + offset) for offset in (-1e-7, 1e-7)]
    assert_equal_evaluations(*calculator.evaluate_structures(structures))


def test_by_name_adds_dispersion(calculator, nequix_weights):
    atoms = bulk("Si")
    expected = calculator.get_potential_energy(atoms) + compute_dispersion(atoms, NEQUIX_DAMPING).energy
    energy = by_name("nequix-oam-d3", weights=nequix_weights, device="cpu").get_potential_energy(atoms)
    assert energy == pytest.approx(expected)


def test_nequix_oam_prefers_argument_to_environment(calculator, nequix_weights, other_weights, monkeypatch):
    monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", str(nequix_weights))
    assert nequix_oam().is_equivalent(calculator)
    assert not nequix_oam(weights=other_weights).is_equivalent(calculator)


def test_nequix_oam_rejects_missing_file(tmp_path):
    with pytest.raises(ValueError, match=r"weights .* must be the path of a \.nqx file; got .*missing"):
        nequix_oam(weights=tmp_path / "missing")


def test_nequix_oam_rejects_truncated_and_foreign_files(nequix_weights, tmp_path):
    content, path = nequix_weights.read_bytes(), tmp_path / "invalid.nqx"
    lengths = [0, content.index(b"\n") + 1, len(content) - 1, *np.random.default_rng(0).integers(len(content), size=10)]
    for invalid in b"<html>", b"[]\n", b"{}\n", b"\x80\x02", *(content[:length] for length in lengths):
        path.write_bytes(invalid)
        with pytest.raises(ValueError, match=r"invalid\.nqx: weights must be a complete Nequix model"):
            nequix_oam(weights=path)


@pytest.mark.parametrize("override", [{"index_weights": True}, {"layer_norm": False}, {"hidden_irreps": "8x0e + 8x1e"}])
def test_nequix_oam_rejects_unsupported_architecture(tmp_path, override):
    with pytest.raises(ValueError, match=f"{next(iter(override))} must"):
        nequix_oam(weights=write_random_weights(tmp_path / "model.nqx", seed=0, **override))


def test_calculate_rejects_element_that_weights_lack(tmp_path):
    path = write_random_weights(tmp_path / "model.nqx", seed=0, atomic_numbers=list(range(1, 90)))
    with pytest.raises(ValueError, match="elements must be among those of the weights of nequix-oam; got U"):
        nequix_oam(weights=path).get_potential_energy(bulk("U", "bcc", a=3.5))


def test_pickle_rejects_replaced_weights(tmp_path, monkeypatch):
    path = write_random_weights(tmp_path / "model.nqx", seed=0)
    data = pickle.dumps(by_name("nequix-oam-d3", weights=path))
    write_random_weights(path, seed=1)
    monkeypatch.setattr(calculator_module, "_MODELS", {})  # as in a new worker process
    with pytest.raises(PotentialUnavailableError, match=r"model\.nqx: the SHA-256 must be"):
        pickle.loads(data)


def test_rank_rejects_different_weights_under_one_name(nequix_weights, other_weights):
    structures = [
        relax([bulk("Si")], calculator=nequix_oam(weights=path), max_steps=1, workers=1)[0]
        for path in (nequix_weights, other_weights)
    ]
    with pytest.raises(ValueError, match="different potentials, all named nequix-oam"):
        rank(structures)


def test_screen_rejects_other_weights_on_resume(nequix_weights, other_weights, tmp_path, monkeypatch):
    monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", str(nequix_weights))
    assert screen(["MgO"], tmp_path / "salts.db", workers=1, **CAMPAIGN_OPTIONS).compounds == ["MgO"]
    assert screen(["MgO"], tmp_path / "salts.db", workers=1, **CAMPAIGN_OPTIONS).computed == 0
    monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", str(other_weights))
    with pytest.raises(ValueError, match="the campaign was computed with another potential"):
        screen(["MgO", "KF"], tmp_path / "salts.db", workers=1, **CAMPAIGN_OPTIONS)


def test_screen_rejects_worker_with_other_weights(nequix_weights, other_weights, tmp_path, monkeypatch):
    monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", str(nequix_weights))
    variable = "ASE_UFLOW_NEQUIX_WEIGHTS", str(other_weights)
    with (
        ThreadPoolExecutor(1, initializer=monkeypatch.setenv, initargs=variable) as executor,
        pytest.raises(ValueError, match="a worker's weights must have the campaign's SHA-256"),
    ):
        screen(["MgO"], tmp_path / "salts.db", executor=executor, **CAMPAIGN_OPTIONS)
