"""Each format is read back with the search code's own reader, where that is installable."""

import pickle

import ase.io
import pytest
from pymatgen.io.res import AirssProvider
from pymatgen.io.vasp import Poscar

from ase_uflow import write_seeds
from tests.helpers import build_quartz, is_same_crystal, run_python

OXYGEN_FIRST_SYMBOLS = ["O"] * 4 + ["Ti"] * 2
POSCAR_LINE_COUNT = 14  # for six atoms


def assert_same_structures_oxygen_first(structures, expected_structures):
    for atoms, expected in zip(structures, expected_structures, strict=True):
        assert atoms.get_chemical_symbols() == OXYGEN_FIRST_SYMBOLS
        assert is_same_crystal(atoms, expected, 0.001)


def test_write_seeds_airss_round_trips(seeds, tmp_path):
    paths = write_seeds(seeds, tmp_path, format="airss", species=["O", "Ti"])
    assert paths[0] == tmp_path / "hopper/TiO2-0001.res"
    assert_same_structures_oxygen_first(
        [AirssProvider.from_file(path).structure.to_ase_atoms() for path in paths], seeds
    )


def test_write_seeds_airss_fills_title_fields(tmp_path):
    quartz = build_quartz()
    quartz.info |= {"pressure_gpa": 2.0, "enthalpy_per_atom": -8.25}
    provider = AirssProvider.from_file(write_seeds(quartz, tmp_path, format="airss", root="run_1")[0])
    assert provider.seed == "run_1-0001"
    assert provider.pressure == 2
    assert provider.spacegroup_label == "P3221"
    assert provider.energy == pytest.approx(9 * -8.25)


def test_write_seeds_uspex_round_trips(seeds, tmp_path):
    (path,) = write_seeds(seeds, tmp_path, format="uspex", species="O Ti")
    lines = (tmp_path / "Seeds/POSCARS").read_text().splitlines()
    assert len(lines) == len(seeds) * POSCAR_LINE_COUNT
    assert all(line.strip() for line in lines)
    assert lines[7].strip() == "Direct"
    blocks = ["\n".join(lines[start : start + POSCAR_LINE_COUNT]) for start in range(0, len(lines), POSCAR_LINE_COUNT)]
    assert_same_structures_oxygen_first([Poscar.from_str(block).structure.to_ase_atoms() for block in blocks], seeds)
    assert_same_structures_oxygen_first(ase.io.read(path, ":", format="uspex-poscars"), seeds)


@pytest.mark.parametrize("format", ["poscar", "xtalopt"])
def test_write_seeds_writes_one_poscar_per_structure(seeds, tmp_path, format):
    paths = write_seeds(seeds, tmp_path, format=format, species="O,Ti")
    if format == "xtalopt":
        paths = paths[-1].read_text().strip().removeprefix("seedStructures = ").split(",")
    assert_same_structures_oxygen_first([Poscar.from_file(path).structure.to_ase_atoms() for path in paths], seeds)


def test_write_seeds_cryspy_initializes_search(seeds, tmp_path):
    pytest.importorskip("cryspy")
    write_seeds(seeds, tmp_path, format="cryspy", species="O Ti")
    (tmp_path / "calc_in").mkdir()
    for name in "job", "ase_in.py":
        (tmp_path / "calc_in" / name).touch()
    (tmp_path / "cryspy.in").write_text(
        "[basic]\nalgo = RS\ncalc_code = ASE\ntot_struc = 3\nnstage = 1\nnjob = 1\njobcmd = sh\njobfile = job\n"
        "[structure]\natype = O Ti\nnat = 4 2\n[ASE]\nase_python = ase_in.py\n[option]\nload_struc_flag = True\n"
    )
    run_python("-c", "from cryspy.start.cryspy_init import initialize; initialize()", cwd=tmp_path)
    initial_structures = pickle.loads((tmp_path / "data/pkl_data/init_struc_data.pkl").read_bytes())
    assert_same_structures_oxygen_first([structure.to_ase_atoms() for structure in initial_structures.values()], seeds)
    assert (tmp_path / "cryspy.stat").exists()


def test_write_seeds_ase_ga_round_trips(seeds, tmp_path):
    ga_data = pytest.importorskip("ase_ga.data")
    (path,) = write_seeds(seeds, tmp_path, format="ase-ga", species="O Ti")
    connection = ga_data.DataConnection(str(path))
    assert connection.get_atom_numbers_to_optimize() == [8, 8, 8, 8, 22, 22]
    candidates = sorted(connection.get_all_unrelaxed_candidates(), key=lambda atoms: atoms.info["confid"])
    assert_same_structures_oxygen_first(candidates, seeds)


@pytest.mark.parametrize(
    ("first_options", "second_options"),
    [({"format": "xtalopt"}, {"format": "poscar"}), ({"format": "airss", "root": "old"}, {"format": "airss"})],
)
def test_write_seeds_overwrite_removes_only_stale_seeds(seeds, tmp_path, first_options, second_options):
    write_seeds(seeds, tmp_path, **first_options)
    (tmp_path / "unrelated.txt").touch()
    paths = write_seeds(seeds[:1], tmp_path, overwrite=True, **second_options)
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {*paths, tmp_path / "unrelated.txt"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "calypso"}, r"format must be one of .*; got 'calypso'"),
        ({"species": "O"}, r"species must name every element; got \['O'\]. Add Ti"),
        ({"species": "O Ti O"}, "species must name each element once"),
        ({"species": "O Ti Xx"}, "species must contain only element symbols; got 'Xx'"),
        ({"root": "../x"}, r"root must .*; got '../x'"),
        ({"format": "cryspy"}, "structures must have one cell formula for cryspy"),
    ],
)
def test_write_seeds_rejects_invalid_argument_before_writing(seeds, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        write_seeds([seeds[0], seeds[0].repeat(2)], tmp_path, **{"format": "airss"} | options)
    assert list(tmp_path.iterdir()) == []


def test_write_seeds_rejects_failed_relaxation(seeds, tmp_path):
    seeds[1].info["failure"] = "collapsed"
    with pytest.raises(ValueError, match="structure 1 must not be a failed relaxation"):
        write_seeds(seeds, tmp_path, format="poscar")


def test_seeds_command_restores_cell_size_from_generated_cif(run_command, tmp_path):
    run_command("ase-uflow generate TiO2 -z 2 -o generated.cif")
    assert run_command("ase-uflow seeds generated.cif -f poscar -o run").exit_code == 0
    assert [len(ase.io.read(path)) for path in (tmp_path / "run").iterdir()] == [6] * 20


def test_seeds_command_accepts_formula_and_file(run_command, tmp_path, seeds):
    assert run_command("ase-uflow seeds O4Ti2 -n 3 -f poscar -o run").exit_code == 0
    assert ase.io.read("run/POSCAR-0003").get_chemical_symbols() == OXYGEN_FIRST_SYMBOLS
    ase.io.write("best.extxyz", seeds)
    assert "exists" in run_command("ase-uflow seeds best.extxyz -f poscar -o run").stderr
    assert run_command("ase-uflow seeds best.extxyz -n 2 -f poscar -o run --species O,Ti --overwrite").exit_code == 0
    assert_same_structures_oxygen_first([ase.io.read(path) for path in sorted((tmp_path / "run").iterdir())], seeds[:2])
