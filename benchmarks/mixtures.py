"""Measure how often `identify_phases` finds the phases of a pattern from its elements alone.

The targets are one of:
- a directory of scans of weighed mixtures, named as in "TiO2_0p40-ZnO_0p60--2min.xrdml";
- a directory of scans of reaction products, named as in "CoO-WO3_900C.xrdml", which have no known answer;
- a table of measured single-phase patterns, as for `benchmarks.powder`;
- a file of structures. Each is mixed with one or two of `--companions` of its elements, and the pattern is simulated.
"""

import argparse
import re
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms
from ase.data import chemical_symbols

from ase_uflow import identify_phases, read_structures, solve
from ase_uflow.crystal.composition import NONMETALS, Composition, parse_formula
from ase_uflow.diffraction.mixture import Mixture, describe_phase
from ase_uflow.diffraction.readers import PatternLike
from ase_uflow.training.evaluation.matching import compute_cspbench_matches
from ase_uflow.training.evaluation.targets import TargetFilter, read_targets

from .powder import draw_background, draw_peak_shape, draw_scan, load_cases, simulate_profile

MIN_COUNTED_FRACTION = 0.04  # by weight
MIN_SIMULATED_FRACTION = 0.15
WIDTH_LOG_SIGMA = 0.15  # between the phases of a simulated mixture


class ExpectedPhase(NamedTuple):
    """A reduced formula and its weight fraction. Without a `structure`, any polymorph is correct."""

    composition: Composition
    fraction: float
    structure: Atoms | None = None


class MixtureCase(NamedTuple):
    """A pattern, the atomic numbers that are passed as its elements, and its phases if they are known."""

    name: str
    pattern: PatternLike
    wavelength: float | None
    numbers: list[int]
    phases: list[ExpectedPhase]


class CaseResult(NamedTuple):
    """The comparison of one `Mixture` with the expected phases."""

    correct: bool  # exactly the expected phases are above MIN_COUNTED_FRACTION
    correct_formulas: bool  # the same, whatever the polymorphs
    false_phase: bool  # a phase of any fraction is not among the expected ones
    complete: bool
    fraction_error: float  # the mean over the expected phases; a missing one has the fraction 0
    cpu_seconds: float


def _create_case(
    name: str, pattern: PatternLike, phases: list[ExpectedPhase], wavelength: float | None = None
) -> MixtureCase:
    return MixtureCase(
        name, pattern, wavelength, sorted({number for phase in phases for number in phase.composition.counts}), phases
    )


def _parse_scan_name(path: Path) -> MixtureCase:
    if weighed := re.findall(r"([\w()]+?)_0p(\d+)", path.stem):
        phases = [ExpectedPhase(parse_formula(formula).reduced, float(f"0.{digits}")) for formula, digits in weighed]
        return _create_case(path.stem, path, phases)
    precursors = [parse_formula(formula.lstrip("0123456789")) for formula in path.stem.partition("_")[0].split("-")]
    return MixtureCase(
        path.stem, path, None, sorted({number for formula in precursors for number in formula.counts}), []
    )


def simulate_cases(targets: list[tuple[int, Atoms]], companions: list[Atoms]) -> Iterator[MixtureCase]:
    """Yield a mixture for each of the indexed `targets` that has companions. Odd indices get two, if there are two."""
    by_formula = {parse_formula(atoms).reduced: atoms for atoms in companions if set(atoms.symbols) - NONMETALS}
    for index, target in targets:
        rng, composition = np.random.default_rng(index), parse_formula(target).reduced
        eligible = [
            other for other in by_formula if other.counts.keys() <= composition.counts.keys() and other != composition
        ]
        if selected := [eligible[position] for position in rng.permutation(len(eligible))[: 1 + index % 2]]:
            structures = [target, *(by_formula[formula] for formula in selected)]
            free_fraction = 1 - MIN_SIMULATED_FRACTION * len(structures)
            fractions = MIN_SIMULATED_FRACTION + free_fraction * rng.dirichlet(np.ones(len(structures)))
            phases = list(map(ExpectedPhase, [composition, *selected], fractions.tolist(), structures, strict=True))
            width, lorentzian_fraction = draw_peak_shape(rng)
            profile = fractions @ [
                simulate_profile(atoms, width * rng.lognormal(0, WIDTH_LOG_SIGMA), lorentzian_fraction, rng)
                for atoms in structures
            ]
            background, max_counts = draw_background(rng)
            name = "-".join(f"{phase.composition.name}_{phase.fraction:.2f}" for phase in phases)
            yield _create_case(name, draw_scan(max_counts * (profile / profile.max() + background), rng), phases)


