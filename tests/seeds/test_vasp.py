import pytest
from ase.build import bulk, graphene
from pymatgen.io.vasp import Incar, Poscar

from ase_uflow import relax, write_seeds
from ase_uflow.io.writers import write_structures
from tests.helpers import build_rutile, is_same_crystal

pytestmark = pytest.mark.filterwarnings("ignore:pymatgen")


def test_write_vasp_inputs_uses_predicted_moments_and_pressure(tmp_path):
    (directory,) = write_seeds(relax(bulk("Fe", cubic=True), pressure_gpa=3, workers=1), tmp_path, format="vasp")
    incar = Incar.from_file(directory / "INCAR")
    assert len(Poscar.from_file(directory / "POSCAR").structure) == 1
    assert incar["MAGMOM"] == pytest.approx([2.2], abs=0.4)
    assert incar["PSTRESS"] == 30
    assert incar["ENCUT"] == 520
    assert (directory / "KPOINTS").exists()


def test_write_vasp_inputs_keeps_antiferromagnetic_cell(tmp_path):
    atoms = bulk("Cr", cubic=True)
    atoms.set_initial_magnetic_moments([1, -1])
    (directory,) = write_seeds(atoms, tmp_path, format="vasp")
    assert len(Poscar.from_file(directory / "POSCAR").structure) == 2
    assert sorted(Incar.from_file(directory / "INCAR")["MAGMOM"]) == [-1, 1]


def test_write_vasp_inputs_symmetrizes_perturbed_supercell(tmp_path):
    atoms = build_rutile().repeat((2, 1, 1))
    atoms.rattle(0.003)
    (directory,) = write_seeds(atoms, tmp_path, format="vasp")
    structure = Poscar.from_file(directory / "POSCAR").structure
    assert len(structure) == 6
    assert structure.get_space_group_info(1e-6)[1] == 136
    assert is_same_crystal(structure.to_ase_atoms(), build_rutile(), 0.01)


def test_write_seeds_overwrites_vasp_inputs_but_not_outputs(tmp_path):
    write_seeds([build_rutile(), build_rutile()], tmp_path, format="vasp")
    assert write_seeds(build_rutile(), tmp_path, format="vasp", overwrite=True) == list(tmp_path.iterdir())
    (tmp_path / "0001/OUTCAR").write_text("output")
    with pytest.raises(ValueError, match="finished calculation"):
        write_seeds(build_rutile(), tmp_path, format="vasp", overwrite=True)
    assert (tmp_path / "0001/OUTCAR").exists()


@pytest.mark.parametrize("cell_atom_count", [2, 4, 8])
def test_seeds_command_reads_pressure_from_uflow_cif(run_command, tmp_path, cell_atom_count):
    atoms = bulk("NaCl", "rocksalt", a=5).repeat((cell_atom_count // 2, 1, 1))
    atoms.info["pressure_gpa"] = 30.0
    write_structures(tmp_path / "p.cif", [atoms])
    result = run_command("ase-uflow seeds p.cif -f vasp -o vs")
    assert Incar.from_file("vs/0001/INCAR")["PSTRESS"] == 300
    assert "POTCAR set PBE" in result.stderr
    assert "POTCAR set PBE" in (tmp_path / "vs/0001/INCAR").read_text()


def test_write_vasp_inputs_adds_dispersion_to_all_or_none(tmp_path):
    diamond, layered = bulk("C"), graphene(vacuum=1.7)
    layered.pbc = True
    for structures, expected in ([diamond], [None]), ([diamond, layered], [12, 12]), ([bulk("Ar")], [12]):
        directories = write_seeds(structures, tmp_path, format="vasp", overwrite=True)
        assert [Incar.from_file(directory / "INCAR").get("IVDW") for directory in directories] == expected


def test_write_vasp_inputs_deduplicates_pymatgen_warnings(tmp_path):
    with pytest.warns(UserWarning, match="pymatgen") as caught_warnings:
        write_seeds([bulk("Yb"), bulk("Yb")], tmp_path, format="vasp")
    assert sum("Yb_2" in str(caught.message) for caught in caught_warnings) == 1


def test_write_vasp_inputs_accepts_only_collinear_moment_vectors(tmp_path):
    atoms = bulk("Cr", cubic=True)
    atoms.set_initial_magnetic_moments([[0, 1, 0], [1, 0, 0]])
    with pytest.raises(ValueError, match="structure 0 must have collinear magnetic moments"):
        write_seeds(atoms, tmp_path, format="vasp")
    atoms.set_initial_magnetic_moments([[0, 0.6, 0.8], [0, -0.6, -0.8]])
    (directory,) = write_seeds(atoms, tmp_path, format="vasp")
    assert sorted(Incar.from_file(directory / "INCAR")["MAGMOM"]) == [-1, 1]


def test_write_vasp_inputs_rejects_element_without_pseudopotential(tmp_path):
    with pytest.raises(ValueError, match=r"structure 1 must contain only elements .* got \['Am'\]"):
        write_seeds([bulk("Si"), bulk("Am", "fcc", a=4.9)], tmp_path, format="vasp")
    assert list(tmp_path.iterdir()) == []
