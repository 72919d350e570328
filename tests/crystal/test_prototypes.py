import json
import tomllib

import numpy as np
import pytest
from ase import Atoms

from ase_uflow.crystal.classification import identify_structure_type
from ase_uflow.crystal.neighbours import find_pair_lengths
from ase_uflow.crystal.prototypes import (
    AFLOW_LIBRARY_PATH,
    COMMON_NAMES,
    TYPE_TABLE_PATH,
    Prototype,
    export_aflow_library,
    get_prototypes,
)
from ase_uflow.crystal.symmetry.wyckoff import get_space_group

TABLE_RECORDS = tomllib.loads(TYPE_TABLE_PATH.read_text(encoding="utf-8"))["type"]


def test_export_aflow_library_reproduces_shipped_file(tmp_path):
    export_aflow_library(tmp_path / "prototypes.json")
    assert json.loads((tmp_path / "prototypes.json").read_bytes()) == json.loads(AFLOW_LIBRARY_PATH.read_bytes())


def test_common_names_refer_to_aflow_prototypes():
    assert set(COMMON_NAMES) <= {record["name"] for record in json.loads(AFLOW_LIBRARY_PATH.read_bytes())}


@pytest.mark.parametrize("record", TABLE_RECORDS, ids=lambda record: f"{record['name']}-{record['group']}")
def test_get_prototypes_builds_table_entry_that_gets_its_own_name(record):
    conventional_count = sum(int(site.split()[1][:-1]) for site in record["sites"])
    atom_count = round(conventional_count * np.linalg.det(get_space_group(record["group"]).primitive_vectors))
    prototypes = [entry for entry in get_prototypes(record["group"], atom_count) if entry.name == record["name"]]
    assert prototypes
    for prototype in prototypes:
        lattice, fractional, numbers = prototype.crystal
        atoms = Atoms(numbers, cell=lattice, scaled_positions=fractional, pbc=True)
        assert len(atoms) == atom_count
        assert not len(find_pair_lengths(lattice, atoms.positions, 0.7)[0])
        assert identify_structure_type(atoms, record["group"]) == record["name"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("ThCr2Si2", True), ("beta Li3PO4", True), ("spinel", False), ("NASICON", False), ("olivine (LiFePO4)", False)],
)
def test_has_formula_name_distinguishes_formulas_from_words(name, expected):
    crystal = np.eye(3), np.zeros((1, 3)), np.ones(1, dtype=int)
    assert Prototype(name, crystal, np.zeros(1, dtype=int)).has_formula_name == expected
