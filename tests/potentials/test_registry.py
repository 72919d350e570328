import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from ase_uflow import relax
from ase_uflow.calculators import by_name, chgnet, resolve_potential
from ase_uflow.potentials.base import Configuration
from ase_uflow.potentials.registry import (
    POTENTIALS,
    RegistryEntry,
    get_potential_name,
    get_registry_entry,
    validate_elements,
    validate_potential,
)


@pytest.mark.parametrize("element", ["Am", "Ra", "Po"])
def test_relax_rejects_unsupported_element(element):
    with pytest.raises(ValueError, match=f"elements must be supported by .*; got {element}$"):
        relax([bulk(element, "fcc", a=4.9)])


@pytest.mark.parametrize("name", ["chgnet-r2scan", "chgnet-r2scan-d3"])
def test_relax_rejects_ytterbium_for_r2scan_weights(name):
    with pytest.raises(ValueError, match=rf"supported by {name} .*; got Yb\. Use one of chgnet, chgnet-d3, nequix-oam"):
        relax([bulk("Yb")], calculator=name)


def test_detect_spurious_minimum_does_not_load_r2scan_weights_for_ytterbium():
    calculator = chgnet()
    assert calculator.detect_spurious_minimum(Configuration.from_atoms(bulk("YbO", "rocksalt", a=2.6))) is None
    assert "_cross_check_calculator" not in vars(calculator)


def test_validate_elements_accepts_any_element_for_ase_calculator():
    validate_elements(EMT(), [95])


def test_format_elements_lists_range_and_exceptions():
    assert POTENTIALS["chgnet"].format_elements() == "H to Pu, except Po, At, Rn, Fr, Ra"
    assert RegistryEntry("module:Class", elements=frozenset({6, 7, 8})).format_elements() == "C to O"


@pytest.mark.parametrize("potential", ["mace", EMT, None, 3], ids=str)
def test_validate_potential_names_parameter_and_value(potential):
    with pytest.raises(ValueError, match=r"^ranker must be one of 'chgnet', .* or an ASE calculator") as raised:
        validate_potential(potential, "ranker")
    assert str(raised.value).endswith(f"; got {potential!r}")


def test_by_name_rejects_unknown_name():
    with pytest.raises(ValueError, match=r"name must be one of 'chgnet', .*; got 'mace'"):
        by_name("mace")


def test_resolve_potential_returns_potential_unchanged():
    for potential in chgnet(), resolve_potential(EMT()):
        validate_potential(potential)
        assert resolve_potential(potential) is potential


def test_resolve_potential_keeps_name_of_ase_calculator():
    potential = resolve_potential(EMT())
    assert get_potential_name(potential) == "emt"
    assert get_registry_entry(potential) is None


def test_is_equivalent_distinguishes_potentials():
    assert chgnet().is_equivalent(by_name("chgnet"))
    assert not chgnet().is_equivalent(by_name("chgnet-d3"))
    assert not chgnet().is_equivalent(resolve_potential(EMT()))
