import pytest

from ase_uflow._utils import progress


@pytest.mark.parametrize(("enabled", "expected"), [(True, "Relaxing 2/5\nRelaxing 5/5\n"), (False, "")])
def test_track_progress_writes_lines_only_if_enabled(enabled, expected, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    with progress.track_progress("Relaxing", 5, enabled) as add_completed:
        add_completed(2)
        add_completed(3)
    assert capsys.readouterr().err == expected
