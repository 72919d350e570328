import re

import numpy as np
import pytest
from ase.build import bulk

from ase_uflow import read_structures
from ase_uflow.errors import UFlowError
from ase_uflow.io.writers import validate_output_path, validate_structure_output, write_structures
from tests.helpers import build_sample_crystals, is_same_crystal


@pytest.mark.parametrize("file_name", ["a.cif", "a.cif.gz", "a.extxyz", "a.traj", "a.db", "a.json"])
def test_write_structures_round_trips(tmp_path, file_name):
    crystals = build_sample_crystals()[:2]
    validate_structure_output(tmp_path / file_name, len(crystals), overwrite=False)
    write_structures(tmp_path / file_name, iter(crystals))
    for atoms, expected in zip(read_structures(tmp_path / file_name), crystals, strict=True):
        assert is_same_crystal(atoms, expected, 0.001)


@pytest.mark.parametrize(
    ("file_name", "message"),
    [
        ("a.unknown", "matches no format"),
        ("POSCAR", "holds one structure; got 2"),
        ("missing/a.cif", "does not exist"),
        (".", "is a directory"),
    ],
)
def test_validate_structure_output_rejects_path(tmp_path, file_name, message):
    with pytest.raises(ValueError, match=f"^{re.escape(str(tmp_path / file_name))}: .*{message}"):
        validate_structure_output(tmp_path / file_name, 2, overwrite=False)


def test_validate_output_path_requires_overwrite_for_existing_file(tmp_path):
    (tmp_path / "a.cif").touch()
    validate_output_path(tmp_path / "a.cif", overwrite=True)
    with pytest.raises(ValueError, match="exists"):
        validate_output_path(tmp_path / "a.cif", overwrite=False)


def test_validate_structure_output_rejects_format_without_cell(tmp_path):
    with pytest.raises(ValueError, match="cannot hold these crystals"):
        validate_structure_output(tmp_path / "a.png", 1, overwrite=False)


@pytest.mark.parametrize("file_name", ["a.extxyz", "a.xyz.gz", "a.traj", "a.db", "a.json"])
def test_write_structures_preserves_any_text_in_info(tmp_path, file_name):
    rng = np.random.default_rng(0)
    structures = [bulk("Cu") for _ in range(30)]
    for atoms in structures:
        atoms.info = {"note": "x" + "".join(rng.choice(list("\n\r\t\\\"' =#é\u2028y"), 6)) + "x", "last": 1}
    write_structures(tmp_path / file_name, structures)
    assert [atoms.info for atoms in read_structures(tmp_path / file_name)] == [atoms.info for atoms in structures]


@pytest.mark.parametrize("file_name", ["a.cif", "a.extxyz", "a.res", "POSCAR"])
def test_write_structures_accepts_line_breaks_in_info(tmp_path, file_name):
    atoms = bulk("Cu")
    atoms.info = {"note": "one\ndata_two", "name": "one\r\ntwo", "key\n": 1, "lines": ["one\n", '"two"']}
    expected_info = dict(atoms.info)
    write_structures(tmp_path / file_name, [atoms])
    (restored,) = read_structures(tmp_path / file_name)
    assert is_same_crystal(restored, atoms)
    assert atoms.info == expected_info


def test_write_structures_reports_unwritable_database(tmp_path):
    with pytest.raises(UFlowError, match=r"a\.db: cannot write the database"):
        write_structures(tmp_path / "missing" / "a.db", [bulk("Cu")])
