"""`ase-uflow search`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Abort, Option

from ..._utils.validation import make_value_error
from ...crystal.composition import parse_formula
from ...global_search.options import DEFAULT_TIME_LIMIT_SECONDS, SearchOptions, resolve_budget
from ..errors import stderr_console
from ..inputs import validate_request
from ..options import (
    DeviceOption,
    FormulaArgument,
    OutputOption,
    OverwriteOption,
    WorkersOption,
    add_prediction_options,
)
from ..outputs import NOT_SAVED_MESSAGE, OutputFiles, print_composition

TimeLimitOption = Annotated[
    float | None,
    Option(
        description=f"The wall time in seconds. By default {DEFAULT_TIME_LIMIT_SECONDS:g}, unless --max-evaluations is "
        "given."
    ),
]
MaxEvaluationsOption = Annotated[
    int | None,
    Option(description="The number of evaluations of the potential. Without --time-limit, the search is repeatable."),
]
DatabaseOption = Annotated[
    Path | None,
    Option(description="Save the search to this .db file as it runs. If the file exists, continue from it."),
]
HistoryPlotOption = Annotated[
    Path | None, Option(description="Plot the lowest enthalpy against the effort to this .png, .svg or .pdf file.")
]


@add_prediction_options(option_type=SearchOptions)
def search_lowest_enthalpy(
    formula: FormulaArgument,
    time_limit: TimeLimitOption = None,
    max_evaluations: MaxEvaluationsOption = None,
    database: DatabaseOption = None,
    output: OutputOption = None,
    plot: HistoryPlotOption = None,
    overwrite: OverwriteOption = False,
    workers: WorkersOption = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Search for the structure of lowest enthalpy within a time limit.

    The command starts from the result of predict, and then relaxes new symmetric structures and mutations of the best
    ones. It always orders by enthalpy. Ctrl-C ends it, and prints and writes the best structures so far.
    """
    resolve_budget(time_limit, max_evaluations)
    parse_formula(formula)  # a search needs integer counts
    settings = validate_request(formula, options)
    output_files = OutputFiles(output, plot)
    output_files.validate(settings.top, overwrite=overwrite)
    if database and output and database.resolve() == output.resolve():
        raise make_value_error("output", "differ from database", str(output))
    print_composition(formula)
    from ...global_search.search import search_structures

    result = search_structures(
        formula,
        time_limit=time_limit,
        max_evaluations=max_evaluations,
        database=database,
        workers=workers,
        device=device,
        progress=True,
        **options,
    )
    print(result)
    output_files.write(result, result.plot_history)
    if not (output or database):
        stderr_console.print(NOT_SAVED_MESSAGE)
    if result.interrupted:
        raise Abort
