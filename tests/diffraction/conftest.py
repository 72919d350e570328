import pytest

from tests.diffraction.helpers import disable_slow_sources, process_scan, simulate_scan
from tests.helpers import build_rutile


@pytest.fixture(scope="package")
def rutile_pattern():
    """The processed pattern of rutile, with a zero shift of 0.05°."""
    return process_scan(simulate_scan(build_rutile(), zero_shift=0.05))


@pytest.fixture
def without_slow_sources(monkeypatch):
    disable_slow_sources(monkeypatch)
