import csv
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import ase.io
import pytest
from ase.build import bulk

from ase_uflow import UFlowGenerator
from ase_uflow.model.checkpoint.metadata import read_metadata
from tests.helpers import build_sample_crystals

EVALUATE = "ase-uflow-train evaluate targets.extxyz -o log.jsonl --workers 1"


def write_targets():
    """Write one target that the model predicts, and one with an element that it does not support."""
    ase.io.write("targets.extxyz", [bulk("MgO", "rocksalt", a=4.2, cubic=True), bulk("RaO", "rocksalt", a=5.7)])


def read_log():
    return [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]


def test_evaluate_resumes_its_log_and_counts_failures_as_misses(run_command, dataset_path):
    write_targets()
    command = f"{EVALUATE} -k 5 --control {dataset_path}"
    assert "100.00 ± 0.00" in run_command(f"{command} --limit 1").stdout
    with Path("log.jsonl").open("a") as log_file:
        log_file.write('{"index": 1, "form')

    result = run_command(command)

    assert result.exit_code == 0
    assert "50.00 ±" in result.stdout
    assert "1 targets failed" in result.stderr
    assert "not trained on Ra" in result.stderr
    header, *rows = read_log()
    assert list(header) == ["name", "options", "given", "symmetry", "instantaneous", "control", "targets"]
    assert [row["index"] for row in rows] == [0, 1]
    assert "settings must match the stored run; got options.steps=1" in run_command(f"{command} --steps 1").stderr
    assert " 0.00 ± 0.00" in run_command(f"{command} --skip 1").stdout


@pytest.mark.parametrize(
    ("flag", "model_input", "rate_count"),
    [("", "contents", 6), ("--reduced", "formula", 4), ("--with-cell", "cell", 4)],
)
def test_evaluate_reports_top_rates_for_cspbench(flag, model_input, rate_count, run_command):
    write_targets()
    assert run_command(f"{EVALUATE} -k 4 --protocol cspbench {flag}").stdout.count("50.0 / 50.0 / 50.0") == rate_count
    assert read_log()[0]["given"] == model_input


def test_evaluate_excludes_targets_with_a_false_where_key(run_command):
    targets = [bulk("Cu"), bulk("Al")]
    targets[0].info["ambient"] = False
    ase.io.write("targets.extxyz", targets)
    assert run_command(f"{EVALUATE} -k 1 --where ambient").exit_code == 0
    assert [row["formula"] for row in read_log()[1:]] == ["Al"]


def test_evaluate_counts_a_target_that_fails_the_smact_filter_as_a_miss(run_command, monkeypatch):
    """smact pins an old numpy, so a stub replaces it."""
    oxidation_states = {"Na": [1], "Mg": [2], "O": [-2], "Cl": [-1]}
    smact = SimpleNamespace(metals={"Na", "Mg"}, pauling_test=lambda *arguments: True)
    smact.Element = lambda symbol: SimpleNamespace(oxidation_states=oxidation_states[symbol], pauling_eneg=1.0)
    monkeypatch.setitem(sys.modules, "smact", smact)
    monkeypatch.setitem(sys.modules, "smact.screening", smact)
    ase.io.write("targets.extxyz", [bulk("MgO", "rocksalt", a=4.2), bulk("NaO", "rocksalt", a=4.8)])
    lines = run_command(f"{EVALUATE} --smact").stdout.splitlines()
    unfiltered, filtered = (line for line in lines if line.startswith("all"))
    assert "100.00 ±" in unfiltered
    assert "100.00 ±" not in filtered
    assert "50.00 ±" in filtered


def test_calibrate_stores_coefficients_in_a_copy_of_the_checkpoint(run_command):
    symbols = ["Cu", "Ag", "Au", "Al", "Ni", "Fe", "W", "Mo", "Mg", "Ti"]
    ase.io.write("metals.extxyz", [bulk(symbol) for symbol in symbols])
    result = run_command("ase-uflow-train calibrate metals.extxyz -o out -n 2 --workers 1")
    assert result.exit_code == 0
    assert "Cross-validated" in result.stdout
    assert read_metadata("out/calibrated.safetensors").ranking not in ({}, read_metadata(None).ranking)


def test_calibrate_does_not_count_targets_that_the_potential_lacks(run_command):
    ase.io.write("metals.extxyz", [bulk("Cu")] * 9 + [bulk("Yb")])
    assert "at least 10 structures; got 9" in run_command("ase-uflow-train calibrate metals.extxyz -o out").stderr


def test_evaluate_selects_default_potential_for_each_target(run_command):
    ase.io.write("metals.extxyz", [bulk("Yb")])
    result = run_command("ase-uflow-train evaluate metals.extxyz -o log.jsonl --protocol cspbench -n 1 --workers 1")
    assert "chgnet-d3" in result.stdout
    assert "targets failed" not in result.stderr


@pytest.mark.slow
def test_compare_trains_evaluates_reports_and_resumes(run_command):
    ase.io.write("sample.extxyz", build_sample_crystals()[:2])
    run_command("ase-uflow-train prepare sample.extxyz -o sample.npz --workers 1")
    command = "ase-uflow-train compare sample.npz sample.extxyz -o out --study backbone --minutes 0.02 -k 2 --relaxed 2"
    assert "relaxed_atoms must be at least 2" in run_command(f"{command} --relaxed-atoms 1").stderr
    command += " --relaxed-atoms 2 --workers 1"  # only NaCl is relaxed

    first = run_command(command)

    assert first.exit_code == 0
    assert "equivariant GNN" in first.stdout
    with Path("out/backbone.csv").open() as file:
        assert [row["targets"] for row in csv.DictReader(file)] == ["2", "2", "1", "1", "1"] * 3
    assert Path("out/backbone.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="ase-uflow-train"):
        UFlowGenerator("out/gnn/model.safetensors")

    resumed = run_command(command)

    assert resumed.exit_code == 0
    assert "equivariant GNN" in resumed.stdout
    assert "train loss" not in resumed.stdout
    assert first.stdout.endswith(resumed.stdout)
