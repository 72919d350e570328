import pytest

from tests.global_search.helpers import shrink_batches


@pytest.fixture(autouse=True)
def _shrink_batches(monkeypatch):
    shrink_batches(monkeypatch)
