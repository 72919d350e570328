import hashlib
import re
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pooch
import pytest

from ase_uflow import PotentialUnavailableError
from ase_uflow.calculators import nequix_oam
from ase_uflow.potentials.nequix import download
from ase_uflow.potentials.nequix.download import WEIGHTS_FILE_NAME, fetch_weights
from ase_uflow.potentials.registry import Job, select_default_potential

ADVICE_PATTERN = r'Run "ase-uflow fetch-weights" .* set ASE_UFLOW_NEQUIX_WEIGHTS'


class WeightsHandler(BaseHTTPRequestHandler):
    """Sends `server.content` in two halves, and calls `server.pause` between them."""

    def do_GET(self):
        server = self.server
        server.request_count += 1
        self.send_response(server.status)
        self.send_header("Content-Length", str(server.content_length))
        self.end_headers()
        middle = len(server.content) // 2
        self.wfile.write(server.content[:middle])
        server.pause()
        self.wfile.write(server.content[middle:])

    def log_message(self, *args):
        pass


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ASE_UFLOW_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server(nequix_weights, cache_directory, monkeypatch):
    """A loopback server of `nequix_weights`, which take the role of the published file."""
    with ThreadingHTTPServer(("127.0.0.1", 0), WeightsHandler) as server:
        server.content = nequix_weights.read_bytes()
        server.content_length, server.status, server.request_count = len(server.content), 200, 0
        server.pause = lambda: None
        monkeypatch.setattr(download, "WEIGHTS_SHA256", hashlib.sha256(server.content).hexdigest())
        monkeypatch.setenv("ASE_UFLOW_NEQUIX_URL", f"http://127.0.0.1:{server.server_port}/{WEIGHTS_FILE_NAME}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_nequix_oam_downloads_once(server, cache_directory):
    assert nequix_oam().is_equivalent(nequix_oam())
    assert server.request_count == 1
    assert (cache_directory / WEIGHTS_FILE_NAME).read_bytes() == server.content


def test_nequix_oam_does_not_download_if_given_local_copy(server, nequix_weights):
    nequix_oam(weights=nequix_weights)
    assert server.request_count == 0


def test_fetch_weights_replaces_truncated_cache_file(server):
    fetch_weights().write_bytes(server.content[:1000])
    assert fetch_weights().read_bytes() == server.content


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"content": b"truncated"}, "ChunkedEncodingError"),
        ({"content": b"<html>", "content_length": 6}, "wrong SHA-256 checksum"),
        ({"content": b"", "content_length": 0, "status": 404}, "HTTP status 404"),
    ],
)
def test_fetch_weights_caches_nothing_after_invalid_response(server, cache_directory, attributes, cause):
    vars(server).update(attributes)
    with pytest.raises(PotentialUnavailableError, match=rf"\({cause}\)\. {ADVICE_PATTERN}"):
        fetch_weights()
    assert list(cache_directory.iterdir()) == []


def test_fetch_weights_reports_refused_connection(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(PotentialUnavailableError, match=rf"\(ConnectionError\)\. {ADVICE_PATTERN}"):
        fetch_weights()


@pytest.mark.parametrize("stage", ["name resolution", "transfer"])
def test_fetch_weights_times_out(server, monkeypatch, stage):
    released = threading.Event()

    def resolve_slowly(*args, **kwargs):
        released.wait(30)
        raise socket.gaierror

    monkeypatch.setattr(download, "INACTIVITY_TIMEOUT_SECONDS", 0.2)
    server.pause = lambda: released.wait(30)
    if stage == "name resolution":
        monkeypatch.setattr(socket, "getaddrinfo", resolve_slowly)
    start_time = time.monotonic()
    with pytest.raises(PotentialUnavailableError, match=ADVICE_PATTERN):
        fetch_weights()
    assert time.monotonic() - start_time < 10
    released.set()


def test_fetch_weights_reports_unwritable_cache(server, cache_directory):
    cache_directory.write_text("not a directory")
    with pytest.raises(PotentialUnavailableError, match=r"cache \(File exists\)"):
        fetch_weights()


def test_fetch_weights_succeeds_in_two_concurrent_processes(server, cache_directory):
    barrier = threading.Barrier(2, timeout=60)
    server.pause = barrier.wait  # neither download ends before both have begun
    script = (
        f"from {download.__package__} import download as d; d.WEIGHTS_SHA256 = {download.WEIGHTS_SHA256!r}; "
        "d.INACTIVITY_TIMEOUT_SECONDS = 60; d.fetch_weights()"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert server.request_count == 2
    assert [path.read_bytes() for path in cache_directory.iterdir()] == [server.content]


def test_fetch_weights_command_prints_path(server, cache_directory, run_command, tmp_path):
    assert run_command("ase-uflow fetch-weights").stdout == f"{cache_directory / WEIGHTS_FILE_NAME}\n"
    assert run_command("ase-uflow fetch-weights -o shared").stdout == f"{tmp_path / 'shared' / WEIGHTS_FILE_NAME}\n"


def test_predict_command_reports_unavailable_weights_in_one_line(run_command):
    result = run_command("ase-uflow predict MgO --relaxer nequix-oam")
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1].startswith("Error: the Nequix OAM weights could not be downloaded")


def test_session_guard_fails_test_that_downloads_from_another_url(tmp_path):
    with pytest.raises(pytest.fail.Exception, match=r"tests must download only from 127\.0\.0\.1"):
        pooch.HTTPDownloader()("unsupported:weights", tmp_path / "weights", None)


def test_select_default_potential_downloads_only_if_needed(server):
    select_default_potential([8], Job.PROBABILITY)
    select_default_potential([8], Job.PRESSURE, fetch=False)
    select_default_potential([84], Job.PRESSURE)
    assert server.request_count == 0
    assert select_default_potential([8], Job.PRESSURE) == "nequix-oam"
    assert server.request_count == 1


def test_select_default_potential_falls_back_until_cache_is_filled(server, caplog):
    server.status = 404
    assert [select_default_potential([8], Job.PRESSURE) for _ in range(2)] == ["chgnet", "chgnet"]
    assert server.request_count == 1
    assert len(caplog.messages) == 2
    assert re.fullmatch(rf"using chgnet instead of .*nequix-oam: .*404.*{ADVICE_PATTERN}.*", caplog.messages[0])
    server.status = 200
    fetch_weights()
    assert select_default_potential([8], Job.PRESSURE) == "nequix-oam"
