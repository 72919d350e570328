import shutil
from pathlib import Path

import ase.db
import pytest
from ase.atoms import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT

from ase_uflow import screen, screen_system
from ase_uflow.screening.system import resolve_hull_options
from tests.compatibility.stored_files import STORED_DIRECTORY

from .helpers import FAST_OPTIONS, FailingEMT


def test_screen_system_uses_reference_structures_for_elements(tmp_path, monkeypatch):
    """Only simple cubic candidates are generated, so the close-packed ground states must be reference structures."""

    def generate_simple_cubic(composition, options, generator):
        symbols = list(composition.counts)
        atoms = bulk("Cu", "sc", a=2.6).repeat((1, 1, len(symbols)))
        atoms.numbers = symbols
        return [atoms]

    monkeypatch.setattr("ase_uflow.prediction.pipeline.generate_structures", generate_simple_cubic)
    # Simple cubic is unstable, and its distortions would also relax to close packing.
    monkeypatch.setattr("ase_uflow.search.stability.DistortionSource.propose_candidates", lambda self, pool: None)
    hull = screen_system("Cu-Au", tmp_path / "a.db", max_atoms=2, n=1, top=1, relaxer=EMT())
    info_by_compound = {atoms.info["compound"]: atoms.info for atoms in hull.structures}
    copper, gold, alloy = (info_by_compound[compound]["enthalpy_per_atom"] for compound in ("Cu", "Au", "AuCu"))
    assert copper < 0.001  # EMT's zero is close to its fcc energy
    assert gold < 0.001
    assert info_by_compound["AuCu"]["formation_enthalpy"] == pytest.approx(alloy - (copper + gold) / 2)


def test_screen_system_retries_interrupted_composition(tmp_path):
    def build_hull(file_name, calculator):
        return screen_system("Cu-Au", tmp_path / file_name, max_atoms=2, relaxer=calculator, **FAST_OPTIONS)

    with pytest.warns(UserWarning, match="lacks AuCu"):
        incomplete_hull = build_hull("a.db", FailingEMT("AuCu"))
    assert "INCOMPLETE" in str(incomplete_hull)
    assert [error.text for error in incomplete_hull.interrupted] == ["AuCu"]
    resumed_hull = build_hull("a.db", FailingEMT())
    assert str(resumed_hull) == str(build_hull("b.db", FailingEMT()))
    assert "AuCu" in [atoms.info["compound"] for atoms in resumed_hull.structures]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranker": "orb-v3"}, "ranker must give formation energies that are suitable for a hull; got 'orb-v3'"),
        ({"z": 2}, "z must be omitted"),
        ({"spacegroup": 225}, "spacegroup must be omitted"),
        ({"cell": [4, 4, 4, 90, 90, 90]}, "cell must be omitted"),
        ({"order": "probability"}, "order must be omitted"),
        ({"max_atoms": 10_000}, "max_atoms must be at most"),
    ],
)
def test_screen_system_rejects_invalid_options(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        screen_system("Fe-O", tmp_path / "a.db", **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "relaxer", "ranker"),
    [
        ({}, "nequix-oam-d3", None),
        ({"pressure_gpa": 50}, "nequix-oam", None),
        ({"relaxer": "chgnet"}, "chgnet", None),
        ({"relaxer": "nequix-oam-d3"}, "nequix-oam-d3", None),
        ({"relaxer": "orb-v3"}, "orb-v3", "nequix-oam-d3"),
    ],
)
def test_resolve_hull_options_selects_potentials(tmp_path, monkeypatch, nequix_weights, options, relaxer, ranker):
    monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", str(nequix_weights))
    values = resolve_hull_options(options, [3, 8], tmp_path / "a.db")
    assert (values["relaxer"], values["ranker"]) == (relaxer, ranker)


def test_screen_system_warns_once_without_nequix_weights(tmp_path, caplog):
    hull = screen_system("Li-Mg", tmp_path / "a.db", max_atoms=1, max_steps=1, n=1, workers=1)
    assert hull.potential == "chgnet-r2scan-d3"
    assert caplog.text.count("instead of") == 1
    assert all("energy_correction" not in atoms.info for atoms in hull.structures)


