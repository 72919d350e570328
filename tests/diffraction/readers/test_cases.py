"""The files in cases/, which hold simulated patterns of rutile."""

from pathlib import Path

import pytest

from ase_uflow.diffraction.readers import read_pattern

CASES_DIRECTORY = Path(__file__).parent / "cases"
COPPER_SCAN = (1040, 20, 71.95, 2009)
SYNCHROTRON_SCAN = (1072, 2.5, 9.997, 2041)
COBALT_SCAN = (1067, 20, 83.96, 1992)


@pytest.mark.parametrize(
    ("name", "expected_scan", "expected_radiation"),
    [
        ("centideg.fxye", SYNCHROTRON_SCAN, "0.2 Å"),
        ("d_A.dat", COPPER_SCAN, "Cu Kα1 assumed"),
        ("index_unnamed.csv", (170, 20, 28.45, 2009), "Cu Kα assumed"),
        ("keV.xy", SYNCHROTRON_SCAN, "0.2 Å"),
        ("metres_0.2A.xy", SYNCHROTRON_SCAN, "0.2 Å"),
        ("name_mo_ka.xy", COPPER_SCAN, "Cu Kα assumed"),
        ("nan_gap.xy", (1034, 20, 71.95, 2009), "Cu Kα assumed"),
        ("philips.udf", COPPER_SCAN, "Cu Kα"),
        ("q_A.dat", COPPER_SCAN, "Cu Kα1 assumed"),
        ("q_fit2d.chi", COPPER_SCAN, "Cu Kα1 assumed"),
        ("q_nm.dat", COPPER_SCAN, "Cu Kα1"),
        ("scan.xy.gz", COPPER_SCAN, "Cu Kα assumed"),
        ("spaced_names.txt", COPPER_SCAN, "Cu Kα assumed"),
        ("start_step_end.dat", COPPER_SCAN, "Cu Kα assumed"),
        ("target_fe.xy", COPPER_SCAN, "Cu Kα assumed"),
        ("two_ranges.uxd", COPPER_SCAN, "Cu Kα"),
        ("wl_1.xy", COBALT_SCAN, "Co Kα1"),
        ("wl_ka1.xy", COBALT_SCAN, "Co Kα1"),
        ("zipped.rasx", COPPER_SCAN, "Cu Kα assumed"),
    ],
)
def test_read_pattern_reads_case(name, expected_scan, expected_radiation):
    pattern, (point_count, start, stop, max_count) = read_pattern(CASES_DIRECTORY / name), expected_scan
    assert len(pattern.counts) == point_count
    assert pattern.two_theta[[0, -1]] == pytest.approx([start, stop], abs=1e-3)
    assert pattern.counts.max() == pytest.approx(max_count)
    assert pattern.radiation.name + " assumed" * pattern.is_wavelength_assumed == expected_radiation


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("neutron.xye", "neutrons are not modelled"), ("rocking.ras", "must be 2θ; got 'Omega'. A rocking curve")],
)
def test_read_pattern_refuses_case(name, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        read_pattern(CASES_DIRECTORY / name)
