import ase.io
import pytest

from ase_uflow.global_search.driver import SearchDriver
from tests.global_search.helpers import shrink_batches

COMMAND = "ase-uflow search Cu3Au -n 2 -z 1 --top 2 --relaxer ase.calculators.emt:EMT --max-evaluations 60"


def test_search_command_prints_writes_and_plots(run_command, tmp_path, monkeypatch):
    shrink_batches(monkeypatch)
    result = run_command(f"{COMMAND} -o found.extxyz --plot history.png --database search.db")
    assert result.exit_code == 0
    assert "(predict)" in result.stderr
    assert "Not converged" in result.stdout
    assert ase.io.read(tmp_path / "found.extxyz", 0).info["rank"] == 1
    assert ase.io.read(tmp_path / "search.db", 0).symbols.formula.count() == {"Cu": 3, "Au": 1}
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")


def test_search_command_writes_its_best_on_interrupt(run_command, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(SearchDriver, "run_tasks", interrupt)
    result = run_command(f"{COMMAND} -o found.extxyz")
    assert result.exit_code == 130
    assert "Interrupted" in result.stdout
    assert (tmp_path / "found.extxyz").exists()


@pytest.mark.parametrize(
    ("flags", "message"), [("--time-limit -5", "time_limit must"), ("-o a.db --database a.db", "output must differ")]
)
def test_search_command_rejects_invalid_flags(run_command, flags, message):
    result = run_command(f"ase-uflow search MgO {flags}")
    assert result.exit_code == 1
    assert message in result.stderr
