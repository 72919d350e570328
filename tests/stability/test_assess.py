import shutil

import ase.db
import numpy as np
import pytest
from ase.atoms import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms

from ase_uflow import PredictionError, assess_stability, relax, screen_system
from tests.compatibility.stored_files import STORED_DIRECTORY


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("hull") / "Cu-Au.db"
    screen_system("Cu-Au", path, limit=1, include=["AuCu3", build_alloy("AuCu3")], n=2, top=1, relaxer=EMT())
    return path


def build_alloy(symbols):
    atoms = bulk("Cu", a=3.75, cubic=True)
    atoms.symbols = symbols
    return atoms


def assess_with_emt(atoms, **arguments):
    return assess_stability(atoms, **{"relaxer": EMT(), "supercell": 2, "hull": "database" in arguments} | arguments)


def test_assess_stability_reports_stable_crystal(tmp_path):
    atoms = bulk("Cu", a=3.7, cubic=True)
    atoms.rattle(0.002)
    atoms.constraints = [FixAtoms([0])]
    original_positions = atoms.positions.copy()
    report = assess_with_emt(atoms, supercell=(2, 2, 1))
    assert report.dynamically_stable
    assert report.min_frequency_thz == pytest.approx(0, abs=1e-3)
    assert len(report.structure) == 1
    assert len(report.phonopy.supercell) == 16
    assert report.structure.info["structure_type"] == "fcc"
    assert report.structure.info["unstable"] is False
    assert report.lower_structure is None
    assert report.energy_above_hull is None
    assert report.decomposition is None
    assert report.rows()[0]["dynamically_stable"]
    assert "<caption>Cu Fm-3m by emt at 0 GPa</caption>" in report._repr_html_()
    np.testing.assert_array_equal(atoms.positions, original_positions)
    assert "Γ" in [label.get_text() for label in report.plot(tmp_path / "bands.png").axes[0].get_xticklabels()]


def test_assess_stability_follows_soft_mode_and_builds_hull_of_element():
    report = assess_with_emt(bulk("Cu", "sc", a=2.4), hull=True, n=1, top=1)
    lower = report.lower_structure
    assert not report.dynamically_stable
    assert report.min_frequency_thz < -1
    assert lower.info["distortion_of"] == "Pm-3m"
    decrease = report.structure.info["enthalpy_per_atom"] - lower.info["enthalpy_per_atom"]
    assert decrease > 0.1
    assert report.energy_above_hull == pytest.approx(decrease, abs=0.03)
    assert report.decomposition == pytest.approx({"Cu": 1})
    assert "Stable polymorph" in str(report)


def test_assess_stability_reuses_database(database):
    stored_bytes = database.read_bytes()
    (stable_row, *_) = ase.db.connect(database).select(energy_above_hull=0, compound="AuCu3")
    report = assess_with_emt(stable_row.toatoms(), database=database, limit=1, supercell=1)
    assert report.energy_above_hull == 0
    assert report.decomposition == {}
    assert "on the hull" in str(report)
    assert database.read_bytes() == stored_bytes


def test_assess_stability_extends_database_and_reports_decomposition(database, tmp_path):
    path = shutil.copy(database, tmp_path)
    report = assess_with_emt(build_alloy("Au3Cu"), database=path, limit=1, supercell=1)
    assert report.energy_above_hull > 0.001
    assert sum(report.decomposition.values()) == pytest.approx(1)
    assert report.decomposition == report.hull.get_decomposition("Au3Cu")
    assert ase.db.connect(path).count(compound="Au3Cu") == 1


def test_assess_stability_takes_hull_potential_from_database(tmp_path, monkeypatch):
    monkeypatch.setattr("ase_uflow.screening.system.select_compounds", lambda *arguments, **options: [])
    path = shutil.copy(STORED_DIRECTORY / "0.3.0/Mg-O.db", tmp_path)
    report = assess_stability(bulk("MgO", "rocksalt", a=4.2), database=path, supercell=1, workers=1)
    assert report.structure.info["potential"] == "chgnet-d3"
    assert report.hull_structure.info["potential"] == "chgnet-r2scan-d3"
    assert report.energy_above_hull == 0


def test_assess_stability_warns_once_without_nequix_weights(caplog):
    report = assess_stability(bulk("Al"), supercell=1, n=1, top=1, max_steps=2, workers=1)
    assert report.hull.potential == "chgnet-r2scan-d3"
    assert caplog.text.count("instead of") == 1


def test_assess_stability_takes_pressure_from_structure(database):
    (compressed,) = relax(bulk("Cu"), calculator=EMT(), pressure_gpa=4)
    assert assess_with_emt(compressed).structure.get_volume() == pytest.approx(compressed.get_volume(), rel=0.005)
    assert assess_with_emt(compressed, pressure_gpa=0).structure.info["pressure_gpa"] == 0
    with pytest.raises(ValueError, match=r"pressure_gpa=4\.0 \(stored: 0\.0\)"):
        assess_with_emt(compressed, database=database)


def test_assess_stability_raises_for_overlapping_atoms():
    with pytest.raises(PredictionError, match=r"emt cannot relax the structure \(collapsed"):
        assess_with_emt(Atoms("Cu2", [(0, 0, 0), (0.2, 0, 0)], cell=[3, 3, 3], pbc=True))


@pytest.mark.parametrize(
    ("structure", "arguments", "message"),
    [
        ("MgO", {}, "structure must be an ase.Atoms; got 'str'"),
        (Atoms("Cu"), {}, "must be a crystal"),
        (bulk("Cu"), {"hull": False, "limit": 3}, "hull must be True if database or limit is given"),
        (bulk("Cu"), {"limit": 0}, "limit must be a positive integer"),
        (bulk("Cu"), {"supercell": 0}, "supercell must be a positive integer"),
        (bulk("Cu"), {"pressure_gpa": -1}, "pressure_gpa must"),
        (bulk("Po", "sc", a=3.3), {}, "got Po"),
    ],
)
def test_assess_stability_rejects_invalid_arguments(structure, arguments, message):
    with pytest.raises(ValueError, match=message):
        assess_stability(structure, **arguments)
