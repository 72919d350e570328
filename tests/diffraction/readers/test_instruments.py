import gzip

import numpy as np
import pytest

from tests.diffraction.readers import helpers
from tests.diffraction.readers.helpers import ANGLES, COUNTS, assert_scan_equal, format_list, format_rows

RANGES = [(ANGLES, COUNTS, 2.0)]
BUILDERS_WITH_AXIS = [
    helpers.build_xrdml,
    helpers.build_uxd,
    helpers.build_ras,
    helpers.build_rasx,
    helpers.build_asc,
    helpers.build_brml,
    helpers.build_raw_version_3,
    helpers.build_raw_version_4,
]
BUILDERS = [*BUILDERS_WITH_AXIS, helpers.build_raw_version_1, helpers.build_raw_version_2]
GSAS_TITLE = "rutile\n# Calibrated wavelength = 0.413909\n"
GSAS_FIELDS_BY_RECORD_TYPE = {
    "STD": [f" 2{count:6d}" for count in COUNTS],
    "": [f"{count:8d}" for count in COUNTS],
    "ESD": [f"{count:8.1f}{count**0.5:8.5f}" for count in COUNTS],  # the two fields touch
}


def build_gsas(record_type, bin_type="CONST"):
    if record_type in GSAS_FIELDS_BY_RECORD_TYPE:
        fields = "".join(GSAS_FIELDS_BY_RECORD_TYPE[record_type]) + f"{0:8d}" * 10
        body = "".join(fields[start : start + 80] + "\n" for start in range(0, len(fields), 80))
    else:
        body = format_rows(*[100 * ANGLES, COUNTS, COUNTS**0.5][: len(record_type) - 1])
    return f"{GSAS_TITLE}BANK 1  200  20 {bin_type} 2000 25 0 0 {record_type}\n{body}"


def build_udf(counts=COUNTS):
    return (
        "SampleIdent,Mo Ka,/\nTitle2,,/\nAnode,Co,/\nLabdaAlpha1, 1.78901,/\nLabdaAlpha2, 1.79290,/\n"
        "RatioAlpha21, 0.45000,/\nDivergenceSlit,Fixed, 1/2,/\nMonochromatorUsed,YES ,/\n"
        f"DataAngleRange,  20.0000,  69.7500,/\nScanStepSize,   0.250,/\nRawScan\n{format_list(counts, ',  ')},/\n"
    )


@pytest.mark.parametrize("build_file", BUILDERS)
def test_read_pattern_reads_instrument_file(read_content, build_file):
    pattern = read_content(build_file(RANGES))
    assert_scan_equal(pattern)
    assert pattern.radiation.name == "Co Kα"
    assert pattern.radiation.doublet_ratio == 0.5
    assert not pattern.is_wavelength_assumed


@pytest.mark.parametrize("build_file", BUILDERS)
def test_read_pattern_scales_ranges_by_counting_time(read_content, build_file):
    ranges = [(ANGLES[119:], 10 * COUNTS[119:], 20.0), (ANGLES[:121], COUNTS[:121], 2.0)]
    assert_scan_equal(read_content(build_file(ranges)))


@pytest.mark.parametrize("build_file", BUILDERS)
def test_read_pattern_adds_repeated_scans(read_content, build_file):
    repeats = np.random.default_rng(1).poisson([COUNTS, COUNTS, 4 * COUNTS])
    ranges = [(ANGLES, counts, time) for counts, time in zip(repeats, (2.0, 2.0, 8.0), strict=True)]
    assert_scan_equal(read_content(build_file(ranges)), repeats.sum(axis=0))


@pytest.mark.parametrize("build_file", BUILDERS)
@pytest.mark.parametrize(
    "second_range", [(ANGLES, np.roll(COUNTS, 12), 2.0), (ANGLES + 1, COUNTS, 2.0)], ids=["other_peaks", "other_range"]
)
def test_read_pattern_refuses_series(read_content, build_file, second_range):
    with pytest.raises(ValueError, match="not an area map or a series; got 2 scans"):
        read_content(build_file([*RANGES, second_range]))


@pytest.mark.parametrize(
    "content",
    [
        helpers.build_xrdml(RANGES * 2, attributes='measurementType="Area measurement" measurementStepAxis="Omega"'),
        helpers.build_ras(RANGES * 2, fields='*MEAS_3DE_STEP_AXIS_INTERNAL "Omega"'),
    ],
    ids=["xrdml", "ras"],
)
def test_read_pattern_refuses_declared_area_map(read_content, content):
    with pytest.raises(ValueError, match="not an area map or a series; got 2 scans at different Omega"):
        read_content(content)


