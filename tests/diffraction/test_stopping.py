from typing import Any, NamedTuple

import pytest

from ase_uflow.diffraction.stopping import SolveSchedule


class FakeCandidate(NamedTuple):
    origin: str
    fit: float


class FakeSource:
    """Proposes one batch of one candidate for each of `fits`."""

    def __init__(self, origin, fits):
        self.batches = iter([[FakeCandidate(origin, fit)] for fit in fits])

    def propose_candidates(self, pool):
        return next(self.batches, None)

    def start_relaxations(self, pool):
        pass


class FakeLoop:
    """Ranks candidates by their fit, in place of both the loop and its scorer."""

    def __init__(self, pattern):
        self.pool, self.scorer, self.pattern = [], self, pattern

    def add_candidates(self, candidates):
        self.pool += candidates

    def refine_best_matches(self):
        return True

    def rank_refined(self, pool):
        return sorted(pool, key=lambda candidate: -candidate.fit)


@pytest.mark.parametrize(
    ("generator_fits", "fallback_fits", "expected_origins"),
    [
        pytest.param([0.98, 0.5], [0.5], "generator", id="excellent_fit"),
        pytest.param([0.93, 0.5, 0.5], [0.5], "generator relaxed generator subgroup", id="good_fit"),
        pytest.param([0.86, 0.5, 0.5], [0.5], "generator relaxed generator indexed subgroup", id="unchanged_best"),
        pytest.param([0.5, 0.86, 0.98, 0.5], [0.5], "generator relaxed generator generator", id="changed_best"),
        pytest.param([0.5], [0.6, 0.93, 0.5], "generator relaxed indexed indexed subgroup", id="good_fallback"),
    ],
)
def test_run_search_queries_sources_until_fit_suffices(
    monkeypatch, rutile_pattern, generator_fits, fallback_fits, expected_origins
):
    monkeypatch.setattr(SolveSchedule, "is_accepted", lambda _, candidate, min_fit: candidate.fit >= min_fit)
    loop: Any = FakeLoop(rutile_pattern)
    sources: Any = (
        FakeSource("generator", generator_fits),
        FakeSource("relaxed", [0.1]),
        [FakeSource("indexed", fallback_fits)],
        FakeSource("subgroup", [0.1]),
    )
    SolveSchedule(loop, *sources).run_search()
    assert [candidate.origin for candidate in loop.pool] == expected_origins.split()
