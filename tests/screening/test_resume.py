import pytest

from ase_uflow import screen
from ase_uflow.prediction.option_records import create_record
from ase_uflow.prediction.options import Options
from ase_uflow.screening.resume import inherit_stored_options
from ase_uflow.screening.store import CampaignStore

from .helpers import FAST_OPTIONS, ShiftedEMT


def create_campaign(path, **stored_settings):
    CampaignStore(path).create(create_record(Options()) | stored_settings)
    return path


def test_inherit_stored_options_prefers_provided_values(tmp_path):
    database = create_campaign(tmp_path / "a.db", relaxer="chgnet", order="enthalpy")
    options = inherit_stored_options(database, {"relaxer": None, "order": "probability"})
    assert options["relaxer"] == "chgnet"
    assert options["order"] == "probability"


def test_screen_never_imports_stored_relaxer_name(tmp_path, monkeypatch):
    marker_path = tmp_path / "imported"
    (tmp_path / "stored_module.py").write_text(f"open({str(marker_path)!r}, 'w').close()\n")
    monkeypatch.syspath_prepend(tmp_path)
    database = create_campaign(tmp_path / "a.db", relaxer="stored_module:create")
    assert inherit_stored_options(database, {})["relaxer"] is None
    with pytest.raises(ValueError, match=r"relaxer=.* \(stored: 'stored_module:create'\)"):
        screen(["Cu"], database)
    assert not marker_path.exists()


def test_screen_identifies_potential_by_its_energies(tmp_path):
    database, options = tmp_path / "a.db", {"z": 1, **FAST_OPTIONS}
    screen(["Cu"], database, relaxer=ShiftedEMT(0), **options)
    assert screen(["Cu", "Ag"], database, relaxer=ShiftedEMT(0), **options).computed == 1
    with pytest.raises(ValueError, match="another potential"):
        screen(["Cu", "Au"], database, relaxer=ShiftedEMT(0.1), **options)