def load_mixture_cases(path: Path, companions: Path | None, target_filter: TargetFilter) -> Iterator[MixtureCase]:
    """Yield the cases of the targets at `path`."""
    if path.is_dir():
        yield from map(_parse_scan_name, sorted(path.iterdir()))
    elif companions is None:
        for case in load_cases(path, target_filter):
            phase = ExpectedPhase(parse_formula(case.formula).reduced, 1, case.structure)
            yield _create_case(case.formula, case.pattern, [phase], case.wavelength)
    else:
        yield from simulate_cases(target_filter.select(read_targets(path)), read_structures(companions))


def compare_phases(case: MixtureCase, mixture: Mixture, cpu_seconds: float) -> CaseResult:
    """Compare the phases of `mixture` with those of `case`, structures at CSPBench's tolerances."""
    fractions = np.array([atoms.info["weight_fraction"] for atoms in mixture.phases])
    same_formula = np.zeros((len(case.phases), len(fractions)), dtype=bool)
    same_structure = same_formula.copy()
    for row, expected in enumerate(case.phases):
        for column, atoms in enumerate(mixture.phases):
            same_formula[row, column] = is_same = parse_formula(atoms).reduced == expected.composition
            if is_same:
                same_structure[row, column] = (
                    not expected.structure or compute_cspbench_matches(expected.structure, [atoms])[0][0]
                )

    def is_correct(matches: np.ndarray) -> bool:
        is_counted = fractions > MIN_COUNTED_FRACTION
        return bool((matches @ fractions > MIN_COUNTED_FRACTION).all() and matches.any(axis=0)[is_counted].all())

    errors = np.abs(same_formula @ fractions - [phase.fraction for phase in case.phases])
    has_false_phase = not same_structure.any(axis=0).all()
    error = float(errors.mean()) if len(errors) else np.nan
    return CaseResult(
        is_correct(same_structure), is_correct(same_formula), has_false_phase, mixture.complete, error, cpu_seconds
    )


def evaluate_case(case: MixtureCase) -> CaseResult:
    """Identify the phases of `case`, and print them."""
    elements, start_time = [chemical_symbols[number] for number in case.numbers], time.process_time()
    mixture = identify_phases(case.pattern, elements=elements, wavelength=case.wavelength)
    result = compare_phases(case, mixture, time.process_time() - start_time)
    values = " ".join(f"{name} {value:.3g}" for name, value in result._asdict().items())
    print(
        f"{case.name}: {values} fit {mixture.fit:.3f}\n    {' + '.join(map(describe_phase, mixture.phases))}",
        flush=True,
    )
    return result


def time_solve(case: MixtureCase) -> float:
    """Return the CPU seconds of `solve` on the first phase of `case`, a single-phase pattern."""
    start_time = time.process_time()
    solution = solve(case.phases[0].composition.counts, case.pattern, wavelength=case.wavelength, workers=1)
    seconds, impurities = time.process_time() - start_time, list(map(describe_phase, solution.impurities))
    print(f"{case.name}: solved {solution.solved} in {seconds:.2f} CPU seconds; impurities {impurities}", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", type=Path)
    parser.add_argument("--companions", type=Path, help="a file of structures, one for each formula")
    for name, default in {"--skip": 0, "--limit": None, "--max-atoms": 20, "--count": None}.items():
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--compare", action="store_true", help="also time solve, on single-phase patterns")
    options = parser.parse_args()
    target_filter = TargetFilter(options.skip, options.limit, options.max_atoms)
    cases = list(islice(load_mixture_cases(options.targets, options.companions, target_filter), options.count))
    correct, correct_formulas, false_phase, complete, errors, seconds = np.transpose(list(map(evaluate_case, cases)))
    print(f"{len(cases)} patterns, {complete.sum():.0f} reported as complete")
    if any(case.phases for case in cases):
        print(f"correct {correct.sum():.0f}, and also complete {correct @ complete:.0f}")
        print(f"correct formulas {correct_formulas.sum():.0f}")
        print(f"with a false phase {false_phase.sum():.0f}; mean error of the weight fractions {errors.mean():.1%}")
    for count in sorted({len(case.numbers) for case in cases}):
        selected = seconds[[len(case.numbers) == count for case in cases]]
        print(f"{count} elements: median {np.median(selected):.1f} CPU seconds over {len(selected)} patterns")
    if options.compare:
        print(f"solve: median {np.median(list(map(time_solve, cases))):.2f} CPU seconds")


if __name__ == "__main__":
    main()
