import numpy as np
import pytest
from ase.build import bulk
from ase.spacegroup import crystal

from ase_uflow.crystal.classification import classify_structure, identify_structure_type
from tests.helpers import build_quartz, build_rutile


@pytest.mark.parametrize(
    ("atoms", "number", "structure_type"),
    [
        (bulk("KF", "rocksalt", a=5.35, cubic=True), 225, "rock salt"),
        (build_rutile(), 136, "rutile"),
        (build_quartz(), 154, "quartz"),
    ],
)
def test_classify_structure_identifies_prototype(atoms, number, structure_type):
    entries = classify_structure(atoms)
    assert entries["spacegroup_number"] == number
    assert entries["structure_type"] == structure_type
    assert entries["dimensionality"] == 3


@pytest.mark.parametrize(("exact", "symbol", "symprec"), [(False, "Im-3m", 0.1), (True, "I4/mmm", 0.01)])
def test_classify_structure_reports_tolerance_of_group(exact, symbol, symprec):
    atoms = bulk("Fe", cubic=True)
    atoms.set_cell(atoms.cell.array * [1, 1, 1.015], scale_atoms=True)
    entries = classify_structure(atoms, exact=exact)
    assert entries["spacegroup_symbol"] == symbol
    assert entries["symprec"] == symprec


def build_crystal(symbols, group, lengths, sites, setting=1):
    angles = [90, 90, 120 if 143 <= group <= 194 else 90]
    return crystal(symbols.split(), sites, spacegroup=group, cellpar=[*lengths, *angles], setting=setting)


def build_garnet():
    sites = [(0.125, 0, 0.25), (0, 0, 0), (0.375, 0, 0.25), (-0.031, 0.051, 0.149)]
    return build_crystal("Y Al Al O", 230, [12.0] * 3, sites)


def build_211_phase(symbols, lengths, z):
    """Return a crystal with the sites of Cr2AlC, whose roles are in the order Cr, Al, C."""
    return build_crystal(symbols, 194, lengths, [(1 / 3, 2 / 3, z), (1 / 3, 2 / 3, 0.75), (0, 0, 0)])


def build_cubic_perovskite(symbols, length):
    return build_crystal(symbols, 221, [length] * 3, [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0)])


# fmt: off
NAMED_CRYSTALS = {
    "Fe3O4": ("spinel", lambda: build_crystal(
        "Fe Fe O", 227, [8.39] * 3, [(0.125, 0.125, 0.125), (0.5, 0.5, 0.5), (0.255, 0.255, 0.255)], setting=2)),
    "Y3Al5O12": ("garnet", build_garnet),
    "In2O3": ("bixbyite", lambda: build_crystal(
        "In In O", 206, [10.12] * 3, [(0.25, 0.25, 0.25), (0.466, 0, 0.25), (0.391, 0.155, 0.382)])),
    "Ca5P3O12F": ("apatite", lambda: build_crystal(
        "Ca Ca P O O O F", 176, [9.37, 9.37, 6.88],
        [(1 / 3, 2 / 3, 0.001), (0.242, 0.993, 0.25), (0.398, 0.369, 0.25), (0.326, 0.484, 0.25), (0.588, 0.467, 0.25),
         (0.342, 0.257, 0.07), (0, 0, 0.25)])),
    "LiTi2P3O12": ("NASICON", lambda: build_crystal(
        "Li Ti P O O", 167, [8.51, 8.51, 20.85],
        [(0, 0, 0), (0, 0, 0.142), (0.290, 0, 0.25), (0.185, 0.996, 0.19), (0.189, 0.165, 0.081)])),
    "Cu2ZnSnSe4": ("kesterite", lambda: build_crystal(
        "Cu Cu Zn Sn Se", 82, [5.69, 5.69, 11.35],
        [(0, 0, 0), (0, 0.5, 0.25), (0, 0.5, 0.75), (0, 0, 0.5), (0.756, 0.757, 0.872)])),
    "TiO2-I41/amd": ("anatase", lambda: build_crystal("Ti O", 141, [3.785, 3.785, 9.51], [(0, 0, 0), (0, 0, 0.208)])),
    "TiO2-Pbca": ("brookite", lambda: build_crystal(
        "Ti O O", 61, [9.17, 5.45, 5.14], [(0.129, 0.097, 0.863), (0.010, 0.149, 0.184), (0.231, 0.111, 0.537)])),
    "K2NiF4": ("Ruddlesden-Popper (n=1)", lambda: build_crystal(
        "K Ni F F", 139, [4.01, 4.01, 13.08], [(0, 0, 0.354), (0, 0, 0), (0, 0.5, 0), (0, 0, 0.153)])),
    "LiCoO2": ("NaFeO2", lambda: build_crystal(
        "Li Co O", 166, [2.82, 2.82, 14.05], [(0, 0, 0), (0, 0, 0.5), (0, 0, 0.24)])),
    "PdCoO2": ("delafossite", lambda: build_crystal(
        "Pd Co O", 166, [2.83, 2.83, 17.74], [(0, 0, 0), (0, 0, 0.5), (0, 0, 0.111)])),
    "LiCoO2-P63/mmc": ("beta RbScO2", lambda: build_211_phase("O Li Co", [2.83, 2.83, 10.0], 0.1)),
    "Ti2AlN": ("Cr2AlC", lambda: build_211_phase("Ti Al N", [2.99, 2.99, 13.6], 0.085)),
    "KMgF3": ("perovskite", lambda: build_cubic_perovskite("K Mg F", 3.99)),
    "Fe4N": ("antiperovskite", lambda: build_cubic_perovskite("Fe N Fe", 3.8)),
    "Na2S": ("antifluorite", lambda: bulk("SNa2", "fluorite", a=6.53)),
    "CoSi2": ("fluorite", lambda: bulk("CoSi2", "fluorite", a=5.36)),
    "CuZn": ("CsCl", lambda: bulk("CuZn", "cesiumchloride", a=2.95)),
    "Ar": ("fcc", lambda: bulk("Ar")),
    "In": ("In", lambda: bulk("In")),
}
# fmt: on


@pytest.mark.parametrize("formula", NAMED_CRYSTALS)
def test_classify_structure_names_common_types(formula):
    expected_type, build = NAMED_CRYSTALS[formula]
    assert classify_structure(build())["structure_type"] == expected_type


def test_classify_structure_gives_no_ionic_name_to_intermetallic_compound():
    assert "structure_type" not in classify_structure(build_cubic_perovskite("Y Pd Cu", 4.3))


def test_identify_structure_type_ignores_cell_origin_and_atom_order():
    rng = np.random.default_rng(0)
    atoms = build_garnet()[rng.permutation(160)]
    atoms.set_cell([[1, 1, 0], [0, 1, 2], [0, 0, 1]] @ atoms.cell.array)
    atoms.translate(rng.normal(size=3))
    assert identify_structure_type(atoms, 230) == "garnet"


def test_identify_structure_type_rejects_other_coordinates_on_same_sites():
    sites = [(0.125, 0, 0.25), (0, 0, 0), (0.375, 0, 0.25), (0.07, 0.11, 0.2)]
    assert identify_structure_type(build_crystal("Y Al Al O", 230, [12.0] * 3, sites), 230) is None
