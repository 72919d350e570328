import io
import runpy
import sys
from contextlib import chdir, redirect_stdout

import pytest

from tests.helpers import REPOSITORY_ROOT

EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "examples"


def run_example(command_line, working_directory):
    """Run a script of `examples/` in this process, and return its standard output."""
    script, *arguments = command_line.split()
    with pytest.MonkeyPatch.context() as patch, chdir(working_directory), redirect_stdout(io.StringIO()) as stdout:
        patch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(EXAMPLE_DIRECTORY / script), run_name="__main__")
    return stdout.getvalue()
