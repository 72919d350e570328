import numpy as np
import pytest

from ase_uflow.crystal.matching import MatchTolerances, find_lattice_mappings, iter_mismatches, reduce_cell
from ase_uflow.crystal.symmetry.detection import to_spglib_cell
from tests.helpers import build_random_crystal

TOLERANCES = MatchTolerances(length_fraction=0.2, angle_degrees=6, rms_displacement=0.2, max_displacement=0.3)


@pytest.mark.parametrize(("lengths", "expected_count"), [([2, 2, 2], 48), ([1, 1, 1.2], 48), ([1, 1, 1.4], 0)])
def test_find_lattice_mappings_applies_length_tolerance_at_equal_volume(lengths, expected_count):
    assert len(find_lattice_mappings(np.diag(lengths), np.eye(3), TOLERANCES)) == expected_count


@pytest.mark.parametrize("group", [1, 2, 14, 62, 141, 166, 194, 205])
def test_iter_mismatches_recovers_displacements_in_any_setting(group):
    rng = np.random.default_rng(group)
    reference = lattice, fractional, numbers = reduce_cell(to_spglib_cell(build_random_crystal(group, rng)))
    spacing = np.cbrt(abs(np.linalg.det(lattice)) / len(numbers))
    noise = rng.normal(0, 0.02, fractional.shape)
    positions = fractional @ lattice + spacing * noise + rng.normal(size=3)
    cell = (np.eye(3) + np.triu(rng.integers(-2, 3, (3, 3)), 1)) @ lattice
    transformation, order = -1.3 * np.linalg.qr(rng.normal(size=(3, 3)))[0], rng.permutation(len(numbers))
    crystal = reduce_cell((cell @ transformation, positions[order] @ np.linalg.inv(cell), numbers[order]))
    assert min(iter_mismatches(crystal, reference, TOLERANCES)) == pytest.approx(np.sqrt(noise.var(axis=0).sum()))


def test_iter_mismatches_distinguishes_species():
    fractional = np.array([[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]])
    first, second = ((np.eye(3), fractional, np.array(species)) for species in ([1, 2, 3, 3, 3], [2, 1, 3, 3, 3]))
    assert min(iter_mismatches(first, first, TOLERANCES)) == pytest.approx(0)
    assert not list(iter_mismatches(first, second, TOLERANCES))


def test_iter_mismatches_pairs_each_atom_once():
    species = np.array([1, 2, 2])
    reference = np.eye(3), np.array([[0, 0, 0], [0.3, 0, 0], [0.35, 0, 0]]), species
    crystal = np.eye(3), np.array([[0, 0, 0], [0.32, 0, 0], [0.5, 0.5, 0.5]]), species
    assert not list(iter_mismatches(crystal, reference, TOLERANCES))
