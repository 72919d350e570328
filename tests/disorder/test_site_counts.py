import numpy as np
import pytest

from ase_uflow.crystal.composition import parse_nominal_formula
from ase_uflow.disorder.request import DisorderRequest
from ase_uflow.disorder.site_counts import find_site_counts

from .helpers import build_perovskite


@pytest.mark.parametrize(
    ("sites", "max_atoms", "expected"),
    [
        (["La0.7Sr0.3"], 80, [7, 3, 10, 30]),
        (["La0.7Sr0.3"], 100, [14, 6, 20, 60]),  # the larger of two exact cells
        (["La0.7Sr0.3"], 49, [5, 2, 7, 21]),
        (["La0.999Sr0.001"], 40, [7, 1, 8, 24]),  # a trace element is never dropped
        (["La", "Mn", "O0.999"], 40, [8, 8, 23]),  # nor is the only defect
        (["La0.5Sr0.5", "Mn", "O0.999"], 40, [4, 4, 8, 24]),
        (["La", "Mn"], 80, [1, 1, 3]),
    ],
)
def test_find_site_counts_selects_nearest_composition(sites, max_atoms, expected):
    assert find_site_counts(build_perovskite(*sites), max_atoms)[0].element_counts.tolist() == expected


def test_find_site_counts_fills_every_site_of_random_crystals():
    rng = np.random.default_rng(0)
    for _ in range(40):
        first, second, third = rng.integers(1, 99, 3) / 100
        average = build_perovskite(f"La{first}Sr{1 - first:.2f}", f"Mn{second}La{(1 - second) / 2:.3f}", f"O{third}")
        for option in find_site_counts(average, 60):
            assert option.atom_count <= 60
            assert option.counts.min() >= 0
            assert option.element_counts.min() >= 1
            assert option.counts.sum(axis=1).tolist() == [option.copy_count * size for size in (1, 1, 3)]


def test_find_site_counts_names_smallest_sufficient_size():
    with pytest.raises(ValueError, match=r"^max_atoms must be at least 10 .*; got 9$"):
        find_site_counts(build_perovskite(), 9)


def test_find_site_counts_exceeds_default_size_if_necessary(monkeypatch):
    monkeypatch.setattr("ase_uflow.disorder.site_counts.DEFAULT_MAX_ATOMS", 5)
    assert find_site_counts(build_perovskite(), None)[0].atom_count == 10


def test_request_with_z_fixes_supercell_size():
    request = DisorderRequest(parse_nominal_formula("La0.7Sr0.3MnO3"), z_values=[4])
    assert [option.atom_count for option in request.find_site_counts(build_perovskite())] == [20]
    with pytest.raises(ValueError, match=r"^z must give a supercell with every element"):
        DisorderRequest(request.nominal, z_values=[1]).find_site_counts(build_perovskite())
