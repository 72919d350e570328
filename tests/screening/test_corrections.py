import pytest
from ase.atoms import Atoms
from ase.build import bulk

from ase_uflow.screening.corrections import compute_correction


def build_barium_dioxide(oxygen_distance):
    return Atoms("BaO2", [(2.5, 2.5, 2.5), (0, 0, 0), (0, 0, oxygen_distance)], cell=[5, 5, 5], pbc=True)


# The expected values are from Wang et al., Scientific Reports 11, 15496 (2021), in eV for each corrected atom.
@pytest.mark.parametrize(
    ("atoms", "expected"),
    [
        (bulk("Fe"), 0),
        (bulk("FeAl", "cesiumchloride", a=2.9), 0),
        (bulk("MgO", "rocksalt", a=4.2, cubic=True), -0.687 / 2),
        (bulk("FeO", "rocksalt", a=4.3), (-0.687 - 2.256) / 2),
        (bulk("FeS", "rocksalt", a=5.0), -0.503 / 2),  # U applies only to oxides and fluorides
        (bulk("NiF2", "fluorite", a=4.8), (-2 * 0.462 - 2.541) / 3),
        (bulk("LiH", "rocksalt", a=4.1), -0.179 / 2),
        (bulk("HCl", "rocksalt", a=3.5), -0.614 / 2),  # H is the cation
    ],
)
def test_compute_correction_matches_published_values(atoms, expected):
    assert compute_correction(atoms) == pytest.approx(expected)


@pytest.mark.parametrize(("oxygen_distance", "expected"), [(2.5, -0.687), (1.5, -0.465), (1.3, -0.161)])
def test_compute_correction_distinguishes_oxide_peroxide_and_superoxide(oxygen_distance, expected):
    assert compute_correction(build_barium_dioxide(oxygen_distance)) == pytest.approx(expected * 2 / 3)
