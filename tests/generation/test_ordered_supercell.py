import ase.io
import numpy as np
import pytest
from ase.build import bulk
from pymatgen.core import Lattice, Structure
from pymatgen.io.cif import CifWriter

from ase_uflow import build_ordered_supercell, relax
from ase_uflow.crystal.average import find_average_crystal
from tests.disorder.helpers import build_fluorite_structure
from tests.helpers import REPOSITORY_ROOT

CASE_DIRECTORY = REPOSITORY_ROOT / "tests/cases/structures"


@pytest.fixture
def cif_path(tmp_path):
    CifWriter(build_fluorite_structure(), symprec=0.01).write_file(path := tmp_path / "measured.cif")
    return path


@pytest.mark.parametrize(
    "load", [lambda path: path, str, Structure.from_file, ase.io.read], ids=["path", "str", "pymatgen", "ase"]
)
def test_build_ordered_supercell_keeps_composition_and_volume(load, cif_path):
    atoms = build_ordered_supercell(load(cif_path), max_atoms=60)
    assert atoms.get_chemical_formula() == "O38Y4Zr16"
    assert atoms.cell.volume == pytest.approx(5 * 5.14**3)
    assert atoms.info["spacegroup_symbol"] == "Fm-3m"
    assert atoms.info["supercell_formula"] == atoms.info["input_formula"]
    assert "occupancy" not in atoms.info


def test_build_ordered_supercell_states_inexact_composition():
    atoms = build_ordered_supercell(build_fluorite_structure(), max_atoms=24)
    assert atoms.info["input_formula"] == "Zr0.8Y0.2O1.9"
    assert atoms.info["supercell_formula"] == "Zr0.8Y0.2O2"


def test_build_ordered_supercell_reads_elements_from_site_name():
    assert (
        build_ordered_supercell(CASE_DIRECTORY / "mixed_site_name.cif", max_atoms=10).get_chemical_formula()
        == "Al5Co2Fe3"
    )


def test_build_ordered_supercell_avoids_overlapping_split_sites():
    species, sites = ["Mg", "O", {"H": 1 / 3}], [[0, 0, 0], [1 / 3, 2 / 3, 0.22], [0.4, 0.6, 0.42]]
    atoms = build_ordered_supercell(Structure.from_spacegroup(164, Lattice.hexagonal(3.15, 4.77), species, sites))
    hydrogen = atoms[atoms.numbers == 1]
    assert len(hydrogen) == (atoms.numbers == 8).sum()
    assert (hydrogen.get_all_distances(mic=True) + 9 * np.eye(len(hydrogen))).min() > 1.2


def test_average_crystal_is_dropped_when_cell_changes():
    atoms = build_ordered_supercell(build_fluorite_structure(), max_atoms=15)
    assert find_average_crystal(atoms).format_partial_sites() == "Zr0.8Y0.2, O0.95"
    atoms.set_cell(atoms.cell * 1.01, scale_atoms=True)
    assert find_average_crystal(atoms) is None


@pytest.mark.parametrize(
    ("structure", "options", "message"),
    [
        ("missing.cif", {}, "structure must be an existing path"),
        (CASE_DIRECTORY, {}, "is a directory"),
        (REPOSITORY_ROOT / "LICENSE", {}, "unreadable CIF"),
        (3, {}, "structure must be a CIF's path"),
        (bulk("Cu"), {"max_atoms": 0}, "max_atoms must be a positive integer"),
        (bulk("Cu"), {"max_atoms": 10**6}, "max_atoms must be at most 2,000"),
        (bulk("Cu"), {"rng": -1}, "rng must be"),
        (build_fluorite_structure(), {"max_atoms": 4}, "max_atoms must be at least 6"),
        (
            Structure(Lattice.cubic(4), [{"Fe": 0.9}] * 2, [[0, 0, 0], [0.1, 0, 0]]),
            {"max_atoms": 40},
            "without overlaps",
        ),
    ],
)
def test_build_ordered_supercell_rejects_invalid_input(structure, options, message):
    with pytest.raises(ValueError, match=message):
        build_ordered_supercell(structure, **options)


def test_build_ordered_supercell_rejects_overfull_site(tmp_path):
    (path := tmp_path / "overfull.cif").write_text(
        (CASE_DIRECTORY / "mixed_site.cif").read_text().replace(" 0.4", " 0.9")
    )
    with pytest.raises(ValueError, match=r"sum to at most 1 on each site; got 'Co0.9Ni0.6'"):
        build_ordered_supercell(path)


@pytest.mark.parametrize("name", ["POSCAR", "ordered.cif", "ordered.extxyz"])
def test_supercell_command_writes_all_atoms(name, cif_path, run_command, tmp_path):
    result = run_command(f"ase-uflow supercell {cif_path} --max-atoms 30 -o {name}")
    assert result.exit_code == 0
    assert "with 29 atoms" in result.stdout
    assert ase.io.read(tmp_path / name).symbols.formula.reduce()[0].count() == {"Zr": 8, "Y": 2, "O": 19}


@pytest.mark.parametrize("command", ["relax", "rank", "seeds --format poscar -o seeds"])
def test_commands_point_to_supercell(command, cif_path, run_command):
    result = run_command(f"ase-uflow {command} {cif_path}")
    assert result.exit_code != 0
    assert "ase-uflow supercell" in " ".join(result.stderr.split())


def test_relax_points_to_build_ordered_supercell(cif_path):
    with pytest.raises(ValueError, match="build_ordered_supercell"):
        relax(ase.io.read(cif_path))
