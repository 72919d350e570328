import pytest

from ase_uflow.disorder.alloys import has_similar_metals, is_close_packed_alloy

from .helpers import parse_site


@pytest.mark.parametrize(
    ("formula", "expected"), [("NbMoTaW", True), ("Cu3Au", True), ("ZrNi", False), ("FeAl", False)]
)
def test_has_similar_metals_requires_transition_metals_of_one_size(formula, expected):
    assert has_similar_metals(parse_site(formula)) is expected


@pytest.mark.parametrize(
    ("formula", "expected"), [("CoCrFeMnNi", True), ("NbMoTaW", False), ("FeCo", False), ("AlCoNiCu", False)]
)
def test_is_close_packed_alloy_follows_valence_of_concentrated_alloys(formula, expected):
    assert is_close_packed_alloy(parse_site(formula)) is expected
