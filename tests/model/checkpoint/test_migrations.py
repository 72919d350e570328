import pytest

from ase_uflow.model.checkpoint.migrations import RENAMED_KEYS, flatten_fields, to_python_key, to_stored_key
from tests.model.builders import build_random_model


@pytest.mark.parametrize(
    ("stored_key", "python_key"),
    [
        ("flow.blocks.3.mix.weight", "flow.blocks.3.attention_output.weight"),
        ("place.weight", "element_index.weight"),
        ("average.alone.0.bias", "average.element_encoder.0.bias"),
        ("proposer.blocks.entry_in_formula.0.expand.weight", "proposer.blocks.entry_in_formula.0.mlp_input.weight"),
        ("vocabulary.sizes", "vocabulary.orbit_counts"),
        ("train.orbit_counts", "train.orbit_counts"),
    ],
)
def test_key_conversion_replaces_whole_components(stored_key, python_key):
    assert to_python_key(stored_key) == python_key
    assert to_stored_key(python_key) == stored_key


def test_to_stored_key_rejects_reserved_name():
    with pytest.raises(ValueError, match=r"got 'flow\.mix\.weight'"):
        to_stored_key("flow.mix.weight")


def test_renamed_keys_all_name_existing_attributes(tables):
    model = build_random_model(tables)
    keys = [*model.state_dict(), *flatten_fields("tables", tables), *flatten_fields("vocabulary", model.vocabulary)]
    assert [name for name in RENAMED_KEYS.values() if not any(f".{name}." in f".{key}." for key in keys)] == []
