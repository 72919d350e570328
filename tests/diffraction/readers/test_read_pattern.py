import numpy as np
import pytest

from ase_uflow import solve
from ase_uflow.diffraction.readers import read_pattern
from tests.diffraction.helpers import TWO_THETA
from tests.diffraction.readers.helpers import build_archive

COUNTS = np.arange(len(TWO_THETA)) % 97 * 20.5
POINTS = list(zip(TWO_THETA, COUNTS, strict=True))


@pytest.mark.parametrize(
    ("name", "text", "expected_radiation"),
    [
        ("a.xy", "\n".join(f"{x} {y}" for x, y in POINTS), None),
        ("a.xye", "0.7000\n" + "\n".join(f"  {x}\t{y}\t1.5" for x, y in POINTS), "0.7 Å"),
        ("a.xy", '\'Id: "" Anode: "Co"\n' + "\n".join(f"{x} {y}" for x, y in POINTS), "Co Kα"),
        (
            "a.txt",
            "##NAMES=X\n##WAVELENGTH=1.540593\n" + "\n".join(f"{x}, {y}" for x, y in POINTS) + "\n##END=\n",
            "Cu Kα1",
        ),
        (
            "a.csv",
            "\ufeffScan 3\r\n\r\nAngle;I\r\n" + "\r\n".join(f"{x};{y};".replace(".", ",") for x, y in POINTS),
            None,
        ),
        ("a.csv", ",two_theta,counts\n" + "\n".join(f'{k},{x},"{y:,}"' for k, (x, y) in enumerate(POINTS)), None),
        ("a.csv", "Intensity,2Theta\n" + "\n".join(f"{y},{x}" for x, y in POINTS[::-1]), None),
        (
            "a.RAS",
            '*HW_XG_TARGET_NAME "Mo"\n*RAS_INT_START\n'
            + "".join(f"{x} {y / 2} 2\n" for x, y in POINTS)
            + "*RAS_INT_END\n",
            "Mo Kα",
        ),
        (
            "a.xrdml",
            '<a xmlns="x"><usedWavelength intended="K-Alpha 1"><kAlpha1>1.78901</kAlpha1><kAlpha2>1.7929</kAlpha2>'
            "<kBeta>1.62</kBeta></usedWavelength><incidentBeamPath><monochromator/></incidentBeamPath>"
            '<dataPoints><positions axis="2Theta"><startPosition>10</startPosition>'
            "<endPosition>79.98</endPosition></positions>"
            f"<counts>{' '.join(map(str, COUNTS))}</counts></dataPoints></a>",
            "Co Kα1",
        ),
        (
            "a.cif",
            "data_a\n_diffrn_radiation_wavelength 0.82\n_pd_meas_2theta_range_min 10\n_pd_meas_2theta_range_max 79.98\n"
            "loop_\n_pd_meas_intensity_total\n" + "\n".join(f"{y}(5)" for y in COUNTS),
            "0.82 Å",
        ),
    ],
    ids=lambda value: str(value)[:12],
)
def test_read_pattern_parses_file_formats(tmp_path, name, text, expected_radiation):
    (tmp_path / name).write_bytes(text.encode())
    pattern = read_pattern(tmp_path / name)
    np.testing.assert_allclose(pattern.two_theta, TWO_THETA)
    np.testing.assert_allclose(pattern.counts, COUNTS)
    assert pattern.radiation.name == (expected_radiation or "Cu Kα")
    assert pattern.is_wavelength_assumed == (expected_radiation is None)
    assert read_pattern(tmp_path / name, "CrKa").radiation.name == "Cr Kα"


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"RAW_1.06POWDAT\0\0\0", "binary file that starts with b'RAW_1.06'"),
        (b"hello", "must contain columns of numbers"),
        (b"28.4 100\n47.3 55\n", "at least 50 points; got 2"),
        (b"609 612 673\n569 602 591\n" * 99, "must be monotonic"),
        (build_archive({"[Content_Types].xml": "<a/>", "xl/workbook.xml": "<a/>"}), "hold one file; got 2 files"),
    ],
    ids=["binary", "no_columns", "peak_list", "not_monotonic", "workbook"],
)
def test_solve_lists_supported_formats_for_invalid_file(tmp_path, content, expected_message):
    path = tmp_path / "scan.raw"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=rf"{expected_message}.*\.xrdml") as raised:
        solve("Si", path)
    assert str(raised.value).startswith(f"{path}: ")
    assert "UTF-8" not in str(raised.value)


@pytest.mark.parametrize("wavelength", [0, 15.4, "Xe", True, float("nan")])
def test_solve_rejects_invalid_wavelength(wavelength):
    with pytest.raises(ValueError, match=rf"wavelength must .*; got {wavelength!r}"):
        solve("Si", (TWO_THETA, COUNTS), wavelength=wavelength)


@pytest.mark.parametrize(
    ("pattern", "expected_message"),
    [
        ((TWO_THETA, COUNTS[1:]), "pattern must be a path, or"),
        ((TWO_THETA, COUNTS * np.nan), "counts must be finite; got nan"),
        ((TWO_THETA, np.append(COUNTS[1:], np.inf)), "counts must be finite; got inf"),
        ((range(10**9), range(10**9)), "at most 1,000,000 points; got 1,000,000,000"),
        (np.broadcast_to(0.0, (2, 10**9)), "at most 1,000,000 points; got 1,000,000,000"),
        ((TWO_THETA * 10, COUNTS), "two_theta must be in degrees.*got 100 to 799.8"),
    ],
)
def test_read_pattern_rejects_invalid_arrays(pattern, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        read_pattern(pattern)


@pytest.mark.parametrize("placeholder", [np.nan, 0, -1, np.ma.masked], ids=["nan", "zero", "negative", "masked_array"])
def test_read_pattern_skips_masked_points(placeholder):
    counts = np.random.default_rng(0).poisson(500, len(TWO_THETA)).astype(float)
    counts = np.ma.array(counts) if placeholder is np.ma.masked else counts
    counts[100:130] = placeholder
    pattern = read_pattern((TWO_THETA, counts))
    np.testing.assert_array_equal(pattern.two_theta, np.delete(TWO_THETA, range(100, 130)))


@pytest.mark.parametrize(("mean", "background"), [(1, 0), (3, 0), (100, 100)])
def test_read_pattern_keeps_zeros_near_background(mean, background):
    counts = np.random.default_rng(0).poisson(mean, len(TWO_THETA)) - background
    np.testing.assert_array_equal(read_pattern((TWO_THETA, counts)).counts, counts)
