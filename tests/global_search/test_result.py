import pytest
from ase.build import bulk

from ase_uflow.global_search.result import HistoryEntry, SearchResult

HISTORY = [HistoryEntry(100, 1.0, -1.0, "predict"), HistoryEntry(3000, 9.0, -1.05, "exchange")]


def build_result(hits, evaluations, history=HISTORY):
    atoms = bulk("Cu")
    atoms.info["candidates"] = hits
    return SearchResult(
        [atoms], [], "emt", 0.0, history=history, evaluations=evaluations, seconds=20, interrupted=False
    )


@pytest.mark.parametrize(("hits", "evaluations", "expected"), [(5, 6000, True), (4, 6000, False), (50, 5999, False)])
def test_converged_needs_hits_and_effort_after_the_discovery(hits, evaluations, expected):
    assert build_result(hits, evaluations).converged is expected


def test_converged_needs_a_minimum_effort():
    assert not build_result(50, 400, HISTORY[:1]).converged


def test_converged_ignores_a_degenerate_gain():
    assert build_result(5, 6000, [*HISTORY, HistoryEntry(5900, 19.0, -1.051, "shear")]).converged


def test_footnotes_give_the_gain_and_the_verdict():
    assert build_result(5, 6000).footnotes == [
        "6,000 evaluations in 20 s: 50.0 meV/atom below predict after 3,000 (exchange)",
        "Converged: 5 independent starts reached the first structure",
    ]


def test_plot_history_draws_the_lowest_enthalpy_until_the_end():
    (axes,) = build_result(5, 6000).plot_history().axes
    assert list(axes.lines[0].get_xdata()) == [100, 3000, 6000]
    assert axes.lines[0].get_ydata() == pytest.approx([50, 0, 0])
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["predict", "exchange"]
