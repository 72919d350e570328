import re

import pytest

from tests.examples.helpers import run_example


@pytest.mark.slow
def test_sio2_polymorphs_finds_quartz_and_then_stishovite(tmp_path):
    output = run_example("sio2_polymorphs.py -n 15 --potential chgnet-r2scan-d3", tmp_path)
    assert re.search(r"Found: quartz from 0\.0 GPa.*stishovite", output)
