"""Downloads the published weights to the user's cache. This module does not import torch."""

import logging
import os
import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from ..._utils.cache import get_cache_directory
from ..._utils.validation import PathLike
from ...errors import PotentialUnavailableError

logger = logging.getLogger(__name__)

WEIGHTS_FILE_NAME = "nequix-oam-1.nqx"
WEIGHTS_URL = (
    "https://github.com/atomicarchitects/nequix/raw/9c852a9c4cce69ae5e75bc5a2cf670be21ff8c28/models/nequix-oam-1.nqx"
)
WEIGHTS_SHA256 = "6a43475eaeb32a7a049f36c1306d78aa1e7a17e8af37aeda7901c8fec0ca845c"
WEIGHTS_ENVIRONMENT_VARIABLE = "ASE_UFLOW_NEQUIX_WEIGHTS"
URL_ENVIRONMENT_VARIABLE = "ASE_UFLOW_NEQUIX_URL"  # a mirror of WEIGHTS_URL
INACTIVITY_TIMEOUT_SECONDS = 5.0

_DOWNLOAD_ERRORS: dict[tuple[str | None, Path], str] = {}  # by the mirror's URL and the cache directory


class _ActivityMonitor:
    """Records when data last arrived. It implements the progress-bar interface of pooch."""

    total = 0

    def __init__(self) -> None:
        self.update()

    def update(self, byte_count: int = 0) -> None:
        self.deadline = time.monotonic() + INACTIVITY_TIMEOUT_SECONDS

    reset = close = update


def _is_unrelated_record(record: logging.LogRecord) -> bool:
    return WEIGHTS_FILE_NAME not in record.getMessage()


def _retrieve_weights(url: str, directory: Path) -> Path:
    """Run pooch, which verifies the checksum and renames a complete download into `directory` atomically.

    It runs in a daemon thread, because a socket timeout covers neither name resolution nor the total of the attempts
    to connect to a host's addresses.
    """
    import pooch

    pooch.get_logger().addFilter(_is_unrelated_record)
    monitor, result = _ActivityMonitor(), Future[str]()

    def run_download() -> None:
        try:
            downloader: Any = pooch.HTTPDownloader(progressbar=monitor, timeout=INACTIVITY_TIMEOUT_SECONDS)
            result.set_result(pooch.retrieve(url, WEIGHTS_SHA256, WEIGHTS_FILE_NAME, directory, downloader=downloader))
        except BaseException as error:
            result.set_exception(error)

    directory.mkdir(parents=True, exist_ok=True)  # pooch's own check for it races with other processes
    threading.Thread(target=run_download, daemon=True).start()
    while not wait([result], timeout=monitor.deadline - time.monotonic()).done:
        if time.monotonic() >= monitor.deadline:
            raise TimeoutError(f"no data for {INACTIVITY_TIMEOUT_SECONDS:g} s")
    if monitor.total:
        logger.info("Downloaded the Nequix OAM weights to %s", result.result())
    return Path(result.result())


def fetch_weights(output_directory: PathLike | None = None) -> Path:
    """Return the path of the published weights in `output_directory`, by default the cache.

    The file is downloaded if it is missing or has a wrong checksum. A failure raises `PotentialUnavailableError`.
    """
    url = os.environ.get(URL_ENVIRONMENT_VARIABLE) or WEIGHTS_URL
    directory = get_cache_directory() if output_directory is None else Path(output_directory).expanduser()
    try:
        return _retrieve_weights(url, directory)
    except (OSError, ValueError) as error:  # the exceptions of requests are OSErrors, and pooch's are ValueErrors
        if (response := getattr(error, "response", None)) is not None:
            cause = f"HTTP status {response.status_code}"
        elif "SHA256" in str(error):
            cause = "wrong SHA-256 checksum"
        else:
            cause = getattr(error, "strerror", None) or type(error).__name__
        raise PotentialUnavailableError(
            f"the Nequix OAM weights could not be downloaded from {url} to {directory} ({cause}). Run "
            f'"ase-uflow fetch-weights" on a machine with network access, and set {WEIGHTS_ENVIRONMENT_VARIABLE} to '
            f"the path of a copy of {WEIGHTS_FILE_NAME}"
        ) from error


def find_download_error() -> str | None:
    """Fetch the weights unless the environment names a local file. Return the message of a failure, or else None.

    A failed download is not repeated in this process while the cache stays empty, so that a loop of jobs waits for one
    timeout at most.
    """
    if os.environ.get(WEIGHTS_ENVIRONMENT_VARIABLE):
        return None
    directory = get_cache_directory()
    key = os.environ.get(URL_ENVIRONMENT_VARIABLE), directory
    if key not in _DOWNLOAD_ERRORS or (directory / WEIGHTS_FILE_NAME).is_file():
        try:
            fetch_weights()
        except PotentialUnavailableError as error:
            _DOWNLOAD_ERRORS[key] = str(error)
        else:
            return None
    return _DOWNLOAD_ERRORS[key]
