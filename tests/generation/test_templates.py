from dataclasses import replace

import ase.io
import numpy as np
import pandas
import pytest
from ase import Atoms
from ase.build import bulk
from ase.spacegroup import crystal

from ase_uflow import UFlowGenerator, screen
from ase_uflow.crystal.similarity import to_pymatgen
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.generation.templates import load_template_index
from ase_uflow.model.checkpoint.metadata import read_metadata
from ase_uflow.training.data.prepare import prepare_dataset
from tests.helpers import build_quartz, build_rutile, build_sample_crystals, is_same_crystal

METADATA = read_metadata(None)


def build_marcasite():
    basis = [(0, 0, 0), (0.2, 0.378, 0)]
    return crystal(["Fe", "S"], basis, spacegroup=58, cellpar=[4.44, 5.42, 3.39, 90, 90, 90])


def select_template_candidates(structures):
    return [atoms for atoms in structures if "uflow_template" in atoms.info]


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """The same structures in each supported format."""
    directory = tmp_path_factory.mktemp("templates")
    structures = [*build_sample_crystals(), build_marcasite().repeat((1, 2, 1)), build_quartz()]
    ase.io.write(directory / "known.extxyz", structures)
    (directory / "cifs").mkdir()
    for index, atoms in enumerate(structures):
        ase.io.write(directory / f"cifs/{index}.CIF", atoms, format="cif")
    table = pandas.DataFrame({"Cif": [to_pymatgen(atoms).to(fmt="cif").replace("  ", "\xa0 ") for atoms in structures]})
    (directory / "known.csv").write_text("Our structures\n\n" + table.to_csv(sep=";"), encoding="utf-8-sig")
    prepare_dataset([directory / "known.extxyz"], workers=1)[0].save(directory / "known.npz")
    return directory


@pytest.fixture(scope="module")
def template_generator(template_directory):
    return UFlowGenerator(templates=template_directory / "known.extxyz", device="cpu")


@pytest.mark.parametrize("name", ["known.extxyz", "cifs", "known.csv", "known.npz"])
def test_generate_includes_nearest_templates(template_directory, name):
    candidates = list(UFlowGenerator(templates=template_directory / name).generate("SnO2", n=8, z=2))
    first, second = select_template_candidates(candidates)
    assert len(candidates) == 8
    assert first.info["uflow_template"] == "TiO2"
    assert second.info["uflow_template"] == "FeS2"
    cassiterite = build_rutile()
    cassiterite.symbols[cassiterite.symbols == "Ti"] = "Sn"
    assert is_same_crystal(first, cassiterite, 0.15)
    assert first.cell.volume == pytest.approx(75.6, rel=0.1)  # the PBE volume; that of rutile is 63 Å³
    assert find_spacegroup(second, 1e-4)[0] == 58


def test_generate_applies_z_to_templates(template_generator):
    assert {len(atoms) for atoms in select_template_candidates(template_generator.generate("GeO2", n=10))} == {6, 9}
    assert {len(atoms) for atoms in template_generator.generate("GeO2", n=10, z=4)} == {12}


def test_generate_applies_spacegroup_to_templates(template_generator):
    (mirrored,) = select_template_candidates(template_generator.generate("GeO2", n=4, spacegroup=154))
    assert find_spacegroup(mirrored, 1e-4)[0] == 154


def test_generate_is_unchanged_without_matching_template(template_generator, generator):
    assert list(template_generator.generate("Al2O3", n=3)) == list(generator.generate("Al2O3", n=3))


def test_build_atoms_preserves_template_geometry(template_directory, tables):
    template_index = load_template_index(template_directory / "known.npz", tables, METADATA)
    (template,) = template_index.iter_substituted({32: 3, 8: 6}, [9])
    germania = build_quartz()
    germania.numbers = np.where(germania.numbers == 14, 32, 8)
    assert is_same_crystal(template_index.build_atoms(template), germania, 0.01)


def test_iter_substituted_skips_other_cell_sizes(template_directory, tables):
    template_index = load_template_index(template_directory / "known.npz", tables, METADATA)
    assert list(template_index.iter_substituted({32: 5, 8: 10}, [15])) == []


