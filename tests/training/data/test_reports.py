import ase.io
import numpy as np
import pytest
from ase.build import bulk

from ase_uflow.training.data.prepare import prepare_dataset
from ase_uflow.training.data.sample_weights import compute_laboratory_weights


@pytest.fixture
def prepare(tmp_path):
    def prepare_structures(computed, **options):
        files = {name: value for name, value in options.items() if isinstance(value, list)} | {"sources": computed}
        for name, structures in files.items():
            ase.io.write(tmp_path / f"{name}.extxyz", structures)
        return prepare_dataset(**options | {name: [tmp_path / f"{name}.extxyz"] for name in files}, workers=1)

    return prepare_structures


def get_by_group(split, values):
    return dict(zip(split.groups.tolist(), values.tolist(), strict=True))


def build_zinc_sulfides():
    return [bulk("ZnS", "zincblende", a=5.45), bulk("ZnS", "wurtzite", a=3.85, c=6.3)]


def test_prepare_dataset_counts_reports_of_a_computed_polymorph(prepare):
    under_pressure = bulk("ZnS", "zincblende", a=5.3)
    under_pressure.info["pressure_gpa"] = 5
    measured = [bulk("ZnS", "zincblende", a=5.41, cubic=True), bulk("ZnS", "zincblende", a=5.42), under_pressure]
    dataset, _ = prepare(build_zinc_sulfides(), experimental=measured, prototypes=build_zinc_sulfides())
    split = dataset.train
    assert get_by_group(split, split.report_count) == {216: 2, 186: 0}
    weights = get_by_group(split, compute_laboratory_weights(split, split.orbits.count_elements(dataset.tables), 1))
    assert weights[216] > 5 * weights[186]


def test_prepare_dataset_screens_new_polymorphs(prepare):
    misplaced = bulk("MgO", "wurtzite", a=3.3, c=5.1, u=0.28)
    measured = [bulk("NaCl", "rocksalt", a=5.64), bulk("NaCl", "cesiumchloride", a=2.95), misplaced]
    dataset, report = prepare([bulk("Cu", "bcc", a=2.9)], experimental=measured)
    split = dataset.train
    assert get_by_group(split, split.report_count) == {229: 0, 225: 1, 221: 0}
    assert split.groups[np.isfinite(split.e_above_hull)].tolist() == [221]
    assert {reason: len(names) for reason, names in report.skipped.items()} == {"forces above 1.5 eV/Å": 1}


def test_prepare_dataset_adds_reference_states_of_the_elements_in_the_data(prepare):
    split = prepare([bulk("Mg", "bcc", a=3.57), bulk("LaN", "rocksalt", a=5.3)], reference_states=True)[0].train
    assert get_by_group(split, split.report_count) == {229: 0, 225: 0, 194: 25}


def test_prepare_dataset_skips_structures_with_too_many_orbits(prepare):
    disordered = bulk("Cu", cubic=True).repeat((2, 2, 4))
    disordered.rattle(0.2, seed=0)
    _, report = prepare([bulk("Cu"), disordered])
    assert list(report.skipped) == ["more than 52 orbits"]
