"""Verdicts of the default potentials for well-known crystals."""

import pytest
from ase.build import bulk

from ase_uflow import assess_stability
from tests.stability.helpers import build_cubic_titanate

STABLE_CRYSTALS = {"MgO": bulk("MgO", "rocksalt", a=4.2), "Si": bulk("Si"), "NaCl": bulk("NaCl", "rocksalt", a=5.6)}


@pytest.fixture(params=["fallback", "nequix"])
def _select_default_potential(request, monkeypatch):
    if request.param == "nequix":
        monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", request.getfixturevalue("published_nequix_weights"))


@pytest.mark.usefixtures("_select_default_potential")
@pytest.mark.parametrize("supercell", [None, 1, 2, 3, (1, 2, 3)])
@pytest.mark.parametrize("formula", STABLE_CRYSTALS)
def test_assess_stability_finds_no_soft_mode_in_stable_crystal(formula, supercell):
    report = assess_stability(STABLE_CRYSTALS[formula], hull=False, supercell=supercell, workers=1)
    assert report.dynamically_stable
    assert report.min_frequency_thz > -0.05
    assert report.known_type


@pytest.mark.parametrize(("cation", "expected"), [("Sr", "I4/mcm"), ("Ca", "Pnma")])
def test_assess_stability_finds_observed_tilted_perovskite(cation, expected, published_nequix_weights, monkeypatch):
    monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", published_nequix_weights)
    report = assess_stability(build_cubic_titanate(cation), hull=False, workers=1)
    assert not report.dynamically_stable
    assert report.lower_structure.info["spacegroup_symbol"] == expected


def test_assess_stability_finds_tilt_without_nequix_weights():
    report = assess_stability(build_cubic_titanate("Sr"), hull=False, workers=1)
    assert abs(report.soft_qpoint).tolist() == pytest.approx([0.5, 0.5, 0.5])
    assert report.lower_structure.info["spacegroup_symbol"] in ("I4/mcm", "Imma", "R-3c")
