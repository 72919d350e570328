"""Fixtures and markers for all test packages."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pooch
import pytest
import torch

pytest.register_assert_rewrite("tests.helpers")

# Use one thread, also in subprocesses: the rounding of threaded sums varies between runs, and training amplifies it.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

ACCURACY_DIRECTORY = Path(__file__).parent / "accuracy"
DISABLED_URL = "disabled:nequix-oam-1.nqx"
PUBLISHED_NEQUIX_WEIGHTS = os.environ.get("ASE_UFLOW_NEQUIX_WEIGHTS")
MODULE_BY_PROGRAM = {"ase-uflow": "ase_uflow.cli.app", "ase-uflow-train": "ase_uflow.training.cli"}


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(ACCURACY_DIRECTORY):
            item.add_marker(pytest.mark.accuracy)


@pytest.fixture(scope="session", autouse=True)
def _block_weight_downloads(tmp_path_factory):
    """Make the Nequix weights unavailable, whatever the developer's cache and environment hold.

    Subprocesses inherit a URL whose scheme opens no connection. In this process, a download from any host but
    127.0.0.1 also fails the test, even if the test has cleared the environment.
    """
    download = pooch.HTTPDownloader.__call__

    def download_from_loopback(downloader, url, *args, **kwargs):
        if url != DISABLED_URL and urlsplit(url).hostname != "127.0.0.1":
            pytest.fail(f"tests must download only from 127.0.0.1; got {url}")
        return download(downloader, url, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pooch.HTTPDownloader, "__call__", download_from_loopback)
        patch.setenv("ASE_UFLOW_NEQUIX_URL", DISABLED_URL)
        patch.setenv("ASE_UFLOW_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("ASE_UFLOW_NEQUIX_WEIGHTS", raising=False)
        yield


@pytest.fixture(scope="session")
def nequix_weights(tmp_path_factory):
    """The path of a small Nequix model with seeded random weights."""
    from tests.potentials.nequix.helpers import write_random_weights

    return write_random_weights(tmp_path_factory.mktemp("nequix") / "random.nqx", seed=0)


@pytest.fixture(scope="session")
def published_nequix_weights():
    """The path in the developer's ASE_UFLOW_NEQUIX_WEIGHTS. The test is skipped if that is not set."""
    return PUBLISHED_NEQUIX_WEIGHTS or pytest.skip("ASE_UFLOW_NEQUIX_WEIGHTS is not set")


@pytest.fixture(scope="session")
def generator():
    from ase_uflow import UFlowGenerator

    return UFlowGenerator(device="cpu")


@pytest.fixture(scope="session")
def tables(generator):
    return generator.model.tables


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def run_command(capsys, monkeypatch, tmp_path):
    """A function that runs a console script's command line in this process, with `tmp_path` as working directory."""
    monkeypatch.chdir(tmp_path)

    def run_command_line(line):
        program, *arguments = line.split()
        main = import_module(MODULE_BY_PROGRAM[program]).main
        monkeypatch.setattr(sys, "argv", [program, *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command_line