@pytest.mark.parametrize("build_file", BUILDERS_WITH_AXIS)
def test_read_pattern_refuses_rocking_curve(read_content, build_file):
    with pytest.raises(ValueError, match=r"the scan axis must be 2θ; got '(Omega|theta)'\. A rocking curve"):
        read_content(build_file(RANGES, "Omega"))


def build_optics(beam, crystal):
    return f"<{beam}BeamPath><monochromator><crystal>{crystal}</crystal></monochromator></{beam}BeamPath>"


@pytest.mark.parametrize(
    ("build_file", "options", "expected_ratio"),
    [
        (helpers.build_xrdml, {"ratio": 0.3}, 0.3),
        (helpers.build_xrdml, {"ratio": 0}, 0),
        (helpers.build_xrdml, {"optics": build_optics("incident", "Ge")}, 0),
        (helpers.build_xrdml, {"optics": build_optics("diffracted", "Ge")}, 0),
        (helpers.build_xrdml, {"optics": build_optics("diffracted", "PG")}, 0.5),
        (helpers.build_xrdml, {"optics": '<incidentBeamPath><xRayMirror hybrid="true"/></incidentBeamPath>'}, 0),
        (helpers.build_xrdml, {"optics": '<incidentBeamPath><xRayMirror hybrid="false"/></incidentBeamPath>'}, 0.5),
        (helpers.build_uxd, {"monochromator_code": 2}, 0),
        (helpers.build_raw_version_3, {"monochromator_code": 3}, 0),
        (helpers.build_raw_version_4, {"monochromator_code": 1}, 0),
        (helpers.build_raw_version_4, {"monochromator_code": 7}, 0.5),
        (helpers.build_brml, {"optic": "Monochromator"}, 0),
        (helpers.build_ras, {"fields": '*HW_I_MONOCHRO_NAME_INTERNAL "Ge(220)x2"'}, 0),
        (helpers.build_ras, {"fields": '*MEAS_COND_XG_WAVE_TYPE "Ka1"'}, 0),
        (helpers.build_rasx, {"optics": "PB-Ge(220)x2_Compress"}, 0),
        (helpers.build_asc, {"monochromator": "Ge(220)x4"}, 0),
    ],
)
def test_read_pattern_takes_doublet_ratio_from_optics(read_content, build_file, options, expected_ratio):
    radiation = read_content(build_file(RANGES, **options)).radiation
    assert radiation.doublet_ratio == expected_ratio
    assert radiation.name == ("Co Kα" if expected_ratio else "Co Kα1")


def test_read_pattern_keeps_doublet_of_unlisted_anode(read_content):
    content = helpers.build_xrdml(RANGES).replace("1.7890100", "1.340127").replace("1.7929000", "1.344026")
    radiation = read_content(content).radiation
    assert radiation.wavelengths == (1.340127, 1.344026)
    assert radiation.doublet_ratio == 0.5


@pytest.mark.parametrize(
    "content",
    [
        helpers.build_xrdml(RANGES).replace("K-Alpha 1", "K-Beta"),
        helpers.build_ras(RANGES, fields='*MEAS_COND_XG_WAVE_TYPE "Kb"'),
        helpers.build_uxd(RANGES).replace("_ANODE", "_WL3=1.62079\n_RANGE_WL=1.62079\n_ANODE"),
    ],
    ids=["xrdml", "ras", "uxd"],
)
def test_read_pattern_uses_kbeta_if_selected(read_content, content):
    assert read_content(content).radiation.wavelengths == pytest.approx((1.6208, 1.6208), abs=1e-4)


@pytest.mark.parametrize(("tag", "is_corrected"), [("counts", False), ("intensities", True)])
def test_parse_xrdml_applies_corrections_once(read_content, tag, is_corrected):
    factors = np.linspace(1, 0.3, len(ANGLES))
    corrections = (
        "<commonBeamAttenuationFactor>2</commonBeamAttenuationFactor>"
        f"<divergenceCorrections>{format_list(factors)}</divergenceCorrections>"
    )
    pattern = read_content(helpers.build_xrdml(RANGES, corrections=corrections, tag=tag))
    assert_scan_equal(pattern, COUNTS if is_corrected else 2 * factors * COUNTS)


