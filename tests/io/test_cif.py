import re

import gemmi
import numpy as np
import pytest
from ase.geometry import cell_to_cellpar

from ase_uflow import read_structures
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.crystal.symmetry.symbols import parse_spacegroup
from ase_uflow.io.cif import CELL_TAGS, read_cif
from ase_uflow.io.readers import read_records
from ase_uflow.io.validation import InvalidStructureError

CUBIC_CELL = [5.43, 5.43, 5.43, 90, 90, 90]
ORIGIN_2_SITE = "Si1 0.125 0.125 0.125"


def format_cif(cell_parameters, symbol, sites, extra_lines=()):
    lines = ["data_x", *(f"{tag} {value}" for tag, value in zip(CELL_TAGS, cell_parameters, strict=True))]
    lines += [f"_symmetry_space_group_name_H-M '{symbol}'", *extra_lines]
    return "\n".join([*lines, "loop_ _atom_site_label", *(f"_atom_site_fract_{axis}" for axis in "xyz"), *sites])


def test_read_cif_expands_settings_from_symbol_alone():
    rng = np.random.default_rng(0)
    for group in list(gemmi.spacegroup_table_itb())[::3]:
        rotations = np.array([operation.float_seitz() for operation in group.operations()])[:, :3, :3]
        lattice = 30 * np.eye(3) + rng.normal(0, 3, (3, 3))
        symmetric_metric = (rotations.mT @ lattice @ lattice.T @ rotations).mean(axis=0)
        cell_parameters = cell_to_cellpar(np.linalg.cholesky(symmetric_metric))
        atoms = read_cif(format_cif(cell_parameters, group.xhm(), ["H1 0.031 0.177 0.092", "HE2 0.213 0.069 0.344"]))
        assert len(atoms) == 2 * len(rotations), group.xhm()
        assert find_spacegroup(atoms, 1e-3)[0] == group.number, group.xhm()


@pytest.mark.parametrize(
    ("symbol", "extra_lines"),
    [
        ("F d -3 m Z", []),
        ("F d -3 m", ["_space_group_IT_coordinate_system_code 2"]),
        ("F d -3 m", ["_chemical_formula_sum Si", "_cell_formula_units_Z 8"]),
    ],
)
def test_read_cif_resolves_origin_choice(symbol, extra_lines):
    assert len(read_cif(format_cif(CUBIC_CELL, symbol, [ORIGIN_2_SITE], extra_lines))) == 8


@pytest.mark.parametrize(
    ("cell_parameters", "symbol", "site", "expected_reason"),
    [
        (CUBIC_CELL, "F d -3 m", ORIGIN_2_SITE, "origin choice not stated"),
        (CUBIC_CELL, "Q 9", ORIGIN_2_SITE, "unknown space group"),
        (CUBIC_CELL, "P 1", "Qq1 0 0 0", "unknown element"),
        (CUBIC_CELL, "P 1", "Si1 0 ? 0", "unreadable CIF"),
        ([4, 5, 6, 90, 90, 90], "P m -3 m", "Si1 0 0 0", "cell and space group disagree"),
        ([4, 5, 6, 30, 40, 150], "P 1", "Si1 0 0 0", "unreadable CIF"),
    ],
)
def test_read_cif_rejects_invalid_block(cell_parameters, symbol, site, expected_reason):
    with pytest.raises(InvalidStructureError) as error_info:
        read_cif(format_cif(cell_parameters, symbol, [site]))
    assert error_info.value.reason == expected_reason


@pytest.mark.parametrize(
    ("symbol", "expected_number"),
    [
        ("Ia3d", 230),
        ("Pa3", 205),
        ("R-3m:H", 166),
        ("F d -3 m :2", 227),
        ("P2(1)/c", 14),
        ("P6₃/mmc", 194),
        ("Pbnm", 62),
    ],
)
def test_parse_spacegroup_accepts_symbol_variants(symbol, expected_number):
    assert parse_spacegroup(symbol) == expected_number


EMBEDDED_REFLECTIONS = """_iucr_refine_fcf_details
;
data_x
_cell_length_a 9.99
loop_
 _refln_index_h
 _refln_index_k
 _refln_index_l
 1 1 1
;"""
# A doubled hexagonal cell, in the layout of the Bilbao Crystallographic Server
MAGNETIC_CIF = """#\\#CIF_2.0
data_5yOhtAoR
_parent_space_group.name_H-M_alt  'P 6_3 m c'
loop_
_parent_propagation_vector.id
_parent_propagation_vector.kxkykz
k1 [1/2 0 0]
_space_group_magn.name_BNS  "P_C  n  a  2_1"
_cell_length_a 8.8
_cell_length_b 4.4
_cell_length_c 7.2
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 120
loop_
_space_group_symop_magn_operation.id
_space_group_symop_magn_operation.xyz
1 x,y,z,+1
2 -x+1/2,-2x+y,z+1/2,+1
3 -x,-y,z+1/2,+1
4 x+1/2,2x-y,z,+1
loop_
_space_group_symop_magn_centering.id
_space_group_symop_magn_centering.xyz
1 x,y,z,+1
2 x+1/2,y,z,-1
loop_
_atom_site_label
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
Ho1 0 0 0.25
Au1 0.16667 0.66667 0.04
Ge1 0.16667 0.66667 0.46
"""


def test_read_structures_ignores_embedded_and_appended_reflections(tmp_path):
    block = format_cif(CUBIC_CELL, "F d -3 m Z", [ORIGIN_2_SITE], [EMBEDDED_REFLECTIONS])
    (tmp_path / "a.cif").write_text("\n".join([block, EMBEDDED_REFLECTIONS.split(";")[1], block]))
    assert [len(record.to_atoms()) for record in read_records([tmp_path / "a.cif"])] == [8, 8]


@pytest.mark.parametrize("has_old_tags", [False, True])
def test_read_structures_expands_magnetic_cif(tmp_path, has_old_tags):
    text = re.sub(r"symop_(magn_\w+)\.", r"symop.\1_", MAGNETIC_CIF) if has_old_tags else MAGNETIC_CIF
    (tmp_path / "a.mcif").write_text(text)
    (atoms,) = read_structures(tmp_path / "a.mcif")
    assert atoms.get_chemical_formula() == "Au4Ge4Ho4"
    assert find_spacegroup(atoms, 0.01)[0] == 186


def test_read_cif_rejects_magnetic_group_without_operations():
    with pytest.raises(InvalidStructureError, match=r"unknown space group .*_space_group_magn_name_BNS"):
        read_cif(re.sub(r"(?s)loop_\n_space_group_symop.*(?=loop_\n_atom)", "", MAGNETIC_CIF))


@pytest.mark.parametrize(
    "line",
    [
        "_space_group_ssg_name 'P1(abg)0'",
        "loop_ _space_group_symop_ssg_operation_algebraic x1,x2,x3,x4",
        "loop_ _space_group_symop_magn_ssg_operation.algebraic x1,x2,x3,x4,+1",
    ],
)
def test_read_cif_rejects_superspace_group(line):
    with pytest.raises(InvalidStructureError, match="modulated structure"):
        read_cif(format_cif(CUBIC_CELL, "P 1", [ORIGIN_2_SITE], [line]))
