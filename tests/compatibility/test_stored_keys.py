"""Newly written files use the keys that version 0.3.0 wrote."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing

import ase.db
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from ase_uflow import predict, relax, screen, screen_system
from ase_uflow.errors import Failure, FailureKind
from ase_uflow.info_keys import INFO_KEYS
from ase_uflow.model.dataset import Dataset
from ase_uflow.training.calibration import fit_coefficients
from ase_uflow.training.fit import fit_model
from ase_uflow.training.recipe import load_recipe

from . import stored_keys
from .stored_files import STORED_DIRECTORY, TOY_CHECKPOINT, TOY_DATASET

NETWORKS = ("proposer", "scorer", "flow")


def read_description(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["ase_uflow"])


def read_csv_header(path):
    with path.open() as file:
        return next(csv.reader(file))


def query_database(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """The output directory of one training step for each network of the toy checkpoint."""
    directory = tmp_path_factory.mktemp("training") / "run"
    recipe = load_recipe("finetune")
    fit_model(TOY_DATASET, recipe, directory, epochs=1, init=str(TOY_CHECKPOINT), device="cpu", bf16=False)
    return directory


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    return screen(["MgO"], tmp_path_factory.mktemp("campaign") / "campaign.db", n=1, workers=1)


def test_checkpoint_keeps_tensor_keys(run_directory):
    assert set(load_file(run_directory / "model.safetensors")) == stored_keys.CHECKPOINT_TENSOR_KEYS


def test_checkpoint_keeps_description_keys(run_directory):
    description = read_description(run_directory / "model.safetensors")
    assert set(description) == stored_keys.CHECKPOINT_DESCRIPTION_KEYS
    assert set(description["architecture"]) == stored_keys.ARCHITECTURE_KEYS
    assert set(description["history"]) == set(NETWORKS)


@pytest.mark.parametrize("network", NETWORKS)
def test_checkpoint_keeps_history_keys(run_directory, network):
    last_run = read_description(run_directory / "model.safetensors")["history"][network][-1]
    recipe_keys = stored_keys.RECIPE_KEYS_BY_NETWORK[network]
    assert set(last_run) == {"crystals"} | recipe_keys | stored_keys.TRAINING_PROGRESS_KEYS


def test_training_run_keeps_setting_keys(run_directory):
    settings = json.loads((run_directory / "run.json").read_text())
    assert set(settings) == stored_keys.TRAINING_RUN_KEYS
    assert set(settings["recipe"]) == {"model", "seed", "keep_parent_types", *NETWORKS}
    assert set(settings["recipe"]["model"]) == stored_keys.ARCHITECTURE_KEYS
    assert {network: set(settings["recipe"][network]) for network in NETWORKS} == stored_keys.RECIPE_KEYS_BY_NETWORK


def test_training_log_keeps_keys(run_directory):
    first_line = (run_directory / "log.jsonl").read_text().splitlines()[0]
    assert set(json.loads(first_line)) == stored_keys.TRAINING_LOG_KEYS


@pytest.mark.parametrize("network", NETWORKS)
def test_training_state_keeps_progress_and_weight_keys(run_directory, network):
    path = run_directory / f"{network}.state"
    assert set(read_description(path)["position"]) == stored_keys.TRAINING_PROGRESS_KEYS
    names = [key.partition(".")[2] for key in stored_keys.CHECKPOINT_TENSOR_KEYS if key.startswith(f"{network}.")]
    expected = {f"{prefix}.{name}" for prefix in ("network", "average", "best") for name in names}
    assert {key for key in load_file(path) if not key.startswith("optimizer")} == expected


@pytest.mark.parametrize("network", NETWORKS)
def test_training_state_keeps_optimizer_parameter_order(run_directory, network):
    """Optimizer state is keyed by parameter index, so reordering a network's attributes would corrupt a resumed run."""
    expected = dict(json.loads((STORED_DIRECTORY / "0.3.0/optimizer_shapes.json").read_text())[network])
    state = {key: tensor for key, tensor in load_file(run_directory / f"{network}.state").items() if "optimizer" in key}
    assert {key: list(state[key].shape) for key in expected} == expected
    adam_prefixes = [key.removesuffix(".exp_avg") for key in expected if key.endswith(".exp_avg")]
    other_keys = {f"{prefix}.{name}" for prefix in adam_prefixes for name in ("exp_avg_sq", "step")}
    assert set(state) == set(expected) | other_keys


