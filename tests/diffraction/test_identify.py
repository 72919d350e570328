"""`identify_phases` and the impurities of `solve`, on fixed trial phases that do not depend on the generator."""

import ase.io
import numpy as np
import pytest
from ase.atoms import Atoms
from ase.build import bulk
from pymatgen.core import Lattice, Structure

from ase_uflow import identify_phases, read_structures, solve
from ase_uflow.crystal.similarity import to_pymatgen
from ase_uflow.diffraction.identify_request import parse_request
from tests.diffraction.helpers import (
    TWO_THETA,
    build_anatase,
    simulate_mixture_scan,
    simulate_scan,
    stub_generator,
    stub_library,
)
from tests.helpers import build_rutile, is_same_crystal


def build_periclase():
    return bulk("MgO", "rocksalt", a=4.212)


def build_strained(atoms, stretches):
    atoms.set_cell(atoms.cell.array * stretches, scale_atoms=True)
    return atoms


def get_formulas(phases):
    return [atoms.get_chemical_formula("metal", empirical=True) for atoms in phases]


@pytest.fixture(scope="module")
def scan():
    return simulate_mixture_scan([(build_periclase(), 0.5), (build_anatase(), 0.35), (build_rutile(), 0.15)])


@pytest.fixture(scope="module")
def mixture(scan):
    trial_phases = [
        build_strained(build_anatase(), [1.01, 1.01, 1.02]),
        build_strained(build_rutile(), [0.99, 0.99, 1.01]),
        build_strained(build_periclase(), 1.015),
        bulk("MgO", "zincblende", a=4.6),
        bulk("Ti", "hcp", a=2.95),
    ]
    with pytest.MonkeyPatch.context() as monkeypatch:
        stub_library(monkeypatch, trial_phases)
        return identify_phases(scan, elements="Ti,Mg,O")


def test_identify_phases_refines_cells_and_weight_fractions(mixture):
    assert mixture.complete is True
    assert mixture.unexplained == []
    assert [atoms.info["weight_fraction"] for atoms in mixture.phases] == pytest.approx([0.5, 0.35, 0.15], abs=0.025)
    for atoms, expected in zip(mixture.phases, [build_periclase(), build_anatase(), build_rutile()], strict=True):
        assert is_same_crystal(atoms, expected)
        assert atoms.cell.volume / len(atoms) == pytest.approx(expected.cell.volume / len(expected), rel=2e-3)


def test_mixture_reports_every_phase(mixture):
    assert [row["compound"] for row in mixture.rows()] == ["MgO", "TiO2", "TiO2"]
    assert str(mixture).startswith("3 phases")
    assert "Weight" in mixture._repr_html_()
    pattern_axes, reflection_axes, _ = mixture.plot().axes
    assert len(reflection_axes.collections) == 3
    assert "rutile" in pattern_axes.get_legend().get_texts()[-1].get_text()


def test_identify_phases_omits_expected_phase_that_is_absent(monkeypatch):
    stub_library(monkeypatch, [])
    known = [build_anatase(), to_pymatgen(build_rutile()), build_periclase()]
    mixture = identify_phases(simulate_scan(build_rutile(), texture=0.15), known=known)
    assert mixture.complete
    assert [atoms.info["weight_fraction"] for atoms in mixture.phases] == [1]
    assert is_same_crystal(mixture.phases[0], build_rutile())
    assert "weight_fraction" not in known[0].info


def test_identify_phases_lists_peaks_beyond_max_phases(monkeypatch, scan):
    stub_library(monkeypatch, [])
    mixture = identify_phases(scan, known=[build_anatase(), build_periclase()], max_phases=1)
    assert get_formulas(mixture.phases) == ["TiO2"]
    assert mixture.complete is False
    assert mixture.unexplained[0][0] == pytest.approx(42.9, abs=0.1)
    assert str(mixture).startswith("INCOMPLETE")
    assert "Unexplained peaks" in str(mixture)


def test_identify_phases_rejects_fit_at_implausible_strain(monkeypatch):
    stub_library(monkeypatch, [bulk("MgO", "rocksalt", a=4.8)])
    mixture = identify_phases(simulate_scan(bulk("MgO", "rocksalt", a=4.85)), elements="Mg,O")
    assert mixture.fit > 0.95
    assert "strain energy" in mixture.incomplete_reasons[0]


