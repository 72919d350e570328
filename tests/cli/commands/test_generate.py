import ase.io
import pytest

from tests.helpers import is_same_crystal


@pytest.fixture(scope="module")
def expected_structures(generator):
    return list(generator.generate("TiO2", n=3, z=[1, 2], rng=5))


@pytest.mark.parametrize("file_name", ["a.extxyz", "a.xyz.gz", "a.traj", "a.json", "a.cif"])
def test_generate_command_writes_library_result(run_command, expected_structures, file_name):
    assert run_command(f"ase-uflow generate TiO2 -n 3 -z 1-2 --seed 5 -o {file_name}").exit_code == 0
    for atoms, expected in zip(ase.io.read(file_name, ":"), expected_structures, strict=True):
        assert is_same_crystal(atoms, expected, 0.1)


def test_generate_command_replaces_file_with_overwrite(run_command):
    for count in 3, 2:
        assert run_command(f"ase-uflow generate NaCl -n {count} -z 1 -o a.db --overwrite").exit_code == 0
    assert len(ase.io.read("a.db", ":")) == 2


def test_generate_command_truncates_table_and_reports_unsaved_result(run_command, monkeypatch):
    monkeypatch.setattr("ase_uflow.cli.commands.generate.MAX_PRINTED_ROWS", 2)
    result = run_command("ase-uflow generate NaCl -n 5 -z 1")
    assert result.stdout.endswith("and 3 more\n")
    assert "Nothing was saved" in result.stderr