def test_screen_system_keeps_stored_potential_once_nequix_is_available(tmp_path, monkeypatch, nequix_weights):
    monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", str(nequix_weights))
    database = shutil.copy(STORED_DIRECTORY / "0.3.0/Mg-O.db", tmp_path)
    assert screen_system("Mg-O", database, max_atoms=2, n=4).potential == "chgnet-r2scan-d3"


@pytest.fixture(scope="module")
def element_database(tmp_path_factory):
    database = tmp_path_factory.mktemp("elements") / "a.db"
    screen_system("Cu-Au", database, max_atoms=1, relaxer=EMT(), **FAST_OPTIONS)
    return database


@pytest.fixture
def database(element_database, tmp_path):
    return shutil.copy(element_database, tmp_path)


def extend_hull(database, include=None, calculator=None):
    return screen_system("Cu-Au", database, max_atoms=1, include=include, relaxer=calculator or EMT(), **FAST_OPTIONS)


def build_alloy(symbols):
    atoms = bulk("Cu", a=3.75, cubic=True)
    atoms.symbols = symbols
    return atoms


def test_screen_system_screens_included_formula_and_keeps_it(database):
    for include in "Cu2Au2", None:
        assert {row["compound"] for row in extend_hull(database, include).rows()} == {"Au", "Cu", "AuCu"}


def test_screen_system_relaxes_included_structure_once(database, tmp_path):
    path = tmp_path / "mine.xyz"
    build_alloy("AuCu3").write(path)
    for include in [str(path), path], path:
        hull = extend_hull(database, include)
        (atoms,) = (atoms for atoms in hull.stable if "included" in atoms.info)
        assert atoms.info["compound"] == "AuCu3"
        assert atoms.info["converged"]
        assert ase.db.connect(database).count("included") == 1
    assert "mine.xyz" in str(hull)


def test_screen_ignores_included_structures(database):
    extend_hull(database, build_alloy("AuCu3"))
    campaign = screen(["AuCu3"], database, relaxer=EMT(), **FAST_OPTIONS)
    assert [atoms.info["rank"] for atoms in campaign.structures("AuCu3")] == [1]


def test_screen_system_reports_failed_included_structure(database):
    overlapping = build_alloy("Au3Cu")
    overlapping.positions[1] = 0.1
    with pytest.warns(UserWarning, match="lacks included AuCu3"):
        hull = extend_hull(database, [overlapping, build_alloy("AuCu3")], FailingEMT("AuCu3"))
    assert [(error.line, error.text) for error in hull.problems] == [(1, "included Au3Cu"), (2, "included AuCu3")]
    assert hull.interrupted == hull.problems[1:]
    assert "No structure for included Au3Cu" in str(hull)


@pytest.mark.parametrize(
    ("include", "message"),
    [
        ("CuAg", "include must contain only the elements Cu, Au; got 'AgCu'"),
        (bulk("Al"), "include must contain only the elements Cu, Au; got 'Al'"),
        (["AuCu", "missing.cif"], "include must contain formulas, structures or existing paths; got 'missing.cif'"),
        (3, "include must contain formulas, structures or existing paths; got 3"),
        (Atoms("Cu"), "must be a crystal"),
        ("Au301Cu", "atoms"),
    ],
)
def test_screen_system_rejects_invalid_include(tmp_path, include, message):
    with pytest.raises(ValueError, match=message):
        extend_hull(tmp_path / "a.db", include)
    assert list(tmp_path.iterdir()) == []


def test_screen_system_stores_hull_values_until_they_are_stale(database):
    def read_energies():
        return {row.compound: row.energy_above_hull for row in ase.db.connect(database).select("energy_above_hull")}

    hull = extend_hull(database, [build_alloy("AuCu3"), build_alloy("Au3Cu")])
    assert read_energies() == {row["compound"]: row["energy_above_hull"] for row in hull.rows()}
    assert ase.db.connect(database).get(compound="Au3Cu").decomposition == "Au + AuCu3"
    stored_bytes = Path(database).read_bytes()
    extend_hull(database)
    assert Path(database).read_bytes() == stored_bytes

    screen(["AuCu", "Ag"], database, relaxer=EMT(), **FAST_OPTIONS)
    assert set(read_energies()) == {"Au", "Cu"}
    extend_hull(database)
    assert set(read_energies()) == {"Au", "Cu", "AuCu", "AuCu3", "Au3Cu"}
