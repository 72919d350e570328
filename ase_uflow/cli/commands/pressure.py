"""`ase-uflow pressure`."""

from typing import Annotated, Any

from typer import Option

from ..._utils.validation import make_value_error, validate_positive_integer, validate_positive_number
from ...pressure.options import ScanOptions
from ..inputs import validate_request
from ..options import (
    DeviceOption,
    FormulaArgument,
    OutputOption,
    OverwriteOption,
    PlotOption,
    WorkersOption,
    add_prediction_options,
    parse_numbers,
)
from ..outputs import OutputFiles, print_composition

MAX_RANGE_END_GPA = 1e4  # excludes infinity here; `scan_pressure` applies the physical limit
MAX_RANGE_STEPS = 1000
PRESSURE_DECIMALS = 9  # removes the rounding error of first + index * step

PressuresOption = Annotated[
    str, Option(description="The pressures in GPa: a range written as first:last:step, or a list such as 0,5,20.")
]


def parse_pressures(text: str) -> list[float]:
    """Return the pressures in `text`: a comma-separated list, or "first:last:step", which always includes `last`."""
    if text.count(":") != 2:
        return parse_numbers("gpa", text)
    numbers = parse_numbers("gpa", text.replace(":", " "))
    if len(numbers) != 3 or not 0 <= numbers[0] < numbers[1] < MAX_RANGE_END_GPA:
        raise make_value_error("gpa", "be an ascending range first:last:step, such as 0:50:5", text)
    first, last, step = numbers
    validate_positive_number("the step of gpa", step)
    step_count = max(round((last - first) / step), 1)
    validate_positive_integer("the number of steps of gpa", step_count, maximum=MAX_RANGE_STEPS)
    return [round(first + step * index, PRESSURE_DECIMALS) for index in range(step_count)] + [last]


@add_prediction_options(option_type=ScanOptions)
def scan_pressures(
    formula: FormulaArgument,
    gpa: PressuresOption = "0:50:5",
    output: OutputOption = None,
    plot: PlotOption = None,
    overwrite: OverwriteOption = False,
    workers: WorkersOption = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Find the stable phases of a formula as a function of pressure.

    The command relaxes candidates with a potential over the given pressures, and prints the structure of lowest
    enthalpy for each pressure range.
    """
    pressures_gpa = parse_pressures(gpa)
    validate_request(formula, options)
    output_files = OutputFiles(output, plot)
    output_files.validate(len(pressures_gpa), overwrite=overwrite)
    print_composition(formula)
    from ...pressure.scan import scan_pressure

    scan = scan_pressure(formula, pressures_gpa, workers=workers, device=device, progress=True, **options)
    print(scan)
    output_files.write([stability_range.atoms for stability_range in scan.ranges], scan.plot)
