import csv
import re
import shutil

import ase.io
import pytest
from ase import Atoms

from ase_uflow import predict, rank, read_structures, relax, write_seeds
from ase_uflow.crystal.composition import parse_formula
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.io.readers import read_records
from tests.helpers import build_rutile, build_sample_crystals, is_same_crystal
from tests.io.helpers import CASES_DIRECTORY

CASES = list(csv.DictReader((CASES_DIRECTORY / "expected.csv").read_text().splitlines()))
MIXED_SITE_PATH = CASES_DIRECTORY / "structures/mixed_site.cif"


@pytest.mark.parametrize("case", [case for case in CASES if not case["error"]], ids=lambda case: case["file"])
def test_read_structures_reads_nonstandard_file(case):
    (atoms,) = read_structures(CASES_DIRECTORY / case["file"])
    distances = atoms.get_all_distances(mic=True)
    assert parse_formula(atoms) == parse_formula(case["formula"])
    assert find_spacegroup(atoms, 0.01)[0] == int(case["spacegroup"])
    assert distances[distances > 0].min() == pytest.approx(float(case["min_distance_angstrom"]), abs=1e-3)


@pytest.mark.parametrize("case", [case for case in CASES if case["error"]], ids=lambda case: case["file"])
def test_read_structures_rejects_invalid_file_with_path_and_reason(case):
    path = CASES_DIRECTORY / case["file"]
    with pytest.raises(ValueError, match="^" + re.escape(f"{path}: {case['error']}")):
        read_structures(path)


def test_read_structures_skips_and_reports_invalid_files_of_directory(tmp_path):
    rock_salt, wurtzite, rutile, _ = build_sample_crystals()
    for name, atoms in {"a.cif": rock_salt, "POSCAR": wurtzite, "c.extxyz": rutile, ".hidden.cif": rutile}.items():
        ase.io.write(tmp_path / name, atoms)
    shutil.copy(MIXED_SITE_PATH, tmp_path)
    (tmp_path / "broken.cif").write_text("data_x\n_cell_length_a\n")
    expected_warning = r"read 3 structures.*1 unreadable CIF: .*broken.cif; 1 disordered: .*mixed_site"
    with pytest.warns(UserWarning, match=expected_warning):
        structures = read_structures(tmp_path)
    for atoms, expected in zip(structures, [wurtzite, rock_salt, rutile], strict=True):
        assert is_same_crystal(atoms, expected)


def test_read_structures_rejects_directory_without_valid_structure(tmp_path):
    with pytest.raises(ValueError, match="holds no structures"):
        read_structures(tmp_path)
    for name in "a.cif", "b.cif":
        shutil.copy(MIXED_SITE_PATH, tmp_path / name)
    with pytest.raises(ValueError, match="must include a usable structure; got 2 disordered"):
        read_structures(tmp_path)


def test_read_structures_rejects_overlapping_atoms_outside_cif(tmp_path):
    rutile = build_rutile()
    ase.io.write(tmp_path / "a.extxyz", rutile + Atoms("O", [rutile.positions[-1] + 0.1]))
    with pytest.raises(ValueError, match="overlapping"):
        read_structures(tmp_path / "a.extxyz")


def test_read_records_names_table_rows_by_material_id_or_line(tmp_path):
    cif_text = (CASES_DIRECTORY / "structures/operators_only.cif").read_text()
    path = tmp_path / "table.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["Material ID", "gap", "cif"], ["", "5.2", cif_text], ["mp-1", "5.3", cif_text]])
    first, second = read_records([path])
    assert [first.name, second.name] == [f"{path}:2", "mp-1"]
    assert first.metadata["gap"] == "5.2"
    assert second.to_atoms().get_chemical_formula() == "ClCs"


@pytest.mark.parametrize(("file_name", "expected_count"), [("XDATCAR", 1), ("a.extxyz", 2), ("a.extxyz.gz", 2)])
def test_read_records_keeps_final_step_of_calculations_only(tmp_path, file_name, expected_count):
    ase.io.write(tmp_path / file_name, [build_rutile(), build_rutile()])
    assert len(read_records([tmp_path / file_name])) == 2
    assert len(read_records([tmp_path / file_name], final_step_only=True)) == expected_count


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda atoms, _: relax(atoms), id="relax"),
        pytest.param(lambda atoms, _: predict(atoms), id="predict"),
        pytest.param(lambda atoms, _: rank(atoms, calculator="chgnet"), id="rank"),
        pytest.param(lambda atoms, directory: write_seeds(atoms, directory, format="poscar"), id="write_seeds"),
    ],
)
def test_public_function_rejects_partial_occupancy_read_by_ase(call, tmp_path):
    atoms = ase.io.read(MIXED_SITE_PATH)
    with pytest.raises(ValueError, match="partial occupancy"):
        call(atoms, tmp_path)