def test_dataset_keeps_array_keys(tmp_path):
    Dataset.load(TOY_DATASET).save(tmp_path / "copy.npz")
    with np.load(tmp_path / "copy.npz") as saved, np.load(TOY_DATASET) as original:
        assert set(saved) == stored_keys.DATASET_KEYS
        for key in original:
            np.testing.assert_array_equal(saved[key], original[key], err_msg=key)


def test_fit_coefficients_keeps_coefficient_names():
    row = {"features": [[0.0] * 8, [1.0] * 8], "matches": [(True, 0.0), (False, None)]}
    later_names = {"untyped_size", "reassigned", "found.untyped_size", "found.reassigned"}
    assert set(fit_coefficients([row])) == set(stored_keys.RANKING_COEFFICIENTS) | later_names


def test_predict_reads_coefficients_by_stored_name(tmp_path):
    """The expected values are from version 0.3.0. An alloy makes the `metal_enthalpy` feature nonzero."""
    path = tmp_path / "calibrated.safetensors"
    calibration = {"ranking": stored_keys.RANKING_COEFFICIENTS, "ranking_potential": "chgnet-r2scan-d3"}
    description = read_description(TOY_CHECKPOINT) | calibration
    save_file(load_file(TOY_CHECKPOINT), path, metadata={"ase_uflow": json.dumps(description)})
    options = {"relaxer": "chgnet-r2scan-d3", "order": "probability", "bf16": False, "workers": 1, "device": "cpu"}
    ranking = predict("MgZn", n=2, top=2, checkpoint=path, **options)
    assert [atoms.info["probability"] for atoms in ranking] == pytest.approx([0.00673, 0.00297], rel=0.03)


def test_campaign_keeps_tables_and_setting_keys(campaign):
    for table, expected_columns in stored_keys.CAMPAIGN_COLUMNS_BY_TABLE.items():
        assert [column[1] for column in query_database(campaign.database, f"PRAGMA table_info({table})")] == (
            expected_columns
        )
    ((format_version, settings),) = query_database(campaign.database, "SELECT * FROM uflow_campaign")
    assert format_version == 1
    assert set(json.loads(settings)) >= stored_keys.CAMPAIGN_SETTING_KEYS


def test_campaign_keeps_row_keys(campaign):
    row = ase.db.connect(campaign.database).get(rank=1)
    assert set(row.key_value_pairs) >= stored_keys.CAMPAIGN_ROW_KEYS
    assert row.calculator == f"{row.potential}@0.0gpa"


def test_campaign_keeps_csv_columns(campaign, tmp_path):
    campaign.write_csv(tmp_path / "campaign.csv")
    assert read_csv_header(tmp_path / "campaign.csv") == stored_keys.CAMPAIGN_CSV_COLUMNS


def test_hull_keeps_info_keys_and_csv_columns(tmp_path):
    hull = screen_system("Mg-O", shutil.copy(STORED_DIRECTORY / "0.3.0/Mg-O.db", tmp_path), max_atoms=2, n=4)
    assert set(hull.stable[0].info) >= stored_keys.HULL_INFO_KEYS
    hull.write_csv(tmp_path / "hull.csv")
    assert read_csv_header(tmp_path / "hull.csv") == stored_keys.HULL_CSV_COLUMNS


@pytest.mark.parametrize(("kind", "prefix"), stored_keys.FAILURE_PREFIX_BY_KIND.items())
def test_failure_keeps_kind_values_and_prefixes(kind, prefix):
    assert Failure(FailureKind(kind), "detail") == f"{prefix}: detail"


def test_info_key_table_keeps_all_keys():
    assert set(INFO_KEYS) >= stored_keys.ALL_INFO_KEYS


def test_relax_keeps_info_keys():
    relaxed, failed = relax([bulk("Cu"), bulk("Fe")], calculator=EMT(), history=True)
    assert set(relaxed.info) >= stored_keys.RELAXATION_INFO_KEYS | {"enthalpy_history", "potential_probe"}
    assert failed.info["failure"].startswith("failed: ")
    assert failed.info["failure_kind"] == "calculator_error"


def test_predict_keeps_ranker_and_pressure_info_keys():
    ranking = predict("Cu", n=1, z=1, relaxer=EMT(), ranker=EMT(), pressure_gpa=20)
    assert set(ranking[0].info) >= {"relaxer", "extrapolated", "potential_probe"}
