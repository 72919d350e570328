import numpy as np
import pytest
from ase.build import bulk

from ase_uflow.diffraction.acceptance import has_enough_bragg_peaks
from ase_uflow.diffraction.peaks import find_peak_indices
from tests.diffraction.helpers import TWO_THETA, compute_reflections, process_scan, simulate_scan
from tests.helpers import build_rutile


def test_find_peak_indices_returns_separated_positive_peaks_highest_first():
    values = np.array([0, 2, 0, 3, 0, -2, -1, -2, 0, 5, 0], dtype=float)
    assert find_peak_indices(values, 1).tolist() == [9, 3, 1]
    assert find_peak_indices(values, 2).tolist() == [9, 3]


@pytest.mark.parametrize("width", [0.08, 0.2, 0.8])
def test_from_pattern_measures_peak_width(width):
    profile = (2.0 ** -((2 * (TWO_THETA[:, None] - [25, 38, 55]) / width) ** 2)).sum(axis=1)
    pattern = process_scan((TWO_THETA, np.random.default_rng(0).poisson(200 + 5000 * profile)))
    assert pattern.peak_width == pytest.approx(width, rel=0.15)
    assert pattern.typical_angle == pytest.approx(38, abs=0.1)


@pytest.mark.parametrize("count", [0, 100, 1234.567])
def test_from_pattern_rejects_constant_scan(count):
    with pytest.raises(ValueError, match="no peaks"):
        process_scan((TWO_THETA, np.full(len(TWO_THETA), count)))


def test_peaks_lists_only_alpha1_lines(rutile_pattern):
    radiation, angles = rutile_pattern.radiation, rutile_pattern.peaks.two_theta
    expected = radiation.to_two_theta(compute_reflections(build_rutile(), radiation, 6.0).q) + 0.05
    assert len(angles) >= 10
    assert np.abs(angles[:, None] - expected).min(axis=1).max() < 0.02


@pytest.mark.parametrize("width", [0.05, 0.1, 0.5, 2.0])
def test_bragg_peak_indices_counts_each_doublet_once(width):
    pattern = process_scan(simulate_scan(bulk("Au", a=4.078), width=width))
    np.testing.assert_allclose(pattern.two_theta[pattern.bragg_peak_indices], [38.2, 44.4, 64.6, 77.6], atol=0.3)


def test_bragg_peak_indices_finds_peaks_on_amorphous_background():
    _, counts = simulate_scan(bulk("Au", a=4.078))
    diffuse = np.random.default_rng(0).poisson(10_000 * 2.0 ** -(((TWO_THETA - 25) / 5) ** 2))
    assert len(process_scan((TWO_THETA, counts + diffuse)).bragg_peak_indices) == 4


@pytest.mark.parametrize("seed", range(20))
def test_bragg_peak_indices_ignores_diffuse_maxima_and_noise(seed):
    rng, maximum_count = np.random.default_rng(seed), seed % 5
    centres, widths = rng.uniform(15, 70, maximum_count), rng.uniform(4, 14, maximum_count)
    maxima = 2.0 ** -((2 * (TWO_THETA[:, None] - centres) / widths) ** 2) @ rng.uniform(0.1, 1, maximum_count)
    counts = rng.poisson(10 ** rng.uniform(1, 5) * (maxima + rng.uniform(0.05, 0.5)))
    assert not has_enough_bragg_peaks(process_scan((TWO_THETA, counts)))
