from itertools import combinations

import numpy as np
import pytest

from ase_uflow.reporting.hull_plot import plot_hull, validate_plotted_elements


def test_plot_hull_draws_binary_hull(tmp_path):
    values = [("Li", 0, 0), ("O", 0, 0), ("LiO", -1, 0), ("LiO", -0.9, 0.1)]
    rows = [dict(zip(("compound", "formation_enthalpy", "energy_above_hull"), row, strict=True)) for row in values]
    atomic_fractions = np.array([[1, 0], [0, 1], [0.5, 0.5], [0.5, 0.5]])
    facets = np.array([[0, 2], [2, 1]])
    axes = plot_hull(["Li", "O"], rows, atomic_fractions, facets, title="Li-O", path=tmp_path / "hull.png").axes[0]
    position_by_label = {text.get_text(): text.get_position() for text in axes.texts}
    assert list(position_by_label) == ["Li", "O", "LiO"]
    np.testing.assert_allclose(list(position_by_label.values()), [(0, 0), (1, 0), (0.5, -1)], atol=0.1)
    assert axes.collections[0].get_array().tolist() == [100, 0, 0, 0]
    assert axes.get_title() == "Li-O"
    assert (tmp_path / "hull.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("element_count", [2, 3])
def test_plot_hull_separates_crowded_labels(element_count):
    rng = np.random.default_rng(0)
    fractions = np.vstack([np.eye(element_count), rng.dirichlet([30] * element_count, 30 - element_count)])
    rows = [
        {"compound": f"Ba{index}Ti13O30", "formation_enthalpy": row @ row - 1, "energy_above_hull": 0}
        for index, row in enumerate(fractions)
    ]
    rows[5]["extrapolated"] = True
    facets = np.arange(len(rows)).reshape(-1, element_count)
    figure = plot_hull(["Ba", "Ti", "O"][:element_count], rows, fractions, facets, title="")
    figure.draw_without_rendering()
    texts = figure.axes[0].texts
    assert len(texts) == len(rows)
    assert [text.get_text() for text in texts if "*" in text.get_text()] == ["Ba5Ti13O30*"]
    assert not any(first.overlaps(second) for first, second in combinations([t.get_window_extent() for t in texts], 2))


def test_validate_plotted_elements_rejects_quaternary_system():
    with pytest.raises(ValueError, match="system must be binary or ternary to be plotted; got 'Li-Fe-P-O'"):
        validate_plotted_elements(["Li", "Fe", "P", "O"])
