import pytest

from ase_uflow import predict


@pytest.mark.parametrize(
    ("formula", "expected_symbols", "expected_sites"),
    [
        ("La0.7Sr0.3MnO3", {"R-3c"}, "La0.7Sr0.3"),
        ("LiNi0.8Mn0.1Co0.1O2", {"R-3m"}, "Ni0.8Mn0.1Co0.1"),
        ("Zr0.92Y0.08O1.96", {"P4_2/nmc", "Fm-3m"}, "Zr0.92Y0.08, O0.98"),
        ("YBa2Cu3O6.9", {"Pmmm"}, "O0.9"),  # the chain site is the only O site of multiplicity 1
        ("Fe0.95O", {"Fm-3m"}, "Fe0.95"),
        ("CoCrFeNi", {"Fm-3m"}, "Co0.25Cr0.25Fe0.25Ni0.25"),
    ],
)
def test_predict_ranks_known_average_structure_first(formula, expected_symbols, expected_sites):
    (row,) = predict(formula, disorder=True, top=1, max_atoms=40, workers=1).rows()
    assert row["spacegroup_symbol"] in expected_symbols
    assert set(row["partial_sites"].split(", ")) == set(expected_sites.split(", "))


@pytest.mark.parametrize(("formula", "expected"), [("CoCrFeNi", True), ("LiNiMnO4", True), ("FeTiO3", False)])
def test_predict_says_how_to_ask_for_likelier_shared_sites(formula, expected):
    assert ("disorder=True" in repr(predict(formula, n=1, top=1, workers=1))) is expected