@pytest.mark.parametrize("build_file", [helpers.build_brml, helpers.build_raw_version_3, helpers.build_uxd])
def test_read_pattern_skips_unmeasured_points_of_aborted_scan(read_content, build_file):
    pattern = read_content(build_file([(ANGLES, np.where(ANGLES < 40, COUNTS, -9999), 2.0)]))
    np.testing.assert_allclose(pattern.two_theta, ANGLES[ANGLES < 40])


def test_parse_udf_reads_scan_and_ratio(read_content):
    pattern = read_content(build_udf())
    assert_scan_equal(pattern)
    assert pattern.radiation.name == "Co Kα"
    assert pattern.radiation.doublet_ratio == 0.45


@pytest.mark.parametrize("record_type", ["STD", "", "ESD", "FXY", "FXYE"])
def test_parse_gsas_reads_record_type(read_content, record_type):
    pattern = read_content(build_gsas(record_type))
    assert_scan_equal(pattern)
    assert pattern.radiation.name == "0.413909 Å"


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (build_gsas("FXYE", "RALF"), "neutrons are not modelled.*time-of-flight"),
        (build_gsas("STD", "EDS"), "must have CONST bins"),
        (build_gsas("STD") * 2, "got 2 GSAS banks"),
        (build_gsas("FXYE").replace("FXYE", ""), "must have 200 points; got 600"),
        ("data_a\n_cell_length_a 4.59\n", "must contain a measured powder pattern"),
        ("data_a\nloop_\n_pd_meas_time_of_flight\n_pd_meas_counts_total\n1000 5\n", "neutrons are not modelled"),
        ("data_a\n_diffrn_radiation_probe neutron\n_pd_meas_counts_total 5\n", "neutrons are not modelled"),
    ],
    ids=["time_of_flight", "energy", "banks", "record_type", "structure_cif", "time_of_flight_cif", "neutron_cif"],
)
def test_read_pattern_names_unsupported_content(read_content, content, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        read_content(content)


def test_parse_powder_cif_reads_doublet_and_counting_times(read_content):
    times = np.where(ANGLES < 45, 1, 5)
    pattern = read_content(
        "data_a\nloop_\n_diffrn_radiation_wavelength\n_diffrn_radiation_wavelength_wt\n1.5406 1.0\n1.5444 0.4\n"
        "loop_\n_pd_meas_2theta_scan\n_pd_meas_counts_total\n_pd_meas_step_count_time\n"
        f"19.75 ? 1\n{format_rows(ANGLES, COUNTS * times, times)}"
    )
    assert_scan_equal(pattern)
    assert pattern.radiation.doublet_ratio == 0.4


@pytest.mark.parametrize("row_length", [1, 2, 8, 10])
def test_parse_step_scan_reads_counts(read_content, row_length):
    pattern = read_content(f"! Co Ka\n  20.000  0.250  69.750 rutile\n{format_list(COUNTS, row_length=row_length)}")
    assert_scan_equal(pattern)
    assert pattern.radiation.name == "Co Kα"


def test_parse_step_scan_ignores_table_with_similar_first_row(read_content):
    counts = COUNTS / 1000
    assert_scan_equal(read_content(format_rows(ANGLES, counts, np.full(len(ANGLES), 70))), counts)


def build_all_files():
    contents = [build_file(RANGES) for build_file in BUILDERS]
    contents += [build_udf(), build_gsas("STD"), build_gsas("FXYE"), f"20 0.25 69.75\n{format_list(COUNTS)}"]
    contents += [gzip.compress(format_rows(ANGLES, COUNTS).encode())]
    return [content.encode() if isinstance(content, str) else content for content in contents]


def test_read_pattern_refuses_truncated_files(read_content):
    for content in build_all_files():
        if b"_2THETACOUNTS" not in content:  # .uxd declares neither its end nor its number of points
            with pytest.raises(ValueError, match=r"truncated|intact|complete"):
                read_content(content[: content.rfind(b"\n", 0, -200) + 1 if content.isascii() else -200])


def test_read_pattern_raises_only_value_errors_for_corrupt_files(read_content):
    rng, messages = np.random.default_rng(0), []
    for content in [*build_all_files(), f"# Energy: 30 keV\nQ (1/nm),I\n{format_rows(ANGLES, COUNTS)}".encode()]:
        for _ in range(25):
            start = rng.integers(min(len(content), 1100))
            replacement = rng.choice([b"", b"0", b"-", b"\n", b"\xff\xff", b"1e999 "])
            try:
                read_content(content[:start] + replacement + content[start + rng.integers(1, 40) :])
            except ValueError as error:
                messages.append(str(error))
    assert len(messages) > 100
    assert all("scan.dat: " in message for message in messages)
