import ase.db
import pytest

from ase_uflow import predict


def test_predict_command_prints_writes_and_plots(run_command, tmp_path):
    result = run_command("ase-uflow predict MgO -n 3 -z 1 --top 2 -o best.db --plot best.png --workers 1")
    expected = predict("MgO", n=3, z=1, top=2)
    assert result.exit_code == 0
    assert "1 Mg, 1 O" in result.stderr
    assert result.stdout == f"{expected}\n"
    row = ase.db.connect(tmp_path / "best.db").get(rank=1)
    assert row.spacegroup_number == expected[0].info["spacegroup_number"]
    assert row.potential == "chgnet-r2scan-d3"
    assert row.converged
    assert row.energy == pytest.approx(2 * row.enthalpy_per_atom)
    assert (tmp_path / "best.png").read_bytes().startswith(b"\x89PNG")
