import pytest
from ase.build import bulk

from ase_uflow.search.symmetrization import relax_in_higher_symmetry, symmetrize_candidates
from tests.search.builders import build_copper, create_emt_context, create_relaxed_pool


@pytest.fixture
def tetragonal():
    """A candidate that has relaxed to fcc under tetragonal symmetry."""
    return create_relaxed_pool([bulk("Cu", "bct", a=2.45, c=3.8)]).candidates[0]


def test_relax_in_higher_symmetry_returns_distinct_symmetries(tetragonal):
    (cubic,) = create_relaxed_pool([build_copper()]).candidates
    requests = [(cubic.relaxation, [0.1]), (tetragonal.relaxation, [0.1, 0.05, 1e-8])]
    from_cubic, (raised,) = relax_in_higher_symmetry(requests, create_emt_context())
    assert from_cubic == []
    assert len(raised.symmetry) == 48
    assert raised.is_converged
    assert tetragonal.operation_count == 16


def test_symmetrize_candidates_carries_over_the_history(tetragonal):
    decrease, step_count = tetragonal.enthalpy_decrease, tetragonal.relaxation.step_count
    symmetrize_candidates([tetragonal], create_emt_context())
    assert tetragonal.is_symmetrized
    assert tetragonal.operation_count == 48
    assert tetragonal.enthalpy_decrease == pytest.approx(decrease, abs=1e-4)
    assert tetragonal.relaxation.previous_step_count == step_count


def test_symmetrize_candidates_rejects_a_higher_enthalpy(tetragonal):
    tetragonal.relaxation.enthalpy_history[-1] -= 0.01
    symmetrize_candidates([tetragonal], create_emt_context())
    assert tetragonal.is_symmetrized
    assert tetragonal.operation_count == 16
