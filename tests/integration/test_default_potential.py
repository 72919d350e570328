"""Every entry point selects a default potential that suits its job, supports its elements and is available."""

import ase.io
import pytest
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from ase.data import atomic_numbers

from ase_uflow import PotentialUnavailableError, predict, relax, scan_pressure, screen, screen_system, solve
from ase_uflow.potentials.registry import select_default_potential
from ase_uflow.prediction.option_records import create_record
from ase_uflow.prediction.options import Options
from ase_uflow.screening.store import CampaignStore
from ase_uflow.screening.system import resolve_hull_options
from tests.diffraction.helpers import disable_slow_sources, simulate_scan, stub_generator
from tests.screening.helpers import build_screened_structure
from training.evaluation.config import EvaluationConfig

FAST_OPTIONS = {"n": 1, "spacegroup": 225, "z": 1, "workers": 1}
UNSUPPORTED_MESSAGE = r"supported by chgnet-r2scan.*got Yb"
MAGNESIUM_OXIDE = bulk("MgO", "rocksalt", a=4.2)
YTTERBIUM_OXIDE = bulk("YbO", "rocksalt", a=4.88)


def create_stored_campaign(path, formulas, **options):
    """Return `path`, a campaign with `options` that holds one structure for each of `formulas`."""
    store = CampaignStore(path)
    store.create(create_record(Options(**options)))
    for formula in formulas:
        atoms = build_screened_structure(formula, -len(formula), rank=1)
        atoms.calc = SinglePointCalculator(atoms, energy=atoms.info["enthalpy_per_atom"] * len(atoms))
        store.add_result(formula, [atoms], None)
    return path


@pytest.mark.parametrize(
    ("symbols", "expected"),
    [("", "chgnet-r2scan-d3"), ("Mg O", "chgnet-r2scan-d3"), ("Po", "chgnet-r2scan-d3"), ("Yb O", "chgnet-d3")],
)
def test_select_default_potential_supports_elements(symbols, expected):
    assert select_default_potential(atomic_numbers[symbol] for symbol in symbols.split()) == expected


@pytest.mark.parametrize(
    ("options", "expected", "expected_fallback"),
    [
        ({}, "chgnet-r2scan-d3", "chgnet-r2scan-d3"),
        ({"ranker": "chgnet"}, "chgnet-r2scan-d3", "chgnet-r2scan-d3"),
        ({"order": "enthalpy"}, "nequix-oam-d3", "chgnet-r2scan-d3"),
        ({"pressure_gpa": 1e-4}, "nequix-oam-d3", "chgnet-r2scan-d3"),
        ({"pressure_gpa": 10}, "nequix-oam", "chgnet"),
        ({"pressure_gpa": 10, "order": "probability"}, "nequix-oam", "chgnet"),
    ],
)
def test_options_select_default_for_job(options, expected, expected_fallback, nequix_weights, monkeypatch):
    assert Options(**options).relaxer == expected_fallback
    monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", str(nequix_weights))
    assert Options(**options).relaxer == expected


def test_pressure_jobs_use_available_nequix(nequix_weights, monkeypatch):
    monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", str(nequix_weights))
    assert relax(MAGNESIUM_OXIDE, pressure_gpa=1, max_steps=1)[0].info["potential"] == "nequix-oam"
    assert scan_pressure("MgO", [0, 1], max_steps=1, **FAST_OPTIONS).potential == "nequix-oam"


@pytest.mark.parametrize("arguments", ["predict MgO --pressure-gpa 5", "pressure MgO --gpa 0,5"])
def test_commands_report_fallback_in_one_line(run_command, arguments):
    result = run_command(f"ase-uflow {arguments} -n 1 --spacegroup 225 -z 1 --workers 1")
    (warning,) = (line for line in result.stderr.splitlines() if "nequix" in line)
    assert warning.startswith("Warning: using chgnet instead of")
    assert "by chgnet" in result.stdout


def test_predict_has_no_fallback_for_named_potential_or_file(monkeypatch, tmp_path):
    with pytest.raises(PotentialUnavailableError):
        predict("MgO", pressure_gpa=5, relaxer="nequix-oam")
    monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", str(tmp_path / "missing.nqx"))
    with pytest.raises(ValueError, match="ASE_UFLOW_NEQUIX_WEIGHTS"):
        predict("MgO", pressure_gpa=5)


def test_screen_keeps_potential_when_availability_changes(nequix_weights, monkeypatch, tmp_path):
    database = create_stored_campaign(tmp_path / "a.db", [], pressure_gpa=5, relaxer="nequix-oam")
    with pytest.raises(PotentialUnavailableError):
        screen(["MgO"], database, pressure_gpa=5)
    screen(["MgO"], tmp_path / "b.db", pressure_gpa=5, **FAST_OPTIONS)
    monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", str(nequix_weights))
    campaign = screen(["MgO", "CaO"], tmp_path / "b.db", pressure_gpa=5, **FAST_OPTIONS)
    assert {atoms.info["potential"] for atoms in campaign} == {"chgnet"}


def test_predict_selects_fallback_without_probability():
    (best,) = predict("YbO", top=1, **FAST_OPTIONS)
    assert best.info["potential"] == "chgnet-d3"
    assert "probability" not in best.info


