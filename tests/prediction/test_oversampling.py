import pytest

from ase_uflow.prediction.oversampling import select_dense_structures
from tests.search.builders import build_copper


def test_select_dense_structures_fills_the_second_half_by_volume():
    structures = [build_copper(scale=scale) for scale in (1.3, 1.2, 0.9, 1.0)]
    assert select_dense_structures(structures, 2, 50) == [structures[0], structures[2]]


@pytest.mark.parametrize(
    ("pressure_gpa", "limit_cost", "expected_count"), [(2, True, 6), (200, True, 4), (200, False, 6)]
)
def test_select_dense_structures_drops_improbable_large_cells(pressure_gpa, limit_cost, expected_count):
    structures = [build_copper().repeat(3) for _ in range(6)]
    for atoms, group in zip(structures, [1, 1, 1, 1, 225, 1], strict=True):
        atoms.info["uflow_spacegroup"] = group
    assert len(select_dense_structures(structures, 6, pressure_gpa, limit_cost=limit_cost)) == expected_count
