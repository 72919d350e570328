"""`solve` with the candidates of the shipped generator."""

import runpy

import numpy as np
import pytest
from ase.build import bulk
from ase.spacegroup import crystal

from ase_uflow import solve
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from tests.diffraction.helpers import build_anatase, build_cubic_perovskite, simulate_mixture_scan, simulate_scan
from tests.helpers import REPOSITORY_ROOT, build_quartz, build_rutile, is_same_crystal


@pytest.mark.parametrize(
    ("build_structure", "scan_options"),
    [
        (build_rutile, {"zero_shift": 0.12}),
        (build_anatase, {"width": 0.9}),
        (build_quartz, {"texture": 0.3}),
        (build_rutile, {"wavelengths": [0.9]}),
    ],
)
def test_solve_finds_polymorph_and_cell(build_structure, scan_options):
    expected, wavelength = build_structure(), scan_options.get("wavelengths", [None])[0]
    formula = expected.get_chemical_formula(empirical=True)
    best = solve(formula, simulate_scan(expected, **scan_options), wavelength=wavelength, workers=1)
    assert best.solved
    assert best.unexplained == []
    assert ("assumed" in best.title) == (wavelength is None)
    assert is_same_crystal(best[0], expected)
    np.testing.assert_allclose(best.conventional_cell, expected.cell.cellpar(), rtol=2e-3)
    assert best[0].info["zero_shift"] == pytest.approx(scan_options.get("zero_shift", 0), abs=0.06)
    assert find_spacegroup(best[0], 1e-5)[0] == best[0].info["spacegroup_number"]


@pytest.mark.parametrize(("c", "expected_group"), [(4.0, 221), (4.045, 99)])
def test_solve_ranks_distortion_first_only_if_observed(c, expected_group):
    shift = (c - 4) / 2
    basis = [(0, 0, 0), (0.5, 0.5, 0.5 + shift), (0.5, 0.5, -shift), (0.5, 0, 0.5 - shift)]
    atoms = crystal(["Ba", "Ti", "O", "O"], basis, spacegroup=99, cellpar=[4, 4, c, 90, 90, 90])
    assert solve("BaTiO3", simulate_scan(atoms), n=20, workers=1)[0].info["spacegroup_number"] == expected_group


@pytest.mark.parametrize(
    ("other_compound", "expected_footnote"),
    [(build_quartz(), "Unexplained peaks"), (bulk("Si"), "similar compound")],
    ids=["quartz", "silicon"],
)
def test_solve_does_not_accept_pattern_of_other_compound(other_compound, expected_footnote):
    best = solve("MgO", simulate_scan(other_compound), n=45, impurities=False, workers=1)
    assert not best.solved
    assert str(best).startswith("NOT SOLVED")
    assert expected_footnote in str(best)


def test_solve_names_better_formula_for_missing_counts():
    best = solve("Sr Ti O", simulate_scan(build_cubic_perovskite("SrTiO", 3.905)), n=20, workers=1)
    assert not best.solved
    assert "SrTiO3 explains the pattern better than SrTiO" in str(best)


def test_powder_example_ranks_anatase_first(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(REPOSITORY_ROOT / "examples/powder_pattern.py"), run_name="__main__")
    assert "anatase" in next(line for line in capsys.readouterr().out.splitlines() if line.lstrip().startswith("1"))


def test_solve_names_oxide_impurity_of_nitride():
    scan = simulate_mixture_scan([(bulk("TiN", "rocksalt", a=4.24), 0.75), (build_rutile(), 0.25)])
    best = solve("TiN", scan, n=20, workers=1)
    assert best.solved
    assert [atoms.info["structure_type"] for atoms in best.impurities] == ["rutile"]


def test_mixture_example_finds_both_phases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mixture = runpy.run_path(str(REPOSITORY_ROOT / "examples/powder_mixture.py"), run_name="__main__")["mixture"]
    assert mixture.complete
    assert [atoms.info["structure_type"] for atoms in mixture.phases] == ["rock salt", "anatase"]
    assert mixture.phases[0].info["weight_fraction"] == pytest.approx(0.6, abs=0.03)
