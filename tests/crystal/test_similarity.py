import pytest
from ase.build import bulk

from ase_uflow.crystal.similarity import StructureFingerprint
from tests.helpers import build_quartz


def test_is_duplicate_of_accepts_supercell_of_mirror_image():
    mirror_image = build_quartz().repeat((1, 2, 1))
    mirror_image.positions *= -1
    assert StructureFingerprint(build_quartz(), 0).is_duplicate_of(StructureFingerprint(mirror_image, 0.004))


@pytest.mark.parametrize(
    ("other", "enthalpy"),
    [(bulk("Cu", a=3.6), 0.006), (bulk("Cu", a=3.7), 0), (bulk("Cu", "bcc", a=2.857), 0)],
    ids=["enthalpy", "volume", "geometry"],
)
def test_is_duplicate_of_rejects_different_structure(other, enthalpy):
    assert not StructureFingerprint(bulk("Cu", a=3.6), 0).is_duplicate_of(StructureFingerprint(other, enthalpy))


def test_is_polytype_of_requires_same_layer():
    zincblende = StructureFingerprint(bulk("ZnS", "zincblende", a=5.41), 0)
    assert zincblende.is_polytype_of(StructureFingerprint(bulk("ZnS", "wurtzite", a=3.82), 0.003))
    assert not zincblende.is_polytype_of(StructureFingerprint(bulk("ZnS", "rocksalt", a=5.41), 0.003))
