from collections import Counter

import numpy as np
import pytest

from ase_uflow.crystal.composition import parse_formula, parse_nominal_formula
from ase_uflow.crystal.elements import compute_element_descriptors
from ase_uflow.disorder.parents import PARENTS, enumerate_parents, enumerate_shared_site_parents

from .helpers import parse_site

POINTS = compute_element_descriptors()[:, :2]
DISTANCES = np.linalg.norm(POINTS[:, None] - POINTS, axis=2)


def find_parents(formula, expected):
    parents = enumerate_parents(parse_nominal_formula(formula), DISTANCES, 200)
    return [parent for parent in parents if parent.composition == parse_formula(expected)]


@pytest.mark.parametrize(
    ("formula", "parent_formula", "expected_sites"),
    [
        ("La0.7Sr0.3MnO3", "LaMnO3", ["La0.7Sr0.3", "Mn", "O"]),
        ("La0.7Sr0.3MnO3", "SrMnO3", ["La0.7Sr0.3", "Mn", "O"]),
        ("Zr0.92Y0.08O1.96", "ZrO2", ["Zr0.92Y0.08", "O0.98"]),
        ("Ti0.88N0.88", "TiN", ["Ti0.88", "N0.88"]),
        ("Ca0.7Fe1.3Si2O6", "CaFeSi2O6", ["Ca0.7Fe0.3", "Fe", "Si", "O"]),
        ("LiNi0.33Mn0.33Co0.33O2", "LiCoO2", ["Li", "Ni1/3Mn1/3Co1/3", "O"]),
        ("Rb0.3WO3", "RbW3O9", ["Rb0.9", "W", "O"]),
        ("K2Mg5Si12O30", "K3Mg5Si12O30", ["K2/3", "Mg", "Si", "O"]),
        ("Fe70Cr20Ni10", "Fe", ["Fe0.7Cr0.2Ni0.1"]),
    ],
)
def test_enumerate_parents_includes_expected_occupancies(formula, parent_formula, expected_sites):
    hosts = parse_formula(parent_formula).counts
    expected = [pytest.approx(parse_site(site)) for site in expected_sites]
    assert expected in [
        [parent.occupancies[host] for host in hosts] for parent in find_parents(formula, parent_formula)
    ]


def test_enumerate_parents_includes_interstitials():
    assert {8: pytest.approx(0.15)} in [parent.interstitials for parent in find_parents("La2NiO4.15", "La2NiO4")]


def test_enumerate_parents_conserves_random_formulas():
    rng = np.random.default_rng(0)
    for element_count in (2, 2, 3, 3, 4, 5, 9):
        numbers = rng.choice(range(3, 80), element_count, replace=False).tolist()
        amounts = {number: rng.integers(1, 300) / 100 for number in numbers}
        parents = enumerate_parents(parse_nominal_formula(amounts), DISTANCES, 200)
        assert parents
        for parent in parents:
            totals = Counter(parent.interstitials)
            for host, site in parent.occupancies.items():
                assert min(site.values()) > 0
                assert sum(site.values()) < 1 + 1e-9
                totals.update({number: value * parent.composition.counts[host] for number, value in site.items()})
            expected = {number: amount * parent.formula_count for number, amount in amounts.items()}
            assert dict(totals) == pytest.approx(expected, rel=1.1 * PARENTS.shared_tolerance)


def test_enumerate_shared_site_parents_has_no_vacancies():
    parents = enumerate_shared_site_parents(parse_nominal_formula("LiNiMnO4"), DISTANCES)
    assert parse_formula("LiMn2O4") in [parent.composition for parent in parents]
    assert sum(parent.is_ordered for parent in parents) == 1
    assert not any(parent.vacancies for parent in parents)
