"""`ase-uflow solve`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ...diffraction.options import DEFAULT_SOLVE_CANDIDATE_COUNT, SolveOptions, reject_element_list
from ..errors import EXIT_NOT_SOLVED
from ..inputs import validate_request
from ..options import (
    DeviceOption,
    FormulaArgument,
    OutputOption,
    OverwriteOption,
    PlotOption,
    WorkersOption,
    add_prediction_options,
)
from ..outputs import OutputFiles, print_composition

PatternArgument = Annotated[
    Path,
    Argument(
        description="The measured pattern: text columns, a Bruker, PANalytical, Rigaku or GSAS file, or a powder CIF."
    ),
]
WavelengthOption = Annotated[
    str | None,
    Option(description="The X-ray wavelength in Å, or an anode such as CuKa. By default read from the pattern file."),
]
CandidateCountOption = Annotated[int, Option("-n", "--n", description="The maximum number of generated candidates.")]

ImpuritiesOption = Annotated[
    bool, Option(description="Search for impurities of the formula's elements and oxygen, if peaks are left over.")
]


@add_prediction_options(option_type=SolveOptions)
def solve_pattern(
    formula: FormulaArgument,
    pattern: PatternArgument,
    wavelength: WavelengthOption = None,
    n: CandidateCountOption = DEFAULT_SOLVE_CANDIDATE_COUNT,
    impurities: ImpuritiesOption = True,
    output: OutputOption = None,
    plot: PlotOption = None,
    overwrite: OverwriteOption = False,
    workers: WorkersOption = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Find the crystal structure that matches an X-ray powder pattern.

    The command relaxes candidates with a potential, and sorts them by the similarity of their simulated patterns to the
    measured one. The exit code is 3 if the pattern is not solved, and the output gives the reason.
    """
    reject_element_list(formula)
    settings = validate_request(formula, options | {"n": n})
    output_files = OutputFiles(output, plot)
    output_files.validate(min(settings.top, n), overwrite=overwrite)
    from ...diffraction.readers import read_pattern

    measured_pattern = read_pattern(pattern, wavelength)
    print_composition(formula)
    from ...diffraction.solve import solve

    solution = solve(
        formula, measured_pattern, n=n, impurities=impurities, workers=workers, device=device, progress=True, **options
    )
    print(solution)
    output_files.write(solution, solution.plot)
    if not solution.solved:
        raise Exit(EXIT_NOT_SOLVED)
