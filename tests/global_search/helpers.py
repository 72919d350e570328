"""Searches with EMT and small batches, which take a fraction of a second."""

from dataclasses import replace

from ase.calculators.emt import EMT

from ase_uflow import search_structures
from ase_uflow.global_search import cell_weights, driver, planner
from ase_uflow.search import denoising, label_sources, mutations, surrogate, trials


def shrink_batches(monkeypatch):
    for source_type in label_sources.FlowSource, label_sources.RandomSource:
        monkeypatch.setattr(source_type, "label_count", 8)
    small_trials = replace(trials.TRIALS, mismatch_step_count=10, surrogate_step_count=10, refined_count=1)
    monkeypatch.setattr(trials, "TRIALS", replace(small_trials, max_candidate_count=3))
    monkeypatch.setattr(mutations, "MUTATIONS", replace(mutations.MUTATIONS, trial_count=6, max_doubled_atoms=4))
    monkeypatch.setattr(surrogate, "SURROGATE", replace(surrogate.SURROGATE, min_sample_count=10, direction_count=4))
    monkeypatch.setattr(driver, "DRIVER", replace(driver.DRIVER, max_task_evaluations=12, min_task_evaluations=6))
    monkeypatch.setattr(denoising, "SAMPLE_COUNT", 4)
    monkeypatch.setattr(cell_weights, "CELL_WEIGHTS", replace(cell_weights.CELL_WEIGHTS, max_known_types=12))
    monkeypatch.setattr(planner, "PLANNER", replace(planner.PLANNER, known_types_per_task=6))


def search_alloy(formula="Cu3Au", **arguments):
    defaults = {"relaxer": EMT(), "n": 2, "z": 1, "top": 2, "max_evaluations": 60}
    return search_structures(formula, **defaults | arguments)


def get_enthalpies(structures):
    return [atoms.info["enthalpy_per_atom"] for atoms in structures]