@pytest.mark.parametrize("name", ["relaxer", "ranker"])
def test_predict_rejects_named_potential_without_element(name):
    with pytest.raises(ValueError, match=UNSUPPORTED_MESSAGE):
        predict("YbO", **{name: "chgnet-r2scan-d3"})


def test_scan_pressure_selects_fallback():
    assert scan_pressure("YbO", [0, 1], **FAST_OPTIONS).ranges[0].atoms.info["potential"] == "chgnet"


def test_solve_selects_fallback(monkeypatch):
    disable_slow_sources(monkeypatch)
    stub_generator(monkeypatch, [YTTERBIUM_OXIDE.copy()])
    solution = solve("YbO", simulate_scan(YTTERBIUM_OXIDE), wavelength="CuKa", workers=1)
    assert solution[0].info["potential"] == "chgnet-d3"


def test_relax_uses_one_potential_for_all_structures():
    results = relax([MAGNESIUM_OXIDE, YTTERBIUM_OXIDE], max_steps=1, workers=1)
    assert [atoms.info["potential"] for atoms in results] == ["chgnet-d3", "chgnet-d3"]
    assert relax(MAGNESIUM_OXIDE, max_steps=1)[0].info["potential"] == "chgnet-r2scan-d3"
    with pytest.raises(ValueError, match=UNSUPPORTED_MESSAGE):
        relax(YTTERBIUM_OXIDE, calculator="chgnet-r2scan-d3")


@pytest.mark.parametrize("arguments", ["predict YbO -n 1 --spacegroup 225 -z 1", "relax oxide.extxyz"])
def test_commands_select_fallback(run_command, tmp_path, arguments):
    ase.io.write(tmp_path / "oxide.extxyz", YTTERBIUM_OXIDE)
    run_command(f"ase-uflow {arguments} --workers 1 -o out.extxyz")
    assert ase.io.read(tmp_path / "out.extxyz").info["potential"] == "chgnet-d3"


@pytest.mark.parametrize(("formula", "expected"), [("YbO", "chgnet-d3"), ("Yb501O500", "chgnet-r2scan-d3")])
def test_screen_selects_one_potential_for_valid_rows(tmp_path, formula, expected):
    campaign = screen(iter(["MgO", formula]), tmp_path / "a.db", top=1, **FAST_OPTIONS)
    assert {atoms.info["potential"] for atoms in campaign} == {expected}
    assert screen(["MgO"], tmp_path / "a.db", top=1, **FAST_OPTIONS).computed == 0


def test_screen_keeps_stored_potential_and_results(tmp_path):
    database = create_stored_campaign(tmp_path / "a.db", ["YbO"])
    campaign = screen(["YbO", "YbS"], database)
    assert [atoms.info["compound"] for atoms in campaign] == ["YbO"]
    assert [(problem.line, problem.text) for problem in campaign.problems] == [(2, "YbS")]
    assert "got Yb" in screen(["YbS"], database).problems[0].reason


def test_screen_creates_no_database_if_named_potential_supports_no_row(tmp_path):
    with pytest.raises(ValueError, match=UNSUPPORTED_MESSAGE):
        screen(["YbO"], tmp_path / "a.db", relaxer="chgnet-r2scan")
    assert not (tmp_path / "a.db").exists()


def test_screen_system_selects_fallback(tmp_path):
    hull = screen_system("Yb-Mg", tmp_path / "a.db", max_atoms=1, n=1, top=1, max_steps=1, workers=1)
    assert {atoms.info["potential"] for atoms in hull.structures} == {"chgnet-d3"}


@pytest.mark.parametrize("name", ["relaxer", "ranker"])
def test_screen_system_rejects_named_potential_without_element(tmp_path, name):
    with pytest.raises(ValueError, match=UNSUPPORTED_MESSAGE):
        screen_system("Yb-O", tmp_path / "a.db", **{name: "chgnet-r2scan"})


def test_screen_system_reads_stored_results_of_unsupported_element(tmp_path):
    database = create_stored_campaign(tmp_path / "a.db", ["Yb", "O", "YbO"], order="enthalpy")
    hull = screen_system("Yb-O", database, max_atoms=2)
    assert {atoms.info["compound"] for atoms in hull.structures} == {"Yb", "O", "YbO"}


def test_resolve_hull_options_prefers_stored_ranker(tmp_path):
    options, numbers = {"relaxer": "orb-v3"}, YTTERBIUM_OXIDE.numbers
    assert resolve_hull_options(options, numbers, tmp_path / "a.db")["ranker"] == "chgnet-d3"
    database = create_stored_campaign(tmp_path / "a.db", [], relaxer="orb-v3", ranker="chgnet-r2scan-d3")
    assert resolve_hull_options(options, numbers, database)["ranker"] == "chgnet-r2scan-d3"


@pytest.mark.parametrize(("select_relaxer", "expected"), [(True, "chgnet-d3"), (False, "chgnet-r2scan-d3")])
def test_create_query_selects_relaxer_for_each_target(select_relaxer, expected):
    config = EvaluationConfig(protocol="cspbench", options=Options(), select_relaxer=select_relaxer)
    assert config.create_query(YTTERBIUM_OXIDE)[1].relaxer == expected
    assert config.create_query(MAGNESIUM_OXIDE)[1].relaxer == "chgnet-r2scan-d3"
