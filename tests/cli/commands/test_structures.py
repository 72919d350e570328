import ase.io
from ase.build import bulk


def test_relax_command_saves_successes_and_reports_failures(run_command):
    ase.io.write("copper.extxyz", bulk("Cu"))
    ase.io.write("iron.extxyz", bulk("Fe"))  # EMT has no parameters for iron
    result = run_command("ase-uflow relax copper.extxyz iron.extxyz --relaxer ase.calculators.emt:EMT -o out.extxyz")
    assert result.exit_code == 1
    assert "Fm-3m (225)" in result.stdout
    assert "iron.extxyz failed: " in result.stderr
    assert [atoms.info["source"] for atoms in ase.io.read("out.extxyz", ":")] == ["copper.extxyz"]
