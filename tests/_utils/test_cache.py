import os

import pytest

from ase_uflow._utils.cache import read_cache_entry, write_cache_entry


@pytest.fixture(autouse=True)
def entry_path(tmp_path, monkeypatch):
    monkeypatch.setenv("ASE_UFLOW_CACHE_DIR", str(tmp_path))
    write_cache_entry("kernels/entry", b"content")
    return tmp_path / "kernels" / "entry"


def test_read_cache_entry_returns_written_content():
    assert read_cache_entry("kernels/entry") == b"content"
    assert read_cache_entry("kernels/missing") is None


def test_read_cache_entry_ignores_truncated_file(entry_path):
    entry_path.write_bytes(entry_path.read_bytes()[:-1])
    assert read_cache_entry("kernels/entry") is None


def test_read_cache_entry_ignores_renamed_file(entry_path):
    entry_path.rename(entry_path.with_name("other"))
    assert read_cache_entry("kernels/other") is None


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_read_cache_entry_ignores_file_that_others_can_write(entry_path):
    entry_path.chmod(0o664)
    assert read_cache_entry("kernels/entry") is None


def test_write_cache_entry_skips_unwritable_directory(entry_path, monkeypatch):
    monkeypatch.setenv("ASE_UFLOW_CACHE_DIR", str(entry_path))  # a file
    write_cache_entry("kernels/entry", b"content")
    assert read_cache_entry("kernels/entry") is None
