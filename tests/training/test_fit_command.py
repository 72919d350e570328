import signal
import socket
import subprocess
import sys
import time

import ase.io
import pytest
import torch
from ase.build import bulk

from ase_uflow import UFlowGenerator
from ase_uflow.model.checkpoint.serialization import load_model
from ase_uflow.training.fit import fit_model
from ase_uflow.training.recipe import load_recipe
from tests.helpers import REPOSITORY_ROOT, build_rutile, is_same_crystal, run_python

from .helpers import BLOCK_IMPORTS, load_flat_weights

# Runs the command, and writes the step count and a checksum of the weights to a file for each process.
DISTRIBUTED_SCRIPT = """
import os, pathlib, sys
from ase_uflow.training import fit_command
from ase_uflow.training.trainer import Trainer

train_network = Trainer.train_network

def train_and_report(self, *arguments):
    train_network(self, *arguments)
    checksum = sum(parameter.double().sum().item() for parameter in self.network.parameters())
    pathlib.Path("rank" + os.environ["RANK"]).write_text(f"{self.progress.step} {checksum}")

Trainer.train_network = train_and_report
fit_command.main(sys.argv[1:])
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.slow
def test_fit_command_resumes_after_a_kill_in_a_clone_with_minimal_dependencies(dataset_path, recipe_path, tmp_path):
    script = BLOCK_IMPORTS + "import runpy; runpy.run_module('training.fit_command', run_name='__main__')"
    directory = tmp_path / "interrupted"
    arguments = ["-c", script, dataset_path, "--recipe", recipe_path, "--epochs", "320", "-o", directory]
    command = [sys.executable, *arguments, "--save-every", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=REPOSITORY_ROOT) as process:
        while not (directory / "flow.state").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL

    assert run_python(*arguments, cwd=REPOSITORY_ROOT).stdout.count("flow 100%") == 1
    expected = load_flat_weights(fit_model(dataset_path, load_recipe(recipe_path), tmp_path / "complete", epochs=320.0))
    torch.testing.assert_close(load_flat_weights(directory / "model.safetensors"), expected, atol=2e-3, rtol=0)
    with pytest.raises(ValueError, match="settings must match the stored run; got epochs=5"):
        fit_model(dataset_path, load_recipe(recipe_path), directory, epochs=5)


@pytest.mark.slow
def test_fit_command_keeps_two_gloo_processes_synchronised(dataset_path, recipe_path, tmp_path):
    (tmp_path / "worker.py").write_text(DISTRIBUTED_SCRIPT)
    launcher = f"-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={find_free_port()}"
    arguments = [dataset_path, "--recipe", recipe_path, "--minutes", "0.03", "-o", "run"]
    run_python(*launcher.split(), "worker.py", *arguments, cwd=tmp_path)
    assert (tmp_path / "rank0").read_text() == (tmp_path / "rank1").read_text()
    assert load_model(tmp_path / "run/model.safetensors", torch.device("cpu")).history["flow"][0]["step"] > 1


def test_fit_command_adds_an_element_and_retains_the_others_in_fine_tuning(run_command):
    ase.io.write("radium.extxyz", [bulk("RaO", "rocksalt", a=5.7), bulk("RaS", "rocksalt", a=6.6)])
    assert "Wrote 2 training" in run_command("ase-uflow-train prepare radium.extxyz -o radium.npz --workers 1").stdout
    assert run_command("ase-uflow-train fit radium.npz --init mp20 --epochs 128 -o run").exit_code == 0
    generator = UFlowGenerator("run/model.safetensors")
    assert next(generator.generate("RaO", n=1, z=1)).get_chemical_formula() == "ORa"
    assert any(is_same_crystal(atoms, build_rutile(), 0.15) for atoms in generator.generate("TiO2", z=2))


def test_fit_command_applies_compile_and_bf16_to_the_training_step(dataset_path, recipe_path, run_command, monkeypatch):
    autocast_states = set()

    def compile_with_recording(function, **options):
        def call_and_record(*arguments):
            autocast_states.add(torch.is_autocast_enabled("cpu"))
            return function(*arguments)

        return call_and_record

    monkeypatch.setattr(torch, "compile", compile_with_recording)
    command = f"ase-uflow-train fit {dataset_path} --recipe {recipe_path} --only flow --epochs 16 --device cpu"
    assert run_command(f"{command} -o eager").exit_code == 0
    assert not autocast_states
    assert run_command(f"{command} -o compiled --compile --bf16").exit_code == 0
    assert True in autocast_states


def test_fit_command_prints_progress_once_on_stdout(dataset_path, recipe_path, run_command):
    result = run_command(f"ase-uflow-train fit {dataset_path} --recipe {recipe_path} --only proposer --epochs 8 -o run")
    assert result.stdout.count("proposer 100%") == 1
    assert "proposer" not in result.stderr
