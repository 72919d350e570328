import ase.io
import pytest
from ase.build import bulk

COMMAND = "ase-uflow assess copper.extxyz --relaxer ase.calculators.emt:EMT"


@pytest.fixture(autouse=True)
def _write_structures(tmp_path):
    ase.io.write(tmp_path / "copper.extxyz", [bulk("Cu"), bulk("Cu", "bcc", a=2.85)])


def test_assess_command_assesses_first_structure(run_command, tmp_path):
    result = run_command(f"{COMMAND} --supercell 2 -n 1 --database hull.db --plot bands.png")
    assert result.exit_code == 0
    assert "Structure 1 of 2" in result.stderr
    assert "yes: no imaginary frequency" in result.stdout
    assert "Above the hull of emt" in result.stdout
    assert (tmp_path / "hull.db").exists()
    assert (tmp_path / "bands.png").read_bytes().startswith(b"\x89PNG")


def test_assess_command_writes_lower_structure(run_command, tmp_path):
    result = run_command(f"{COMMAND} --index 2 --no-hull --supercell 2,2,2 -o lower.extxyz")
    assert result.exit_code == 0
    assert "NO: " in result.stdout
    assert ase.io.read(tmp_path / "lower.extxyz").info["distortion_of"] == "Im-3m"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--index 3", "index must be between 1 and 2; got 3"),
        ("--supercell 2,2", "supercell must be one integer or three"),
        ("--supercell 1.5", "supercell must be one integer or three"),
        ("--database a.db -o a.db", "--output must differ from the database"),
        ("--plot bands.txt", "must be an image format"),
    ],
)
def test_assess_command_rejects_invalid_flags(run_command, flags, message):
    result = run_command(f"{COMMAND} {flags}")
    assert result.exit_code == 1
    assert message in result.stderr
