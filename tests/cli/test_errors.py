import logging
import sys
import warnings

import pytest

from ase_uflow.cli.errors import create_app, run_app


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict Si02", "SiO2"),
        ("predict Y3Al5O12:Ce", "Y2.97Ce0.03Al5O12"),
        ("predict NaCl --cell 5,5", "cell must"),
        ("predict NaCl --cell five", "cell must be numbers separated by commas; got 'five'"),
        ("pressure NaCl --gpa 5:0:1", "first:last:step"),
        ("predict [red]", "got '[red]'"),
        ("predict NaCl -n 0", "n must be"),
        ("predict NaCl -n many", "-n"),
        ("predict NaCl -z 3-1", "z must be"),
        ("predict NaCl --pressure nan", "pressure"),
        ("predict NaCl --relaxer mace", "chgnet"),
        ("predict NaCl -o existing.extxyz", "exists"),
        ("predict NaCl --plot existing.extxyz", "exists"),
        ("predict NaCl --plot a.doc", ".png"),
        ("predict NaCl -o missing/a.cif", "does not exist"),
        ("predict NaCl -o POSCAR", "holds one"),
        ("generate NaCl -o a.unknown", "format"),
        ("generate NaCl -n 1 -o a.png", "cannot hold"),
        ("generate NaCl --steps 0", "steps"),
        ("generate NaCl --checkpoint existing.extxyz", "not a checkpoint"),
        ("seeds existing.extxyz -f poscar -o run -z 2", "--z must be omitted"),
        ("screen existing.extxyz -o a.db --csv a.db", "--csv must differ"),
        ("system Li-Fe-P-O --plot a.png", "binary or ternary"),
    ],
)
def test_invalid_input_gives_one_error_line(run_command, tmp_path, line, message):
    (tmp_path / "existing.extxyz").write_text("user data")
    result = run_command(f"ase-uflow {line}")
    assert result.exit_code != 0
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert message in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]


def test_keyboard_interrupt_gives_one_line(run_command, monkeypatch):
    def raise_interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr("ase_uflow.cli.inputs.read_metadata", raise_interrupt)
    result = run_command("ase-uflow predict NaCl")
    assert result.exit_code == 130
    assert result.stdout == ""
    assert result.stderr == "Interrupted\n"


def test_run_app_shows_log_records_and_warnings_on_stderr(capsys, monkeypatch):
    app, logger = create_app("A test application."), logging.getLogger("ase_uflow.test")

    @app.command()
    def emit_diagnostics():
        logger.debug("hidden")
        logger.info("step %d", 1)
        logger.warning("two\nlines")
        logger.error("[red]")
        warnings.warn("from warnings", stacklevel=1)

    monkeypatch.setattr(sys, "argv", ["test"])
    with pytest.raises(SystemExit):
        run_app(app)
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert stderr.splitlines() == ["step 1", "Warning: two lines", "Error: [red]", "Warning: from warnings"]
    assert logger.parent.handlers == []
    assert logger.parent.propagate
