from collections import Counter

import numpy as np
import pytest
from ase.build import bulk

from ase_uflow.generation.request import make_request
from ase_uflow.global_search.planner import INITIAL_SHARES, Planner
from ase_uflow.global_search.tasks import Task, copy_candidate, run_task, summarize_trial
from tests.search.builders import build_copper, create_emt_context, create_relaxed_pool


def create_planner(generator, **constraints):
    request, context = make_request("Cu3Au", generator.metadata, **constraints), create_emt_context(fmax=0.02)
    atoms = bulk("Cu", "bcc", a=3.0, cubic=True).repeat((2, 1, 1))
    atoms.symbols[0] = "Au"
    planner = Planner(request, generator.model, context, top_count=5)
    planner.start_population(create_relaxed_pool([atoms]).candidates, [])
    return planner, request, context


@pytest.mark.parametrize("origin", INITIAL_SHARES)
def test_run_task_gives_relaxed_structures_of_the_request_from_every_source(generator, monkeypatch, origin):
    planner, request, context = create_planner(generator, z=2)
    monkeypatch.setattr(planner, "select_origin", lambda: origin)
    plan = planner.plan_task(np.random.default_rng(0))
    references = [copy_candidate(member, count=0) for member in plan.references]
    experience = plan.experience._replace(visited=plan.experience.visited[:0])  # a mutation may return to its parent
    task = Task(0, plan.create_source, references, experience, request, context, lambda: generator, 12, np.inf)
    result = run_task(task)
    assert 0 < result.evaluation_count <= 12 + 10  # symmetrization finishes its relaxations
    for candidate in result.candidates:
        assert candidate.origin == origin
        assert bool(candidate.count) == (origin in ("known type", "new label", "random"))
        assert candidate.initial_atoms.symbols.formula.count() == {"Cu": 6, "Au": 2}
    assert run_task(task._replace(deadline=0)).evaluation_count == 0


def test_run_task_does_not_relax_a_visited_structure_again(generator, monkeypatch):
    planner, request, context = create_planner(generator, z=1, spacegroup=221)
    monkeypatch.setattr(planner, "select_origin", lambda: "random")
    evaluation_counts = []
    for index in range(4):
        planner.pool.lowest.count = 100  # until it has enough hits, the lowest structure may be revisited
        plan = planner.plan_task(np.random.default_rng(index))
        references = [copy_candidate(member, count=0) for member in plan.references]
        task = Task(0, plan.create_source, references, plan.experience, request, context, lambda: generator, 50, np.inf)
        planner.record_result(plan, result := run_task(task))
        evaluation_counts.append(result.evaluation_count)
    assert evaluation_counts[0] > 0
    assert evaluation_counts[-1] == 0


def test_select_origin_favours_the_source_that_yields(generator):
    planner, counts = create_planner(generator)[0], Counter()
    for _ in range(300):
        counts[origin := planner.select_origin()] += 1
        planner.statistics[origin].effort += 1000
        planner.statistics[origin].task_count += 1
        planner.statistics[origin].total_yield += origin == "shear"
    assert counts["shear"] > 2 * counts["relocation"]
    assert set(counts) == set(INITIAL_SHARES)


def test_summarize_trial_rejects_only_a_hopeless_relaxation():
    context = create_emt_context()
    (lowest,) = create_relaxed_pool([build_copper("fcc")]).candidates
    hopeless, strained = trials = context.create_candidates(
        [build_copper("sc"), build_copper("fcc", scale=1.08)], "test"
    )
    context.relax_candidates(trials, 1)
    assert summarize_trial(hopeless, lowest.enthalpy).optimistic_score < 0
    assert strained.enthalpy > lowest.enthalpy + 0.2
    assert summarize_trial(strained, lowest.enthalpy).optimistic_score > 0
