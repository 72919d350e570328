import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.spacegroup import crystal

from ase_uflow.crystal.average import AverageCrystal
from ase_uflow.crystal.composition import parse_formula, parse_nominal_formula
from ase_uflow.disorder.averaging import AverageFingerprint, build_average_crystal
from ase_uflow.disorder.completion import iter_completed_crystals
from ase_uflow.disorder.interstitials import add_parent_interstitials
from ase_uflow.disorder.parents import Parent
from ase_uflow.disorder.site_preferences import distribute_occupancies

from .helpers import FCC_CELL, PEROVSKITE_SITES, build_average, build_perovskite, parse_site

SIMILAR_ELEMENTS = np.zeros((119, 119))
HEUSLER = crystal(
    ["Co", "Fe", "Ni"], [(0.25, 0.25, 0.25), (0, 0, 0), (0.5, 0.5, 0.5)], spacegroup=225, cellpar=[5.7] * 3
)


def make_ordered_parent(formula):
    composition = parse_formula(formula)
    return Parent(composition, {number: {number: 1.0} for number in composition.counts}, 1)


def test_build_average_crystal_merges_similar_hosts():
    average = build_average_crystal(
        make_ordered_parent("Co2FeNi"), HEUSLER, parse_nominal_formula("Co2FeNi"), SIMILAR_ELEMENTS
    )
    assert average.spacegroup == (229, "Im-3m")
    assert [average.get_site(index) for index in range(len(average))] == [parse_site("Co0.5Fe0.25Ni0.25")]


@pytest.mark.parametrize("distances", [SIMILAR_ELEMENTS + 1, None], ids=["dissimilar", "fixed symmetry"])
def test_build_average_crystal_keeps_order(distances):
    average = build_average_crystal(
        make_ordered_parent("Co2FeNi"), HEUSLER, parse_nominal_formula("Co2FeNi"), distances
    )
    assert average.spacegroup == (225, "Fm-3m")
    assert not average.partial_mask.any()


def test_build_average_crystal_keeps_similar_hosts_on_inequivalent_sites():
    atoms, nominal = (
        Atoms("LaMnO3", scaled_positions=PEROVSKITE_SITES, cell=[3.9] * 3, pbc=True),
        parse_nominal_formula("LaMnO3"),
    )
    assert not build_average_crystal(make_ordered_parent("LaMnO3"), atoms, nominal, SIMILAR_ELEMENTS).partial_mask.any()


def test_fingerprint_ignores_scale_but_not_majority_elements():
    fingerprint = AverageFingerprint(build_perovskite())
    assert fingerprint.is_duplicate_of(AverageFingerprint(build_perovskite(edge=4.2)))
    assert not fingerprint.is_duplicate_of(AverageFingerprint(build_perovskite("Mn", "La0.7Sr0.3")))


def build_tetragonal_perovskite(anion_site):
    return build_average(np.diag([3.8, 3.8, 4.3]), PEROVSKITE_SITES, ["Sr", "Fe", *[anion_site] * 3])


def make_apical_energy_function(apical_energy):
    """Return energies in which an O atom on the apical site, at z = 0, costs `apical_energy` eV."""

    def compute_energies(structures):
        counts = [((atoms.numbers == 8) & (atoms.positions[:, 2] < 0.1)).sum() for atoms in structures]
        return apical_energy * np.array(counts)

    return compute_energies


@pytest.mark.parametrize(
    ("anion_site", "apical_energy", "expected_apical", "expected_equatorial"),
    [
        ("O0.9", 2.0, "O0.7", "O"),
        ("O0.9", -2.0, "O", "O0.85"),
        ("O0.9", 0.0, "O0.9", "O0.9"),
        ("O0.9", np.nan, "O0.9", "O0.9"),
        ("O0.8F0.2", 2.0, "O0.4F0.6", "O"),
    ],
)
def test_distribute_occupancies_follows_energies(anion_site, apical_energy, expected_apical, expected_equatorial):
    average = distribute_occupancies(
        build_tetragonal_perovskite(anion_site), make_apical_energy_function(apical_energy)
    )
    assert average.get_site(2) == pytest.approx(parse_site(expected_apical))
    assert average.get_site(3) == pytest.approx(parse_site(expected_equatorial))


def test_distribute_occupancies_conserves_amounts_beyond_one_orbit():
    initial = build_tetragonal_perovskite("O0.55F0.45")
    average = distribute_occupancies(initial, make_apical_energy_function(2.0))
    assert average.amounts == pytest.approx(initial.amounts)
    assert average.occupancies.sum(axis=1) == pytest.approx(1)


def add_hydrogen(amount, compute_energies=None):
    parent = Parent(parse_formula("Pd"), {46: {46: 1.0}}, 1, interstitials={1: amount})
    metal = build_average_crystal(parent, bulk("Pd", a=4), parse_nominal_formula({"Pd": 1, "H": amount}), None)
    return add_parent_interstitials(metal, parent, compute_energies)


def test_add_parent_interstitials_selects_largest_sufficient_voids():
    octahedral, tetrahedral = add_hydrogen(0.6), add_hydrogen(1.5)
    assert octahedral.spacegroup == (225, "Fm-3m")
    assert octahedral.format_partial_sites() == "H0.6"
    assert tetrahedral.format_partial_sites() == "H0.75"


def test_add_parent_interstitials_selects_lowest_energy():
    def compute_distances(structures):
        return np.array([atoms.get_distance(0, 1, mic=True) for atoms in structures])

    assert add_hydrogen(0.6, compute_distances).format_partial_sites() == "H0.3"


def test_add_parent_interstitials_rejects_crystal_without_room():
    parent = Parent(parse_formula("Cu"), {29: {29: 1.0}}, 1, interstitials={55: 0.1})
    with pytest.raises(ValueError, match="room for its interstitials; got Cs in Cu"):
        add_parent_interstitials(build_average(FCC_CELL, [[0, 0, 0]], ["Cu"]), parent, None)


def test_iter_completed_crystals_disorders_ordered_vacancies():
    atoms = Atoms("NaWO3", scaled_positions=PEROVSKITE_SITES, cell=[3.8] * 3, pbc=True).repeat((2, 1, 1))
    del atoms[0]
    (completed,) = iter_completed_crystals(AverageCrystal.from_atoms(atoms))
    assert completed.spacegroup == (221, "Pm-3m")
    assert completed.format_partial_sites() == "Na0.5"


def test_iter_completed_crystals_yields_nothing_for_full_sites():
    assert list(iter_completed_crystals(build_perovskite("La"))) == []