def test_identify_phases_finds_nothing_in_amorphous_pattern():
    counts = np.random.default_rng(0).poisson(200 + 900 * np.exp(-(((TWO_THETA - 24) / 6) ** 2)))
    mixture = identify_phases((TWO_THETA, counts), elements=["Si", "O"])
    assert mixture.phases == []
    assert "Too few Bragg peaks" in str(mixture)
    assert len(mixture.plot().axes) == 3


def test_parse_request_accepts_every_type_of_known_phase(tmp_path):
    ase.io.write(tmp_path / "rutile.cif", build_rutile())
    request = parse_request("Na", ["Li2CO3", {"Zn": 2, "O": 2}, str(tmp_path / "rutile.cif"), build_anatase()], 4)
    assert [composition.name for composition in request.compositions] == ["Li2CO3", "ZnO"]
    assert list(map(len, request.structures)) == [6, 12]
    assert request.numbers == [3, 6, 8, 11, 22, 30]


@pytest.mark.parametrize("elements", ["Ti,Zn,O", "Ti-Zn-O", " Ti, Zn, O, ", ("O", "Ti", "Zn"), {"O", "Ti", "Zn"}])
def test_parse_request_accepts_common_lists(elements):
    assert parse_request(elements, None, 4).numbers == [8, 22, 30]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "elements must list"),
        ({"elements": "TiO2"}, "elements must contain only element symbols"),
        ({"elements": ["Ti", "Ti"]}, "elements must contain one or more different"),
        ({"elements": 22}, "elements must be element symbols"),
        ({"elements": "H,Li,Be,B,C,N,O,F,Na,Mg,Al"}, "elements must be at most 10"),
        ({"elements": "Cf,O"}, "elements must be ones that checkpoint"),
        ({"elements": "Ti,O", "max_phases": 5}, "max_phases must be at most 4"),
        ({"known": ["anatase"]}, "known must contain"),
        ({"known": "missing.cif"}, "known must contain.*missing.cif"),
        ({"known": [Atoms("H2", cell=[3, 3, 3], pbc=True)]}, "known must contain.*overlap"),
        ({"known": Structure(Lattice.cubic(3), [{"Fe": 0.5, "Co": 0.5}], [[0, 0, 0]])}, "partial occupancy"),
    ],
)
def test_identify_phases_rejects_invalid_arguments(scan, arguments, message):
    with pytest.raises(ValueError, match=message):
        identify_phases(scan, **arguments)


def test_identify_command_writes_one_cif_block_per_phase(run_command, monkeypatch, tmp_path):
    stub_library(monkeypatch, [build_anatase()])
    ase.io.write("MgO.cif", build_periclase())
    np.savetxt("scan.xy", np.transpose(simulate_mixture_scan([(build_periclase(), 0.6), (build_anatase(), 0.4)])))
    result = run_command("ase-uflow identify scan.xy --elements Ti,O --known MgO.cif -o phases.cif --plot fit.png")
    assert result.exit_code == 0
    assert get_formulas(read_structures("phases.cif")) == ["MgO", "TiO2"]
    assert "I4_1/amd" in (tmp_path / "phases.cif").read_text()
    assert (tmp_path / "fit.png").exists()
    assert run_command("ase-uflow identify scan.xy --elements Ti,O").exit_code == 3


def test_solve_names_impurity_of_a_quarter(monkeypatch):
    stub_generator(monkeypatch, [build_anatase(), build_rutile()])
    stub_library(monkeypatch, [build_anatase(), build_rutile()])
    best = solve("TiO2", simulate_mixture_scan([(build_anatase(), 0.75), (build_rutile(), 0.25)]), workers=1)
    assert best.solved
    assert is_same_crystal(best[0], build_anatase())
    assert best.unexplained == []
    assert [atoms.info["weight_fraction"] for atoms in best.impurities] == pytest.approx([0.25], abs=0.03)
    assert "Impurity: TiO2 P4_2/mnm rutile" in str(best)
    assert len(best.plot().axes[1].collections) == 2


@pytest.mark.parametrize("elements", [["Ti", "O"], "Ti,O", "Ti-Zn-O"])
def test_solve_points_to_identify_phases_for_list_of_elements(scan, elements):
    with pytest.raises(ValueError, match="identify_phases"):
        solve(elements, scan)


def test_solve_command_points_to_identify_for_list_of_elements(run_command):
    assert "ase-uflow identify" in run_command("ase-uflow solve Ti,O scan.xy").stderr
