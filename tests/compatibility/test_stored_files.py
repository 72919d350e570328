"""Files that earlier releases wrote still open, resume and give the same results."""

import json
import shutil

import ase.db
import numpy as np
import pytest
from ase.build import bulk

from ase_uflow import UFlowGenerator, predict, rank, read_structures, screen, screen_system
from ase_uflow.model.dataset import Dataset
from ase_uflow.screening.store import CampaignStore

from .stored_files import STORED_DIRECTORY, VERSIONS

FIRST_RELEASE_SETTINGS = {
    "n": 2, "z": [1], "top": 1, "pressure_gpa": 0.0, "spacegroup": None, "relaxer": "chgnet", "ranker": None,
    "fmax": 0.02, "max_steps": 300, "relax_all": False, "rng": 0, "checkpoint": "6930efe653b3aa05", "steps": 5,
}  # fmt: skip


@pytest.fixture(scope="module", params=VERSIONS)
def version_directory(request):
    return STORED_DIRECTORY / request.param


@pytest.fixture(scope="module")
def toy_generator(version_directory):
    return UFlowGenerator(version_directory / "toy.safetensors", device="cpu", bf16=False)


@pytest.fixture(scope="module")
def expected_outputs(version_directory):
    return json.loads((version_directory / "toy_outputs.json").read_text())


def assert_structures_match(structures, expected_structures):
    for atoms, expected in zip(structures, expected_structures, strict=True):
        assert atoms.info.get("uflow_spacegroup") == expected["spacegroup"]
        assert atoms.info["uflow_prior"] == pytest.approx(expected["prior"], rel=1e-3)
        assert atoms.numbers.tolist() == expected["numbers"]
        np.testing.assert_allclose(atoms.cell.cellpar(), expected["cellpar"], rtol=1e-3)
        displacements = atoms.get_scaled_positions() - expected["positions"]
        np.testing.assert_allclose(displacements - np.rint(displacements), 0, atol=1e-3)


@pytest.mark.parametrize(
    ("version", "potential", "order", "other_order"),
    [("0.2.1", "chgnet", "enthalpy", "probability"), ("0.3.0", "chgnet-r2scan-d3", "probability", "enthalpy")],
)
def test_screen_resumes_campaign_with_stored_settings(tmp_path, version, potential, order, other_order):
    database = shutil.copy(STORED_DIRECTORY / version / "salts.db", tmp_path)
    stored_energies = [atoms.get_potential_energy() for atoms in read_structures(database)]
    assert screen(["MgO", "KF"], database, n=4, top=2).computed == 0

    campaign = screen(["MgO", "KF", "NaF"], database, n=4, top=2, workers=1)
    assert campaign.computed == 1
    assert [atoms.get_potential_energy() for atoms in campaign][: len(stored_energies)] == stored_energies
    assert campaign.structures("NaF")[0].info["potential"] == potential
    assert campaign.structures("NaF")[0].info["order"] == order
    assert rank(campaign.structures("MgO")).potential == potential
    with pytest.raises(ValueError, match=rf"order='{other_order}' \(stored: '{order}'\)"):
        screen(["MgO"], database, n=4, top=2, order=other_order)


def test_screen_system_resumes_stored_hull(tmp_path):
    database = tmp_path / "Mg-O.db"
    shutil.copy(STORED_DIRECTORY / "0.3.0/Mg-O.db", database)
    original_energies = [row.energy for row in ase.db.connect(database).select()]
    hull = screen_system("Mg-O", database, max_atoms=2, n=4)
    assert [row.energy for row in ase.db.connect(database).select()] == original_energies
    assert hull.potential == "chgnet-r2scan-d3"
    assert [atoms.info["compound"] for atoms in hull.stable] == ["MgO", "Mg", "O"]
    assert hull.stable[0].info["formation_enthalpy"] == pytest.approx(-3.039163, abs=1e-6)


def test_screen_resumes_first_release_campaign(tmp_path):
    """Its settings lack most options, and it stored a calculator error as a permanent failure."""
    store = CampaignStore(tmp_path / "old.db")
    store.create(FIRST_RELEASE_SETTINGS)
    store.add_result("MgO", list(rank([bulk("MgO", "rocksalt", a=4.2)], calculator="chgnet")), None)
    store.add_result("KF", [], "no candidate survived; the first failed: MemoryError: ")
    campaign = screen(["MgO", "KF"], store.path, n=2, z=1, top=1, workers=1)
    assert campaign.computed == 1
    assert campaign.structures("MgO")[0].info["spacegroup_number"] == 225
    assert campaign.structures("KF")[0].info["uflow_checkpoint"] == "mp20"


def test_generate_reproduces_stored_outputs(toy_generator, expected_outputs):
    assert_structures_match(toy_generator.generate("ZnO", n=6, rng=0), expected_outputs["generate"])


def test_generate_reproduces_stored_samples(toy_generator, expected_outputs):
    assert_structures_match(toy_generator.generate("NaCl", n=4, z=1, sample=True, rng=1), expected_outputs["sample"])


def test_predict_reproduces_stored_ranking(version_directory, expected_outputs):
    options = {"relaxer": "chgnet-r2scan-d3", "order": "probability", "bf16": False, "workers": 1, "device": "cpu"}
    ranking = predict("MgO", n=4, checkpoint=version_directory / "toy.safetensors", **options)
    assert ranking[0].info["uflow_checkpoint"] == "toy.safetensors"
    for atoms, expected in zip(ranking, expected_outputs["predict"], strict=True):
        assert atoms.info["spacegroup_number"] == expected["spacegroup_number"]
        assert atoms.info["enthalpy_per_atom"] == pytest.approx(expected["enthalpy_per_atom"], abs=2e-4)
        assert "probability" not in atoms.info  # the toy checkpoints are not calibrated


def test_dataset_serves_as_templates(version_directory):
    assert len(Dataset.load(version_directory / "toy.npz").train) == 5
    generator = UFlowGenerator(templates=version_directory / "toy.npz")
    assert any("uflow_template" in atoms.info for atoms in generator.generate("KBr"))


def test_fit_fine_tunes_stored_checkpoint(run_command, version_directory):
    dataset, checkpoint = version_directory / "toy.npz", version_directory / "toy.safetensors"
    assert run_command(f"ase-uflow-train fit {dataset} --init {checkpoint} --epochs 2 -o run").exit_code == 0
    assert len(next(UFlowGenerator("run/model.safetensors").generate("MgO", z=1))) == 2
