"""`ase-uflow identify`."""

from typing import Annotated, Any

from typer import Exit, Option

from ...diffraction.options import MAX_PHASES, IdentifyOptions
from ..errors import EXIT_NOT_SOLVED
from ..options import DeviceOption, OutputOption, OverwriteOption, PlotOption, add_prediction_options
from ..outputs import OutputFiles
from .solve import PatternArgument, WavelengthOption

ElementsOption = Annotated[str | None, Option(description="The elements that may be present, such as Ti,Zn,O.")]
KnownOption = Annotated[
    list[str] | None,
    Option(description="An expected phase: a formula or a structure file. Repeat the option for several."),
]
MaxPhasesOption = Annotated[int, Option(description=f"The maximum number of phases, from 1 to {MAX_PHASES}.")]


@add_prediction_options(option_type=IdentifyOptions)
def identify_pattern(
    pattern: PatternArgument,
    elements: ElementsOption = None,
    known: KnownOption = None,
    max_phases: MaxPhasesOption = MAX_PHASES,
    wavelength: WavelengthOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Find the phases of an X-ray powder pattern and their weight fractions, from the elements alone.

    The command generates the likely structures of plausible formulas, and refines the few that explain the pattern. The
    exit code is 3 if the explanation is incomplete, and the output gives the reason.
    """
    from ...diffraction.identify_request import parse_request
    from ...diffraction.readers import read_pattern

    parse_request(elements, known, max_phases)
    output_files = OutputFiles(output, plot)
    output_files.validate(max_phases, overwrite=overwrite)
    measured_pattern = read_pattern(pattern, wavelength)
    from ...diffraction.identify import identify_phases

    mixture = identify_phases(
        measured_pattern, elements=elements, known=known, max_phases=max_phases, device=device, progress=True, **options
    )
    print(mixture)
    (output_files if mixture.phases else OutputFiles(None, plot)).write(mixture.phases, mixture.plot)
    if not mixture.complete:
        raise Exit(EXIT_NOT_SOLVED)
