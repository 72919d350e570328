import pytest
import torch
from safetensors.torch import save_file

from ase_uflow.model.checkpoint.metadata import (
    DEFAULT_CHECKPOINT,
    compute_digest,
    get_shipped_name,
    read_metadata,
    resolve_checkpoint,
)


def test_read_metadata_agrees_with_loaded_model(generator):
    metadata = read_metadata(None)
    assert metadata.name == DEFAULT_CHECKPOINT
    assert metadata.max_atoms == generator.model.max_atoms
    assert metadata.elements == set(generator.model.tables.element_frequency.nonzero()[0])
    assert metadata.ranking == generator.model.ranking


@pytest.mark.parametrize("checkpoint", ["missing", 3])
def test_resolve_checkpoint_rejects_invalid_value(checkpoint):
    with pytest.raises(ValueError, match=f"^checkpoint must .*; got {checkpoint!r}"):
        resolve_checkpoint(checkpoint)


def test_read_metadata_rejects_missing_tables(tmp_path):
    save_file({"weight": torch.ones(1)}, tmp_path / "partial", metadata={"ase_uflow": '{"format_version": 2}'})
    with pytest.raises(ValueError, match="partial: "):
        read_metadata(tmp_path / "partial")


def test_compute_digest_follows_directory_contents(tmp_path):
    (tmp_path / "a.txt").write_text("first")
    before = compute_digest(tmp_path)
    (tmp_path / "a.txt").write_text("second")
    assert compute_digest(tmp_path) != before


def test_get_shipped_name_recognises_current_and_previous_weights():
    assert get_shipped_name(compute_digest(resolve_checkpoint(None))) == DEFAULT_CHECKPOINT
    assert get_shipped_name("6930efe653b3aa05") == "mp20"
    assert get_shipped_name("0" * 16) is None


def test_resolve_checkpoint_replaces_an_earlier_default():
    with pytest.warns(FutureWarning, match="mp52 has been replaced; using mp200"):
        assert resolve_checkpoint("mp52") == resolve_checkpoint(None)
