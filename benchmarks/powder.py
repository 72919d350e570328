"""Measure how often `solve` ranks the correct structure first, and how often it accepts another compound's pattern.

The targets are a file of structures, whose patterns are simulated, or a table of measured patterns with the columns
file, formula, wavelength and structure_file.
"""

import argparse
import csv
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms
from ase.build import bulk
from pymatgen.analysis.diffraction.xrd import XRDCalculator

from ase_uflow import UFlowError, info_keys, predict, read_structures, solve
from ase_uflow._utils.parallel import map_parallel, resolve_worker_count
from ase_uflow.crystal.composition import parse_formula
from ase_uflow.crystal.similarity import to_pymatgen
from ase_uflow.diffraction.pattern import ANODE_WAVELENGTHS_ANGSTROM, DOUBLET_RATIO
from ase_uflow.diffraction.readers import PatternLike
from ase_uflow.training.evaluation.matching import MP20_TOLERANCES, compute_cspbench_matches, compute_rms_distances
from ase_uflow.training.evaluation.targets import TargetFilter, read_targets

from .common import time_call

TWO_THETA = np.arange(10, 80, 0.02)


@dataclass(frozen=True)
class SimulationConfig:
    """The distributions of a simulated scan's properties. Heights are fractions of the strongest peak."""

    reflection_range_degrees: tuple[float, float] = (9, 81)
    b_factor_range_angstrom2: tuple[float, float] = (0.3, 1.5)
    texture_log_sigma: float = 0.15
    width_range_degrees: tuple[float, float] = (0.06, 0.3)
    lorentzian_fraction_range: tuple[float, float] = (0.2, 0.8)
    impurity_seed_period: int = 3
    impurity_lattice_range_angstrom: tuple[float, float] = (4.5, 6.5)
    max_impurity_height: float = 0.06
    background_height_range: tuple[float, float] = (0.01, 0.1)
    air_scatter_factor: float = 3.0  # times the background
    air_scatter_decay_degrees: float = 15.0
    amorphous_centre_degrees: float = 25.0
    amorphous_width_degrees: float = 8.0
    log10_max_counts_range: tuple[float, float] = (3, 4.3)
    zero_shift_sigma_degrees: float = 0.04


SIMULATION = SimulationConfig()


class BenchmarkCase(NamedTuple):
    """The arguments of `solve`, and the reference structure."""

    formula: str
    pattern: PatternLike
    wavelength: float | None
    structure: Atoms


class CaseResult(NamedTuple):
    """The result for one pattern. The defaults describe a call that raised an error."""

    correct: bool = False  # at CSPBench's tolerances
    loosely_correct: bool = False  # at those or at MP-20's
    solved: bool = False
    fit: float = 0.0
    solve_seconds: float = np.nan
    predict_seconds: float = np.nan


