import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator

from ase_uflow.io.database import connect_database, convert_row_to_atoms, parse_calculator_name, write_database_row

CONDITIONS = {"potential": "emt", "pressure_gpa": 20.0}


@pytest.fixture
def database_path(tmp_path):
    atoms = bulk("Cu")
    atoms.calc = SinglePointCalculator(atoms, energy=-3.5)
    atoms.info = CONDITIONS | {"rank": np.int64(1), "enthalpy_history": [0.0, -1.0]}
    write_database_row(connect_database(tmp_path / "a.db"), atoms, compound="Cu")
    return tmp_path / "a.db"


def test_convert_row_to_atoms_restores_energy_and_scalar_info(database_path):
    atoms = convert_row_to_atoms(connect_database(database_path).get(1))
    assert atoms.get_potential_energy() == -3.5
    assert atoms.info == CONDITIONS | {"rank": 1, "compound": "Cu"}


def test_parse_calculator_name_recovers_conditions_after_ase_read(database_path):
    assert parse_calculator_name(ase.io.read(database_path).calc.name) == CONDITIONS


def test_parse_calculator_name_ignores_plain_name():
    assert parse_calculator_name("vasp") == {}
