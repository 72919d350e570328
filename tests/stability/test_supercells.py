import numpy as np
import pytest

from ase_uflow.crystal.lattice import reduce_lattice
from ase_uflow.crystal.symmetry.tolerances import EXACT_SYMPREC
from ase_uflow.potentials.base import Configuration
from ase_uflow.relaxation.constraints import impose_symmetry
from ase_uflow.stability.supercells import find_commensurate_supercell, parse_supercell, select_supercell
from tests.helpers import build_random_crystal

from .helpers import build_cubic_titanate


@pytest.mark.parametrize("group", [1, 2, 12, 14, 38, 63, 70, 72, 123, 139, 166, 194, 196, 204])
def test_select_supercell_separates_images_and_keeps_point_group(group):
    primitive = Configuration(
        *impose_symmetry(build_random_crystal(group, np.random.default_rng(group)), EXACT_SYMPREC)
    )
    matrix = select_supercell(primitive)
    rotations = matrix @ primitive.symmetry.rotations @ np.linalg.inv(matrix)
    assert np.linalg.det(matrix) > 0
    assert np.linalg.norm(reduce_lattice(matrix @ primitive.atoms.cell.array), axis=1).min() >= 10
    np.testing.assert_allclose(rotations, np.rint(rotations), atol=1e-9)


def test_select_supercell_uses_centring_and_holds_zone_boundary():
    matrix = select_supercell(Configuration(*impose_symmetry(build_cubic_titanate("Sr"), EXACT_SYMPREC)))
    assert np.linalg.det(matrix) == pytest.approx(16)
    assert not (matrix % 2).any()


@pytest.mark.parametrize(("qpoint", "copy_count"), [((0, 0, 0), 1), ((0.5, 0.5, 0.5), 2), ((1 / 3, -0.5, 0.25), 12)])
def test_find_commensurate_supercell_returns_one_period(qpoint, copy_count):
    matrix = find_commensurate_supercell(np.array(qpoint), np.diag([3.0, 4, 5]))
    assert np.linalg.det(matrix) == pytest.approx(copy_count)
    np.testing.assert_allclose(matrix @ qpoint, np.rint(matrix @ qpoint), atol=1e-9)


@pytest.mark.parametrize("supercell", [2, (2, 2, 2), np.diag([2, 2, 2])])
def test_parse_supercell_accepts_equivalent_forms(supercell):
    np.testing.assert_array_equal(parse_supercell(supercell, 1), 2 * np.eye(3))


@pytest.mark.parametrize("supercell", [0, 2.5, True, "2", (2, 2), (-1, -1, 2), [[1, 0], [1]], np.ones((3, 3), int), 20])
def test_parse_supercell_rejects_invalid_value(supercell):
    with pytest.raises(ValueError, match="supercell must"):
        parse_supercell(supercell, 1)
