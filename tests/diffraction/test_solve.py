"""`solve` on fixed candidates, so that the results do not depend on what the generator proposes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from ase.build import bulk
from ase.spacegroup import crystal

from ase_uflow import read_structures, solve
from ase_uflow.diffraction.candidate_sources import FittedPositionSource, IndexedCellSource
from ase_uflow.diffraction.loop import SolveLoop
from ase_uflow.errors import Failure, FailureKind
from tests.diffraction.helpers import TWO_THETA, build_anatase, simulate_scan, stub_generator
from tests.helpers import build_rutile, is_same_crystal


def test_solve_merges_duplicates_and_rejects_other_polymorph(monkeypatch):
    stub_generator(monkeypatch, [build_anatase(), build_rutile(), build_rutile()])
    best = solve("TiO2", simulate_scan(build_rutile()), n=3, workers=1)
    assert len(best) == 1
    assert best.solved is True
    assert is_same_crystal(best[0], build_rutile())
    assert best[0].info["candidates"] == 2
    assert 0 < best[0].info["rwp"] < 0.1
    assert best[0].info["wavelength"] == 1.540593
    assert [rejected.reason.kind for rejected in best.rejected] == [FailureKind.NOT_PURSUED]


@pytest.mark.parametrize(
    ("options", "expected_atom_count"),
    [({"n": 1}, 6), ({"z": 4}, 12), ({"spacegroup": 141}, 6), ({"cell": (3.76, 3.76, 9.6, 90, 90, 90)}, 12)],
)
def test_solve_finds_ungenerated_structure_by_indexing(monkeypatch, options, expected_atom_count):
    stub_generator(monkeypatch, [build_rutile()])
    best = solve("TiO2", simulate_scan(build_anatase(), texture=0.1), impurities=False, workers=1, **options)
    assert best.solved
    assert is_same_crystal(best[0], build_anatase())
    assert len(best[0]) == expected_atom_count


def build_perovskite(a, c):
    sites = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0), (0.5, 0, 0.5)]
    return crystal("SrZrOO", sites, spacegroup=123, cellpar=[a, a, c, 90, 90, 90])


def build_tilted_perovskite():
    sites = [(0, 0.5, 0.25), (0, 0, 0), (0, 0, 0.25), (0.3, 0.8, 0)]
    return crystal("SrZrOO", sites, spacegroup=140, cellpar=[5.81, 5.81, 8.32, 90, 90, 90])


@pytest.mark.parametrize(
    ("distorted", "options", "expected_group", "expected_atom_count"),
    [
        pytest.param(build_tilted_perovskite(), {}, 140, 10, id="doubled_cell"),
        pytest.param(build_perovskite(4.1, 4.18), {"z": 4}, 123, 20, id="requested_supercell"),
    ],
)
def test_solve_finds_ungenerated_distortion_in_subgroup(
    monkeypatch, distorted, options, expected_group, expected_atom_count
):
    cubic = build_perovskite(4.125, 4.125)
    stub_generator(monkeypatch, [cubic.repeat((2, 2, 1)) if options else cubic])
    for source in FittedPositionSource, IndexedCellSource:
        monkeypatch.setattr(source, "propose_candidates", lambda *_: None)
    best = solve("SrZrO3", simulate_scan(distorted), n=1, impurities=False, workers=1, **options)
    assert best.solved
    assert best[0].info["spacegroup_number"] == expected_group
    assert len(best[0]) == expected_atom_count


@pytest.mark.usefixtures("without_slow_sources")
def test_solve_lists_impurity_peaks(monkeypatch):
    stub_generator(monkeypatch, [bulk("NaCl", "rocksalt", a=5.7)])
    (_, salt), (_, silicon) = simulate_scan(bulk("NaCl", "rocksalt", a=5.64)), simulate_scan(bulk("Si"))
    best = solve("NaCl", (TWO_THETA, salt + 0.06 * silicon), n=10, workers=1)
    assert best.solved
    assert best.unexplained[0][0] == pytest.approx(28.45, abs=0.06)


@pytest.mark.parametrize(
    ("batches", "options"),
    [
        pytest.param([["rocksalt"]], {}, id="only_candidate"),
        pytest.param([["rocksalt"] * 6], {"spacegroup": 225}, id="constrained"),
        pytest.param([["zincblende"] + ["rocksalt"] * 5], {}, id="first_batch"),
        pytest.param([["zincblende"] * 6, ["rocksalt"]], {}, id="later_batch"),
    ],
)
@pytest.mark.usefixtures("without_slow_sources")
def test_solve_rejects_good_fit_far_above_lowest_enthalpy(monkeypatch, batches, options):
    lattice_constants = {"rocksalt": 5.1, "zincblende": 5.45}
    stub_generator(
        monkeypatch, *([bulk("ZnS", name, a=lattice_constants[name]) for name in names] for names in batches)
    )
    best = solve("ZnS", simulate_scan(bulk("MnS", "rocksalt", a=5.22)), workers=1, **options)
    assert best[0].info["spacegroup_number"] == 225
    assert best[0].info["fit"] > 0.97
    assert best.solved is False
    assert "above the lowest polymorph" in str(best)


def test_solve_accepts_same_pattern_with_correct_formula(monkeypatch):
    stub_generator(monkeypatch, [bulk("MnS", "rocksalt", a=5.1)])
    best = solve("MnS", simulate_scan(bulk("MnS", "rocksalt", a=5.22)), workers=1)
    assert best.solved is True
    assert best[0].info["solved"] is True
    assert best.unsolved_reasons == []


@pytest.mark.parametrize(("width", "expected"), [(1.5, True), (6.0, False)], ids=["7_nm", "2_nm"])
def test_solve_accepts_nanocrystals_only_with_resolved_peaks(monkeypatch, width, expected):
    stub_generator(monkeypatch, [build_anatase()])
    best = solve("TiO2", simulate_scan(build_anatase(), width=width), workers=1)
    assert best[0].info["fit"] > 0.92
    assert best.solved is expected


def test_solve_finds_rutile_in_file_with_wavelength_in_metres(monkeypatch):
    stub_generator(monkeypatch, [build_anatase(), build_rutile()])
    best = solve("TiO2", Path(__file__).parent / "readers" / "cases" / "metres_0.2A.xy", workers=1)
    assert best.solved
    assert best[0].info["wavelength"] == pytest.approx(0.2)
    assert is_same_crystal(best[0], build_rutile())


def test_solve_command_exits_with_3_for_glass(run_command):
    shutil.copy(Path(__file__).with_name("glass_hump.xy"), "glass.xy")
    result = run_command("ase-uflow solve SiO2 glass.xy -n 4")
    assert result.exit_code == 3
    assert "NOT SOLVED" in result.stdout
    assert "Too few Bragg peaks" in result.stdout


@pytest.mark.usefixtures("without_slow_sources")
def test_solve_uses_next_candidate_after_collapse(monkeypatch):
    converge_candidates, collapsed = SolveLoop._converge_candidates, []

    def collapse_first_batch(loop, candidates):
        converge_candidates(loop, candidates)
        if not collapsed:
            collapsed.extend(candidates)
            for candidate in candidates:
                candidate.relaxation.failure = Failure(FailureKind.COLLAPSED, "injected by the test")

    monkeypatch.setattr(SolveLoop, "_converge_candidates", collapse_first_batch)
    stub_generator(monkeypatch, [build_anatase(), build_rutile()])
    best = solve("TiO2", simulate_scan(build_anatase()), n=10, top=1, workers=1)
    assert len(collapsed) == 1
    assert len(best) == 1
    assert best[0].info["spacegroup_number"] == 136
    assert "1 collapsed" in str(best)


@pytest.mark.parametrize("options", [{"order": "enthalpy"}, {"ranker": "chgnet"}, {"relax_all": True}])
def test_solve_rejects_options_that_it_fixes(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        solve("TiO2", simulate_scan(build_rutile()), **options)


def test_solve_command_writes_structure_and_plot_for_input_cell(run_command, tmp_path):
    np.savetxt("scan.xy", np.transpose(simulate_scan(build_anatase())))
    result = run_command(
        "ase-uflow solve TiO2 scan.xy --wavelength CuKa --cell 3.76,3.76,9.6,90,90,90 -n 6 -o best.cif --plot fit.png"
    )
    assert result.exit_code == 0
    assert "anatase" in result.stdout
    assert (tmp_path / "fit.png").exists()
    np.testing.assert_allclose(read_structures("best.cif")[0].cell.cellpar(), build_anatase().cell.cellpar(), rtol=1e-3)


@pytest.mark.usefixtures("without_slow_sources")
def test_solve_command_exits_with_3_if_not_solved(run_command):
    np.savetxt("scan.xy", np.transpose(simulate_scan(build_anatase())))
    assert run_command("ase-uflow solve KF scan.xy -n 3").exit_code == 3
