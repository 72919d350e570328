import csv

from tests.helpers import run_python

EMT_FLAGS = "-n 2 --top 1 --relaxer ase.calculators.emt:EMT"


def read_csv_formulas(path):
    with path.open() as file:
        return [row["formula"] for row in csv.DictReader(file)]


def test_screen_command_reports_invalid_rows_and_escapes_them_in_csv(run_command, tmp_path):
    (tmp_path / "list.txt").write_text("NaN\n=cmd()\n\nInF\n../x\nNNa\n")
    result = run_command("ase-uflow screen list.txt -o c.db --csv c.csv -n 2 -z 1 --top 1 --workers 1")
    assert result.exit_code == 0
    assert "Warning: line 2:" in result.stderr
    assert "Warning: line 5:" in result.stderr
    assert "Na1N1" in result.stdout
    assert read_csv_formulas(tmp_path / "c.csv") == ["Na1N1", "In1F1", "'=cmd()", "'../x"]
    assert "Rows: 1" in run_python("-m", "ase", "db", "c.db", "compound=Na1N1").stdout


def test_screen_command_fails_and_retries_after_calculator_error(run_command, tmp_path):
    (tmp_path / "list.txt").write_text("Cu\nFe\n")  # EMT has no parameters for iron
    for computed_count in 2, 1:
        result = run_command(f"ase-uflow screen list.txt -o a.db -z 1 {EMT_FLAGS}")
        assert result.exit_code == 1
        assert f"({computed_count} run now)" in result.stderr
        assert "Fe did not finish" in result.stderr


def test_system_command_prints_writes_and_plots(run_command, tmp_path):
    result = run_command(f"ase-uflow system Cu-Au --max-atoms 2 --plot hull.png --csv hull.csv {EMT_FLAGS}")
    assert result.exit_code == 0
    assert "3 compositions, into Cu-Au.db" in result.stderr
    assert result.stdout.startswith("Cu-Au by emt at 0 GPa\n")
    assert sorted(read_csv_formulas(tmp_path / "hull.csv")) == ["Au", "AuCu", "Cu"]
    assert (tmp_path / "hull.png").exists()


def test_system_command_only_lists_compositions_in_dry_run(run_command, tmp_path):
    result = run_command("ase-uflow system Li-O --max-atoms 2 --include Li4O2 --dry-run")
    assert result.exit_code == 0
    assert result.stdout == "Li\nO\nLi2O\nLiO\n"
    assert list(tmp_path.iterdir()) == []
