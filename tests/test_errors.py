import pickle

import pytest

from ase_uflow.errors import Failure, FailureKind, StructureError


def test_failure_kinds_have_stored_values_and_documented_prefixes():
    assert {kind.value: kind.prefix for kind in FailureKind} == {
        "overlap": "collapsed",
        "collapsed": "collapsed",
        "exploded": "exploded",
        "not_finite": "failed",
        "calculator_error": "failed",
        "not_pursued": "not pursued",
        "outside_top": "outside the top",
        "polytype": "outside the top",
    }


@pytest.mark.parametrize(("top", "expected"), [(None, "outside the top: detail"), (5, "outside the top 5: detail")])
def test_failure_survives_pickling(top, expected):
    failure = pickle.loads(pickle.dumps(Failure(FailureKind.POLYTYPE, "detail", top)))
    assert failure == expected
    assert failure.kind is FailureKind.POLYTYPE


def test_structure_error_survives_pickling():
    error = pickle.loads(pickle.dumps(StructureError(FailureKind.EXPLODED, "detail")))
    assert str(error) == "detail"
    assert error.failure.kind is FailureKind.EXPLODED