def simulate_profile(atoms: Atoms, width: float, lorentzian_fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Return the Cu Kα profile of a unit mass of `atoms` at `TWO_THETA`. `width` is in degrees, at 2θ = 0."""
    config, (alpha1, alpha2) = SIMULATION, ANODE_WAVELENGTHS_ANGSTROM["Cu"]
    b_factors = dict.fromkeys(atoms.get_chemical_symbols(), rng.uniform(*config.b_factor_range_angstrom2))
    calculator = XRDCalculator(alpha1, debye_waller_factors=b_factors)
    lines = calculator.get_pattern(to_pymatgen(atoms), scaled=False, two_theta_range=config.reflection_range_degrees)
    heights, profile = lines.y * rng.lognormal(0, config.texture_log_sigma, len(lines.y)), np.zeros(len(TWO_THETA))
    for wavelength, weight in (alpha1, 1), (alpha2, DOUBLET_RATIO):
        theta = np.arcsin(np.sin(np.radians(lines.x / 2)) * wavelength / alpha1)
        widths = width * np.sqrt(1 + 2 * np.tan(theta) ** 2)
        squares = (2 * (TWO_THETA[:, None] - np.degrees(2 * theta)) / widths) ** 2
        shapes = lorentzian_fraction / (1 + squares) + (1 - lorentzian_fraction) * 2.0**-squares
        profile += shapes @ (weight * heights / widths)
    return profile / (atoms.get_masses().sum() * atoms.cell.volume)


def draw_peak_shape(rng: np.random.Generator) -> tuple[float, float]:
    """Return a peak width in degrees, and a Lorentzian fraction."""
    width = np.exp(rng.uniform(*np.log(SIMULATION.width_range_degrees)))
    return width, rng.uniform(*SIMULATION.lorentzian_fraction_range)


def draw_background(rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Return a background at `TWO_THETA` as a fraction of the strongest peak, and the counts of that peak."""
    config = SIMULATION
    air_scatter = config.air_scatter_factor * np.exp(-TWO_THETA / config.air_scatter_decay_degrees)
    amorphous = np.exp(-(((TWO_THETA - config.amorphous_centre_degrees) / config.amorphous_width_degrees) ** 2))
    background = rng.uniform(*config.background_height_range) * (1 + air_scatter + amorphous * rng.random())
    return background, 10 ** rng.uniform(*config.log10_max_counts_range)


def draw_scan(expected_counts: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return `TWO_THETA` with a zero shift, and `expected_counts` with Poisson noise."""
    return TWO_THETA + rng.normal(0, SIMULATION.zero_shift_sigma_degrees), rng.poisson(expected_counts)


def simulate_pattern(atoms: Atoms, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return 2θ and counts, with a background, Poisson noise, a zero shift and, for some seeds, a weak impurity."""
    config, rng = SIMULATION, np.random.default_rng(seed)
    shape = draw_peak_shape(rng)
    impurity = simulate_profile(bulk("Si", a=rng.uniform(*config.impurity_lattice_range_angstrom)), *shape, rng)
    impurity *= rng.uniform(0, config.max_impurity_height) * (seed % config.impurity_seed_period == 0) / impurity.max()
    background, max_counts = draw_background(rng)
    profile = simulate_profile(atoms, *shape, rng)
    return draw_scan(max_counts * (profile / profile.max() + impurity + background), rng)


def load_cases(path: Path, target_filter: TargetFilter) -> list[BenchmarkCase]:
    """Read a table of measured patterns, or simulate the patterns of the structures that `target_filter` selects."""
    if path.suffix == ".csv" and "structure_file" in path.read_text().partition("\n")[0]:
        cases = []
        for row in csv.DictReader(path.read_text().splitlines()):
            (structure,) = read_structures(path.parent / row["structure_file"])
            cases.append(BenchmarkCase(row["formula"], path.parent / row["file"], float(row["wavelength"]), structure))
        return cases
    return [
        BenchmarkCase(parse_formula(atoms).reduced.name, simulate_pattern(atoms, index), None, atoms)
        for index, atoms in target_filter.select(read_targets(path))
    ]


def shuffle_patterns(cases: list[BenchmarkCase]) -> list[BenchmarkCase]:
    """Give each case the pattern of another case."""
    order = np.random.default_rng(0).permutation(len(cases))
    return [
        cases[index]._replace(pattern=cases[donor_index].pattern, wavelength=cases[donor_index].wavelength)
        for index, donor_index in zip(order, np.roll(order, 1), strict=True)
    ]


def evaluate_case(case: BenchmarkCase, checkpoint: str | None, time_predict: bool) -> CaseResult:
    """Solve `case` in one process, and compare the first structure with the reference."""
    try:
        solution, solve_seconds = time_call(
            partial(solve, case.formula, case.pattern, wavelength=case.wavelength, checkpoint=checkpoint, workers=1)
        )
    except ValueError, UFlowError:
        return CaseResult()
    ((is_correct, _),) = compute_cspbench_matches(case.structure, solution[:1])
    (distance,) = compute_rms_distances(case.structure, solution[:1], MP20_TOLERANCES.site_tolerance)
    predict_seconds = np.nan
    if time_predict:
        _, predict_seconds = time_call(partial(predict, case.formula, checkpoint=checkpoint, workers=1))
    is_loosely_correct, fit = is_correct or distance is not None, solution[0].info[info_keys.FIT]
    return CaseResult(is_correct, is_loosely_correct, solution.solved, fit, solve_seconds, predict_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", type=Path)
    for name, default in {"--skip": 0, "--limit": None, "--max-atoms": 20, "--workers": None}.items():
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--checkpoint")
    parser.add_argument("--shuffled", action="store_true", help="give each formula the pattern of another")
    parser.add_argument("--compare", action="store_true", help="also time predict")
    options = parser.parse_args()
    cases = load_cases(options.targets, TargetFilter(options.skip, options.limit, options.max_atoms))
    if options.shuffled:
        cases = shuffle_patterns(cases)
    results, evaluate = [], partial(evaluate_case, checkpoint=options.checkpoint, time_predict=options.compare)
    for case, result in zip(cases, map_parallel(evaluate, cases, resolve_worker_count(options.workers)), strict=True):
        print(f"{case.formula:20}", *(f"{name} {value:.3g}" for name, value in result._asdict().items()), flush=True)
        results.append(result)
    correct, loosely_correct, solved, _, solve_seconds, predict_seconds = np.transpose(results)
    print(f"{len(results)} patterns: correct {correct.mean():.1%}, at MP-20's tolerances {loosely_correct.mean():.1%}")
    print(f"reported as solved {solved.mean():.1%}, of which correct {correct @ solved / max(solved.sum(), 1):.1%}")
    predict_summary = f", predict {np.nanmedian(predict_seconds):.2f} s" if options.compare else ""
    print(f"median {np.nanmedian(solve_seconds):.2f} s{predict_summary}")


if __name__ == "__main__":
    main()
