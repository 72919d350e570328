from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.spacegroup import crystal

from ase_uflow import PotentialUnavailableError, predict, relax
from ase_uflow.calculators import by_name, chgnet
from ase_uflow.errors import FailureKind
from ase_uflow.potentials.chgnet import calculator as calculator_module
from ase_uflow.potentials.chgnet.fused_model import FusedCHGNetModel
from ase_uflow.potentials.chgnet.model import load_model
from tests.helpers import build_quartz, build_random_crystal, build_sample_crystals
from tests.potentials.helpers import assert_matches_calculator, build_configuration, use_float64_default


def build_parity_structures():
    """Return structures with screw axes, glide planes, centring, unwrapped positions, no angles and no symmetry."""
    rattled = build_quartz()
    rattled.rattle(0.1)
    rattled.positions[0] += 3 * rattled.cell[1]
    calcite = crystal(
        ["Ca", "C", "O"],
        [(0, 0, 0), (0, 0, 0.25), (0.27, 0, 0.25)],
        spacegroup=167,
        cellpar=[5.0, 5.0, 17.0, 90, 90, 120],
        primitive_cell=True,
    )
    pyrite = crystal(["Fe", "S"], [(0, 0, 0), (0.38, 0.38, 0.38)], spacegroup=205, cellpar=[5.4] * 3 + [90] * 3)
    rng = np.random.default_rng(0)
    general = [build_random_crystal(group, rng) for group in (2, 9, 14, 76, 146)]
    return [*build_sample_crystals(), rattled, bulk("Cs"), bulk("Cu", cubic=True), calcite, pyrite, *general]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "version"), [("chgnet", "0.3.0"), ("chgnet-r2scan", "r2scan")])
def test_evaluate_matches_stock_chgnet(name, version):
    from chgnet.model import CHGNet, CHGNetCalculator

    batch = [build_configuration(atoms) for atoms in build_parity_structures()]
    stock = CHGNetCalculator(CHGNet.load(model_name=version), use_device="cpu")
    assert len({len(configuration.symmetry) for configuration in batch}) >= 6
    for configuration, evaluation in zip(batch, by_name(name, device="cpu").evaluate(batch), strict=True):
        assert_matches_calculator(evaluation, configuration.atoms, stock)
        assert_matches_calculator(evaluation, configuration.atoms, by_name(name))  # unbatched and without symmetry
        np.testing.assert_allclose(evaluation.magmoms, stock.results["magmoms"], atol=1e-3)


def test_try_evaluate_isolates_failed_structure():
    isolated = Atoms("Si", cell=[9, 9, 9], pbc=True)
    batch = [build_configuration(atoms) for atoms in (build_quartz(), isolated, bulk("Cu"))]
    first, failure, last = chgnet().try_evaluate(batch)
    assert "no neighbour" in failure
    assert failure.kind is FailureKind.EXPLODED
    assert_matches_calculator(first, build_quartz(), chgnet())
    assert_matches_calculator(last, bulk("Cu"), chgnet())


def test_chgnet_loads_silently_under_any_torch_mode(capsys):
    expected = chgnet().get_potential_energy(bulk("Cu"))
    load_model.cache_clear()
    with use_float64_default():
        with torch.inference_mode():
            assert chgnet().get_potential_energy(bulk("Cu")) == pytest.approx(expected, abs=1e-5)
        best = predict("Cu", n=2, z=1, spacegroup=225, relaxer="chgnet", workers=1)[0]
        assert best.get_potential_energy() == pytest.approx(expected, abs=0.01)
        assert torch.get_default_dtype() == torch.float64
    assert capsys.readouterr().out == ""


def test_load_model_reports_missing_weights():
    with pytest.raises(PotentialUnavailableError, match="CHGNet weights 'unreleased' are missing"):
        load_model("unreleased", torch.device("cpu"))


def test_relax_rejects_spurious_minimum():
    sites = [(0.3862, 0.871, 0.871), (0.871, 0.3862, 0.871), (0.871, 0.871, 0.3862)]
    sites += [(x, x, x) for x in (0.9586, 0.2869, 0.453, 0.7307, 0.3528)]
    atoms = Atoms("P6S2", scaled_positions=sites, cell=[10.7681] * 3 + [27.0102] * 3, pbc=True)  # 10 eV/atom too low
    (result,) = relax(atoms, calculator="chgnet-r2scan-d3", workers=1)
    assert "spurious minimum of the potential" in result.info["failure"]


def test_relax_accepts_physical_short_bond():
    nitrogen = Atoms("N2", positions=[(0, 0, 0), (0, 0, 1.1)], cell=[3.4, 3.4, 4.4], pbc=True)
    (result,) = relax(nitrogen, calculator="chgnet-r2scan-d3", workers=1)
    assert result.info["converged"]


@pytest.mark.parametrize("panel_width", [16, 32])
def test_fused_model_matches_torch_model(panel_width, monkeypatch):
    fused_model = FusedCHGNetModel(load_model("0.3.0", torch.device("cpu")), panel_width)
    monkeypatch.setattr(calculator_module, "_load_fused_model", lambda version: fused_model)
    fused = chgnet(device="cpu")
    monkeypatch.setattr(calculator_module, "is_compilation_permitted", lambda: False)
    portable = chgnet(device="cpu")
    assert fused.is_fused
    assert not portable.is_fused
    batch = [build_configuration(atoms) for atoms in build_parity_structures()]
    for evaluation, expected in zip(fused.evaluate(batch), portable.evaluate(batch), strict=True):
        for values, expected_values in zip(evaluation, expected, strict=True):
            np.testing.assert_allclose(values, expected_values, atol=3e-4, rtol=1e-4)


def test_evaluate_gives_same_results_in_concurrent_threads():
    calculator, structures = chgnet(device="cpu"), [build_quartz(), bulk("Cu", cubic=True)] * 4

    def compute_energy(atoms):
        return calculator.evaluate_structures([atoms])[0].energy

    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(compute_energy, structures)) == list(map(compute_energy, structures))


def test_relax_rejects_spurious_minimum_with_moderate_cross_check_forces():
    sites = [(0, 0, 0), (0, 0, 1 / 4), (2 / 3, 1 / 3, 1 / 4), (2 / 3, 1 / 3, 0.9727), (0.0674, 0.5337, 1 / 4)]
    atoms = crystal(["La", "La", "La", "Si", "Ni"], sites, spacegroup=194, cellpar=[6.234, 6.234, 11.32, 90, 90, 120])
    (result,) = relax(atoms, calculator="chgnet-r2scan-d3", workers=1)  # 4 eV/atom too low
    assert "spurious minimum of the potential" in result.info["failure"]
