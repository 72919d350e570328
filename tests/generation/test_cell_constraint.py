import numpy as np
import pytest

from ase_uflow.generation.cell_constraint import enumerate_lattices, parse_cell, transform_to_input_cell

CUBIC = (4, 4, 4, 90, 90, 90)


def test_parse_cell_returns_right_handed_vectors():
    assert np.linalg.det(parse_cell(np.diag([3, 4, -5]))) == pytest.approx(60)


@pytest.mark.parametrize(
    ("cell", "expected_copy_counts"),
    [
        ((4, 5, 6, 80, 98, 105), [1]),
        ((4, 5, 6, 90, 104, 90), [1, 2, 2, 2]),
        ((4, 4, 9, 90, 90, 120), [1, 2, 2, 2, 3]),
        (CUBIC, [1, 2, 2, 2, 2, 4]),
    ],
)
def test_enumerate_lattices_lists_allowed_centrings(cell, expected_copy_counts):
    lattices = enumerate_lattices(cell)
    assert [lattices[0].volume / lattice.volume for lattice in lattices] == pytest.approx(expected_copy_counts)


def test_group_weights_exclude_groups_of_higher_symmetry():
    weights = enumerate_lattices((4, 4, 6, 90, 90, 90))[0].group_weights
    assert weights[221] == 0
    assert weights[136] > weights[62] > weights[1] > 0


def test_fit_rejects_lattice_without_required_symmetry(tables):
    assert enumerate_lattices((4, 4, 6, 90, 90, 90))[0].fit(4.5 * np.eye(3), 221, tables) is None


def test_transform_to_input_cell_fills_face_centred_cell(tables):
    fit = enumerate_lattices(CUBIC)[-1].fit(4.2 * tables.basis[225], 225, tables)
    cell, fractional = transform_to_input_cell(fit, fit.cell, np.zeros((1, 3)))
    np.testing.assert_allclose(cell, 4 * np.eye(3), atol=1e-9)
    assert sorted(fractional.tolist()) == [[0, 0, 0], [0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]]
