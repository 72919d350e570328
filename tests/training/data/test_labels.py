import math

import pytest

from ase_uflow.training.data.labels import parse_labels, read_label_table


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"Energy_Above_Hull": "0,5", "experimental": "T"}, (0.5, 1)),
        ({"e_above_hull": 0, "theoretical": True}, (0, 0)),
        ({"e_above_hull": "n/a", "observed": ""}, (math.nan, math.nan)),
    ],
)
def test_parse_labels_accepts_alternative_keys_and_missing_values(metadata, expected):
    assert parse_labels("a.cif", metadata) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(("key", "constraint"), [("e_above_hull", "a number"), ("observed", "true or false")])
def test_parse_labels_names_the_invalid_key(key, constraint):
    with pytest.raises(ValueError, match=f"a.cif: {key} must be {constraint}; got 'maybe'"):
        parse_labels("a.cif", {key: "maybe"})


def test_read_label_table_requires_a_label_column(tmp_path):
    (tmp_path / "labels.csv").write_text("material_id,density\nmp-1,2.5\n")
    with pytest.raises(ValueError, match="e_above_hull or observed"):
        read_label_table(tmp_path / "labels.csv")
