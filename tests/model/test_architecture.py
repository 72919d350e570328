import pytest

from ase_uflow.model.architecture import Architecture


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"symmetry": "wyckoff"}, "representation"),
        ({"symmetry": "wyckoff", "representation": "fractional", "ordering": False}, "ordering"),
        ({"code_width": 4}, "symmetry"),
        ({"scorer_width": 4}, "code_width"),
        ({"backbone": "gnn"}, "representation"),
        ({"backbone": "gnn", "representation": "fractional", "symmetry": "wyckoff"}, "symmetry"),
        ({"width": 100}, "width"),
    ],
)
def test_architecture_rejects_incompatible_settings(settings, name):
    with pytest.raises(ValueError, match=f"^{name} must .*; got "):
        Architecture(**settings)
