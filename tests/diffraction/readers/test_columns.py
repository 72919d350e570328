import numpy as np
import pytest

from tests.diffraction.readers.helpers import ANGLES, COUNTS, CU_KALPHA1, assert_scan_equal, format_rows

Q = 4 * np.pi * np.sin(np.radians(ANGLES / 2)) / CU_KALPHA1
D = 2 * np.pi / Q
INDEX = np.arange(len(ANGLES))
ERRORS = COUNTS**0.5
TIMES = np.where(ANGLES < 45, 2, 10)


@pytest.mark.parametrize(
    ("header", "columns", "delimiter"),
    [
        ("2theta (deg)  d (A)  Intensity (counts)", (ANGLES, D, COUNTS), " "),
        ("# d spacing  2 theta  sigma(I)  I", (D, ANGLES, ERRORS, COUNTS), " "),
        ("No. Pos. [°2Th.] Iobs [cts] Icalc [cts]", (INDEX + 1, ANGLES, COUNTS, ERRORS), " "),
        ("Theta\t2Theta\tYcalc\tYobs", (ANGLES / 2, ANGLES, ERRORS, COUNTS), "\t"),
        ("#\t2theta\tI", (ANGLES, COUNTS), "\t"),
        ("2theta\tI", (ANGLES, COUNTS), "\t\t"),
        ("[Scan points]\nAngle, TimePerStep, Intensity, ESD", (ANGLES, TIMES, COUNTS * TIMES / 2, ERRORS), ","),
        ("Angle;Count time;Intensity (cps)", (ANGLES, TIMES, COUNTS), ";"),
        ("Point,d,2Theta,Intensity,ESD", (INDEX + 1, D, ANGLES, COUNTS), ","),
        ("Point,2Theta,Intensity", (INDEX + 1, ANGLES, COUNTS, ERRORS), ","),
        ('"2Theta, deg","Error, cps","Intensity, cps"', (ANGLES, ERRORS, COUNTS), ","),
        ("intensity two_theta", (INDEX, COUNTS, ANGLES), " "),
        ("theta,intensity", (ANGLES, COUNTS), ","),
        ("# 2th_rad I", (np.radians(ANGLES), COUNTS), " "),
        ("", (INDEX, ANGLES, COUNTS), ","),
        ("", (ANGLES, D, np.ones(len(ANGLES)), COUNTS), " "),
        ("Sample D", (ANGLES, COUNTS), " "),
        ("D8 Advance", (ANGLES, COUNTS), " "),
        ("Rutile 2theta", (ANGLES, COUNTS), " "),
        ("Chi phase, low angle", (ANGLES, COUNTS), " "),
        ("a.tif: 2-theta Scan\n2-Theta Angle (Degrees)\nIntensity\n  200  1", (ANGLES, COUNTS), " "),
        ("# q_A^-1 I sigma", (Q, COUNTS, ERRORS), " "),
        ("Q (Å⁻¹),Intensity (a.u.)", (Q, COUNTS), ","),
        ("q [1/nm]  I", (10 * Q, COUNTS), " "),
        ("Q / nm-1 S(Q)", (10 * Q, COUNTS), " "),
        ("Q\tIntensity\nnm^-1\tcounts", (10 * Q, COUNTS), "\t"),
        ("# chi_Q chi_I", (Q, COUNTS), " "),
        ("q_AA^-1 I", (Q, COUNTS), " "),
        ("Q values,I", (Q, COUNTS), ","),
        ("Q I", (10 * Q, COUNTS), " "),
        ("Intensity;d-spacing [Å]", (COUNTS, D), ";"),
        ("d (nm),counts", (D / 10, COUNTS), ","),
        ("a.tif: D-spacing Scan\nD-spacing (Angstroms)\nIntensity\n200", (D, COUNTS), " "),
        ("", (D, COUNTS), " "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parse_columns_finds_axis_and_counts(read_content, header, columns, delimiter):
    assert_scan_equal(read_content(f"{header}\n{format_rows(*columns, delimiter=delimiter)}"))


@pytest.mark.parametrize(
    ("header", "columns", "expected_message"),
    [
        ("Omega Intensity", (ANGLES, COUNTS), "must be 2θ; got 'omega'. A rocking curve"),
        ("Scan axis,Omega\nAngle,Intensity", (ANGLES, COUNTS), "A rocking curve"),
        ("# r_mm I", (ANGLES, COUNTS), "must be 2θ; got 'r mm'"),
        ("a.tif\nRadial Distance (mm)\nIntensity\n200", (ANGLES, COUNTS), "must be 2θ; got 'r'"),
        ("TOF Counts", (ANGLES, COUNTS), "neutrons are not modelled"),
        ("theta I", (ANGLES / 2, COUNTS), "may be θ, 2θ or a rocking curve"),
        ("2Theta Omega I", (np.tile(ANGLES, 2), np.repeat([1, 2], 200), np.tile(COUNTS, 2)), "not an area map"),
        ("", (Q, COUNTS), "may be Q or d"),
        ("Q I", (3.5 * Q, COUNTS), "must give its unit"),
        ("# Cu Ka\nq_A^-1 I", (10 * Q, COUNTS), "Q must be at most 8.16 1/Å with Cu Kα"),
        ("", (INDEX, COUNTS), "only row numbers"),
        ("", (ANGLES // 1, ANGLES % 1 * 100, COUNTS), "comma as both decimal mark and separator"),
        ("10 1\n11 x", (ANGLES, COUNTS), "line 2 must have numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parse_columns_names_cause_of_refusal(read_content, header, columns, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        read_content(f"{header}\n{format_rows(*columns)}")


@pytest.mark.parametrize(("header", "wavelength"), [("# Wavelength: 7e-11 m\n", None), ("# Cu Ka\n", 0.7)])
def test_read_pattern_converts_q_with_known_wavelength(read_content, header, wavelength):
    pattern = read_content(f"{header}# q_A^-1 I\n{format_rows(Q, COUNTS)}", wavelength)
    assert pattern.radiation.name == "0.7 Å"
    assert not pattern.is_wavelength_assumed
    np.testing.assert_allclose(pattern.radiation.to_q(pattern.two_theta), Q, rtol=1e-6)


def test_read_pattern_assumes_wavelength_that_reaches_largest_q(read_content):
    q = np.linspace(1, 30, len(COUNTS))
    pattern = read_content(f"# Q I\n{format_rows(q, COUNTS[::-1] * np.exp(-q / 2) + 1)}".replace("Q", "Q(1/A)"))
    assert pattern.is_wavelength_assumed
    np.testing.assert_allclose(pattern.radiation.to_q(pattern.two_theta), q, rtol=1e-6)


@pytest.mark.parametrize("placeholder", ["nan", "NaN", "", "#N/A", "--", "-1"])
def test_parse_columns_skips_masked_counts(read_content, placeholder):
    rows = [
        f"{angle},{placeholder if 40 <= angle < 42 else count},1" for angle, count in zip(ANGLES, COUNTS, strict=True)
    ]
    pattern = read_content("\n".join(rows))
    np.testing.assert_array_equal(pattern.counts, COUNTS[(ANGLES < 40) | (ANGLES >= 42)])


def test_parse_columns_is_independent_of_table_style(read_content):
    rng = np.random.default_rng(0)
    columns = {
        "2Theta": [f"{angle:.3f}" for angle in ANGLES],
        "Counts": COUNTS,
        "d": D.round(4),
        "ESD": ERRORS.round(2),
    }
    for _ in range(40):
        delimiter, line_end = rng.choice(list(",;\t| ")), rng.choice(["\n", "\r\n", "\r"])
        decimal_mark, quote = "." if delimiter == "," else rng.choice(list(".,")), rng.choice(["", '"'])
        names = rng.permutation(list(columns)[: rng.integers(2, 5)])
        rows = [names, *zip(*(columns[name] for name in names), strict=True)]
        lines = [delimiter.join(f"{quote}{cell}{quote}".replace(".", decimal_mark) for cell in row) for row in rows]
        lines.insert(rng.integers(len(lines)), "")
        title = rng.choice(["", 'Scan of 2" wafer, day 3', "\ufeffRutile"])
        assert_scan_equal(read_content(line_end.join([title, *lines]) + str(line_end) * int(rng.integers(3))))