def test_load_template_index_warns_about_skipped_files(tmp_path, tables):
    ase.io.write(tmp_path / "good.cif", build_rutile())
    (tmp_path / "bad.cif").write_text("junk")
    with pytest.warns(UserWarning, match="read 1 structures, and skipped 1 unreadable CIF"):
        assert load_template_index(tmp_path, tables, METADATA).compositions == [{8: 4, 22: 2}]


def test_load_template_index_includes_validation_split(tmp_path, tables):
    ase.io.write(tmp_path / "train.extxyz", bulk("NaCl", "rocksalt", a=5.6))
    ase.io.write(tmp_path / "val.extxyz", build_rutile())
    dataset, _ = prepare_dataset([tmp_path / "train.extxyz"], val=[tmp_path / "val.extxyz"], workers=1)
    dataset.save(tmp_path / "data.npz")
    assert load_template_index(tmp_path / "data.npz", tables, METADATA).compositions == [{11: 1, 17: 1}, {8: 4, 22: 2}]


def test_generator_rejects_invalid_templates(template_directory, tmp_path):
    ase.io.write(tmp_path / "molecule.xyz", Atoms("H2", [[0, 0, 0], [0, 0, 1]]))
    messages = {
        tmp_path / "missing.cif": "templates must be an existing path",
        tmp_path / "molecule.xyz": "not a periodic",
        3: "templates must be a path",
    }
    for templates, message in messages.items():
        with pytest.raises(ValueError, match=message):
            UFlowGenerator(templates=templates)
    with pytest.raises(ValueError, match="symmetry=True"):
        UFlowGenerator(templates=template_directory / "cifs", symmetry=False)


def test_generate_command_names_template(run_command, template_directory):
    result = run_command(f"ase-uflow generate SnO2 -n 4 -z 2 --templates {template_directory / 'cifs'} -o out.db")
    assert result.exit_code == 0
    assert "as TiO2" in result.stdout


def test_screen_rejects_changed_templates_on_resume(tmp_path):
    ase.io.write(tmp_path / "templates.extxyz", bulk("NaCl", "rocksalt", a=5.6))
    options = {"n": 2, "z": 1, "top": 1, "workers": 1, "templates": tmp_path / "templates.extxyz"}
    assert screen(["KF"], tmp_path / "campaign.db", **options).computed == 1
    assert screen(["KF"], tmp_path / "campaign.db", **options).computed == 0
    ase.io.write(tmp_path / "templates.extxyz", bulk("CsCl", "cesiumchloride", a=4.1))
    with pytest.raises(ValueError, match="templates"):
        screen(["KF"], tmp_path / "campaign.db", **options)


def test_screen_creates_no_database_for_invalid_templates(tmp_path):
    (tmp_path / "invalid.cif").write_text("not a structure")
    with pytest.raises(ValueError, match=r"invalid\.cif: unreadable CIF"):
        screen(["KF"], tmp_path / "campaign.db", templates=tmp_path / "invalid.cif", workers=2)
    assert not (tmp_path / "campaign.db").exists()


def test_evaluate_command_rejects_changed_templates_on_resume(run_command):
    ase.io.write("target.extxyz", bulk("KF", "rocksalt", a=5.3))
    line = "ase-uflow-train evaluate target.extxyz -o log.jsonl -k 2 --templates templates.extxyz --workers 1"
    ase.io.write("templates.extxyz", Atoms("H"))
    assert "not a periodic" in run_command(line).stderr
    ase.io.write("templates.extxyz", bulk("NaCl", "rocksalt", a=5.6))
    assert [run_command(line).exit_code for _ in range(2)] == [0, 0]
    ase.io.write("templates.extxyz", bulk("CsCl", "cesiumchloride", a=4.1))
    assert "settings must match the stored run" in run_command(line).stderr


@pytest.mark.parametrize("name", ["known.extxyz", "known.npz"])
def test_iter_substituted_names_a_template_beyond_the_size_limit(template_directory, tables, name):
    template_index = load_template_index(template_directory / name, tables, replace(METADATA, max_atoms=8))
    with pytest.warns(UserWarning, match=r"skipped template \d+ \(Si3O6\).*size limit.*at most 8 atoms"):
        assert len(list(template_index.iter_substituted({32: 1, 8: 2}, [3, 6]))) == 2
