import pytest

from tests.helpers import REPOSITORY_ROOT, run_python

from .helpers import BLOCK_IMPORTS


@pytest.mark.slow
def test_device_check_passes_in_a_clone_with_minimal_dependencies():
    script = BLOCK_IMPORTS + "import runpy; runpy.run_module('training.device_check', run_name='__main__')"
    assert run_python("-c", script, "--seconds", 4, cwd=REPOSITORY_ROOT).stdout.count("ok  ") >= 4
