import numpy as np
import pytest

from ase_uflow.model.dataset import Dataset
from tests.helpers import REPOSITORY_ROOT

STORED_DIRECTORY = REPOSITORY_ROOT / "tests/stored"


def test_save_reproduces_stored_arrays(tmp_path):
    source = STORED_DIRECTORY / "0.3.0/toy.npz"
    Dataset.load(source).save(tmp_path / "copy.npz")
    with np.load(source) as expected, np.load(tmp_path / "copy.npz") as actual:
        assert set(actual.files) == {*expected.files, "train.report_count", "val.report_count"}
        for key in expected.files:
            np.testing.assert_array_equal(actual[key], expected[key], strict=True)


def test_load_fills_absent_optional_fields_with_nan():
    train = Dataset.load(STORED_DIRECTORY / "0.2.1/toy.npz").train
    np.testing.assert_array_equal(train.e_above_hull, np.full(len(train), np.nan))
    np.testing.assert_array_equal(train.observed, np.full(len(train), np.nan))


@pytest.mark.parametrize(("version", "message"), [(99, "format_version must be 1; got 99"), (1, "train.groups")])
def test_load_rejects_other_formats(tmp_path, version, message):
    np.savez(tmp_path / "other.npz", format_version=version)
    with pytest.raises(ValueError, match=f"other.npz: not a data set .*{message}"):
        Dataset.load(tmp_path / "other.npz")
