import pytest

from ase_uflow._utils.atomic_write import atomic_write


def test_atomic_write_replaces_file_after_block(tmp_path):
    path = tmp_path / "result.extxyz.gz"
    with atomic_write(path) as temporary_path:
        temporary_path.write_text("new")
        assert temporary_path.name.endswith(".extxyz.gz")
        assert not path.exists()
    assert path.read_text() == "new"


def test_atomic_write_preserves_file_on_error(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(RuntimeError), atomic_write(path) as temporary_path:
        temporary_path.write_text("partial")
        raise RuntimeError
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
