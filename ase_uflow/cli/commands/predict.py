"""`ase-uflow predict`."""

from typing import Any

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


@add_prediction_options()
def predict_structures(
    formula: FormulaArgument,
    output: OutputOption = None,
    plot: PlotOption = None,
    overwrite: OverwriteOption = False,
    workers: WorkersOption = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Predict the crystal structures of a formula.

    The command generates candidates, relaxes them with a potential, merges duplicates and prints the best ones. They
    are sorted by their estimated probability of being the experimentally observed structure, or by enthalpy.

    A formula with fractional amounts, such as La0.7Sr0.3MnO3, is disordered. The table, the plot and a CIF then show
    the average crystals, and other formats hold ordered supercells.
    """
    settings = validate_request(formula, options)
    output_files = OutputFiles(output, plot)
    output_files.validate(min(settings.top, settings.n), overwrite=overwrite)
    print_composition(formula)
    from ...prediction.predict import predict

    ranking = predict(formula, workers=workers, device=device, progress=True, **options)
    print(ranking)
    output_files.write(ranking, ranking.plot)
