import lzma

import ase.io
import numpy as np
import pandas
import pytest
from ase import Atoms
from ase.build import bulk

from ase_uflow.crystal.similarity import to_pymatgen
from ase_uflow.training.data.prepare import prepare_dataset
from tests.helpers import build_quartz, build_rutile, build_sample_crystals


@pytest.fixture
def cif_paths(tmp_path):
    paths = [tmp_path / f"mp-{index}.cif" for index in range(4)]
    for path, atoms in zip(paths, build_sample_crystals(), strict=True):
        ase.io.write(path, atoms)
    return paths


def test_prepare_dataset_reads_mixed_formats_and_reports_skipped_structures(tmp_path):
    salt, zincite, titania, magnesium = build_sample_crystals()
    disordered = to_pymatgen(salt)
    disordered.replace_species({"Na": {"Na": 0.5, "K": 0.5}})
    cifs = [to_pymatgen(salt).to(fmt="cif"), disordered.to(fmt="cif"), "junk", to_pymatgen(bulk("Cu")).to(fmt="cif")]
    table = pandas.DataFrame({"material_id": ["mp-1", "mp-2", "mp-3", "mp-4"], "CIF": cifs})
    (tmp_path / "a.csv").write_text("My structures\n\n" + table.to_csv(sep=";"), encoding="utf-8-sig")
    (tmp_path / "cifs").mkdir()
    ase.io.write(tmp_path / "cifs/zincite.CIF", zincite, format="cif")
    molecule = Atoms("H2", [[0, 0, 0], [0, 0, 1]])
    ase.io.write(tmp_path / "b.extxyz", [titania, magnesium.repeat(3), build_quartz(), molecule])
    (tmp_path / "b.extxyz.xz").write_bytes(lzma.compress((tmp_path / "b.extxyz").read_bytes()))
    held_out_by_id = bulk("Cu", "bcc", a=2.9)
    held_out_by_id.info["material_id"] = "mp-4"
    ase.io.write(tmp_path / "held_out.traj", [build_rutile().repeat((1, 1, 2)), held_out_by_id])

    sources = [tmp_path / name for name in ("a.csv", "cifs", "b.extxyz.xz")]
    dataset, report = prepare_dataset(sources, hold_out=[tmp_path / "held_out.traj"], max_atoms=8, workers=2)

    assert sorted(zip(dataset.train.groups, dataset.train.atom_counts, strict=True)) == [(186, 4), (194, 2), (225, 2)]
    assert {reason: len(names) for reason, names in report.skipped.items()} == {
        "disordered": 1,
        "unreadable CIF": 1,
        "more than 8 atoms in the primitive cell": 1,
        "not a periodic crystal": 1,
        "held out": 2,
    }


def test_prepare_dataset_ignores_file_order(cif_paths):
    forward, backward = (prepare_dataset(paths, workers=1)[0].train for paths in (cif_paths, cif_paths[::-1]))
    np.testing.assert_array_equal(forward.orbit_offsets, backward.orbit_offsets)


def test_prepare_dataset_reads_labels_by_material_id(cif_paths, tmp_path):
    (tmp_path / "labels.csv").write_text("material_id;e_above_hull;observed\nmp-2;0,03;yes\n")
    split = prepare_dataset(cif_paths, labels=tmp_path / "labels.csv", workers=1)[0].train
    assert split.groups[split.observed == 1].tolist() == [136]
    assert np.nansum(split.e_above_hull) == 0.03


def test_prepare_dataset_rejects_input_without_usable_structures(cif_paths):
    with pytest.raises(ValueError, match="sources must contain a usable structure; got 4 more than 1 atoms"):
        prepare_dataset(cif_paths, max_atoms=1, workers=1)
