"""The `ase-uflow-train` command. Heavy modules are imported inside each command, so that `--help` is fast."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from ase_uflow._utils.validation import make_value_error, validate_positive_integer, validate_positive_number
from ase_uflow.cli.errors import create_app, run_app, stderr_console
from ase_uflow.cli.options import DeviceOption, OverwriteOption, WorkersOption, add_prediction_options
from ase_uflow.cli.outputs import print_table
from ase_uflow.prediction.options import CONSTRAINT_OPTION_NAMES, Options

from . import fit_command
from .data.limits import DEFAULT_MAX_ATOMS

MP20_CANDIDATE_COUNT = 20
CSPBENCH_TOP_COUNT = 10
CALIBRATED_FILE_NAME = "calibrated.safetensors"

WhereOption = Annotated[
    list[str] | None,
    Option(description="Exclude targets whose value for this column or info key is false. Repeatable."),
]
MaxTargetAtomsOption = Annotated[
    int | None, Option(description="Exclude targets with more atoms in the primitive cell. Applied after --limit.")
]
OutputDirectoryOption = Annotated[
    Path, Option("-o", "--output", description="Directory for the logs and results. An existing run in it is resumed.")
]

app = create_app("Prepare data sets, and train, calibrate and evaluate checkpoints.")


@app.command("prepare")
def run_prepare(
    sources: Annotated[
        list[Path], Argument(description="Structure files, CSV files in CDVAE's format, or directories.")
    ],
    output: Annotated[Path, Option("-o", "--output", description="Data set to write (.npz).")],
    val: Annotated[list[Path] | None, Option(description="Validation structures. Default: 5% of the formulas.")] = None,
    hold_out: Annotated[
        list[Path] | None, Option(description="Structures to exclude, by Materials Project id and by structure match.")
    ] = None,
    experimental: Annotated[
        list[Path] | None,
        Option(description="Measured structures. Each is a report of its polymorph; a potential screens new ones."),
    ] = None,
    prototypes: Annotated[
        list[Path] | None, Option(description="Structures that are screened and added if new, and are not reports.")
    ] = None,
    reference_states: Annotated[
        bool,
        Option("--reference-states", description="Count ASE's fcc, bcc and hcp elements as frequently reported."),
    ] = False,
    labels: Annotated[
        Path | None,
        Option(description="CSV file with the columns material_id, and e_above_hull (eV/atom) or observed."),
    ] = None,
    max_atoms: Annotated[int, Option(description="Skip structures with larger primitive cells.")] = DEFAULT_MAX_ATOMS,
    workers: WorkersOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Standardise structures and write them as a data set for training."""
    from ase_uflow.io.writers import validate_output_path

    validate_output_path(output, overwrite=overwrite)
    from ase_uflow.io.records import format_skipped_records

    from .data.prepare import prepare_dataset

    dataset, report = prepare_dataset(
        sources,
        val=val or (),
        hold_out=hold_out or (),
        experimental=experimental or (),
        prototypes=prototypes or (),
        reference_states=reference_states,
        labels=labels,
        max_atoms=max_atoms,
        workers=workers,
        progress=True,
    )
    dataset.save(output)
    print(f"Wrote {report.train_count} training and {report.val_count} validation structures to {output}")
    for line in format_skipped_records(report.skipped):
        print(f"Skipped {line}")


@app.command("fit", context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def run_fit(context: Context) -> None:
    """Train or fine-tune a checkpoint."""
    fit_command.main(context.args, "ase-uflow-train fit")


@app.command("evaluate")
@add_prediction_options(exclude=CONSTRAINT_OPTION_NAMES)
def run_evaluate(
    targets: Annotated[Path, Argument(description="Target structures. Each is reduced to its primitive cell.")],
    output: Annotated[
        Path, Option("-o", "--output", description="Log of each target's result (.jsonl). An existing log is resumed.")
    ],
    protocol: Annotated[
        Literal["mp20", "cspbench"],
        Option(description="mp20 matches unrelaxed candidates; cspbench matches the relaxed and ranked results."),
    ] = "mp20",
    checkpoint: Annotated[
        str, Option(description="Shipped name or path. mp200 was trained on MP-20's validation and test sets.")
    ] = "mp20",
    n: Annotated[
        int | None, Option("-k", "-n", description="Candidates for each target. Default: 20 for mp20, 50 for cspbench.")
    ] = None,
    top: Annotated[
        int | None,
        Option(description="Ranked results for each target. Default: 10, or 5 with --reduced or --with-cell."),
    ] = None,
    reduced: Annotated[
        bool, Option("--reduced", description="Predict from the reduced formula, not the primitive cell's atom counts.")
    ] = False,
    with_cell: Annotated[
        bool, Option("--with-cell", description="Predict from the reduced formula and the target's unit cell.")
    ] = False,
    where: WhereOption = None,
    skip: Annotated[int, Option(description="Number of targets to skip at the start of the file.")] = 0,
    limit: Annotated[int | None, Option(description="Maximum number of targets, counted after --skip.")] = None,
    max_atoms: MaxTargetAtomsOption = None,
    control: Annotated[
        Path | None,
        Option(description="Data set (.npz) for a baseline that substitutes elements into training structures."),
    ] = None,
    smact: Annotated[
        bool,
        Option(
            "--smact", description="Also report the rate when targets that fail SMACT's charge test count as misses."
        ),
    ] = False,
    symmetry: Annotated[
        bool, Option(description="Condition generation on proposed space groups and Wyckoff sites.")
    ] = True,
    instantaneous: Annotated[
        bool,
        Option("--instantaneous", description="Take Euler steps along the instantaneous velocity (flow matching)."),
    ] = False,
    workers: WorkersOption = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Measure how often a checkpoint predicts known structures."""
    from ase_uflow._utils.parallel import resolve_worker_count
    from ase_uflow.io.writers import validate_output_path
    from ase_uflow.potentials.registry import get_potential_name

    model_input = "cell" if with_cell else "formula" if reduced else "contents"
    if n is None:
        n = MP20_CANDIDATE_COUNT if protocol == "mp20" else Options.n
    if top is None:
        top = CSPBENCH_TOP_COUNT if model_input == "contents" else Options.top
    settings = Options(n=n, top=top, checkpoint=checkpoint, **options)
    if limit is not None:
        validate_positive_integer("limit", limit)
    workers = resolve_worker_count(workers, device)
    validate_output_path(output, overwrite=True)
    from ase_uflow.model.dataset import Dataset

    from .evaluation.config import EvaluationConfig
    from .evaluation.run import evaluate_targets
    from .evaluation.summary import summarise_rows
    from .evaluation.targets import TargetFilter, read_targets

    if control:
        Dataset.load(control)  # an invalid file must raise before the log is created
    config = EvaluationConfig(
        protocol=protocol,
        options=settings,
        model_input=model_input,
        symmetry=symmetry,
        instantaneous=instantaneous,
        control_dataset=control.resolve() if control else None,
        select_relaxer="relaxer" not in options,
    )
    structures, target_filter = read_targets(targets, where or ()), TargetFilter(skip, limit, max_atoms)
    rows = evaluate_targets(structures, config, output, target_filter, smact=smact, workers=workers, device=device)
    title = f"{protocol} protocol, {n} candidates, S={settings.steps}"
    if protocol == "cspbench":
        target_options = (config.create_query(structures[row["index"]])[1] for row in rows)
        names = dict.fromkeys(get_potential_name(values.potentials[-1]) for values in target_options)
        title += f", in order of {settings.order} by {' or '.join(names)}"
    print_table(title, summarise_rows(rows, config))
    if failures := [row["failure"] for row in rows if row.get("failure")]:
        stderr_console.print(f"{len(failures)} targets failed and count as misses. First failure: {failures[0]}")


@app.command("calibrate")
@add_prediction_options("checkpoint", "relaxer", "n", "rng")
def run_calibrate(
    targets: Annotated[
        list[Path], Argument(description="Observed structures whose formulas are not in the training data.")
    ],
    output: OutputDirectoryOption,
    where: WhereOption = None,
    limit: Annotated[int | None, Option(description="Maximum number of targets from each file.")] = None,
    max_atoms: MaxTargetAtomsOption = None,
    workers: WorkersOption = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Fit the coefficients of the ranking probability, and store them in a copy of the checkpoint."""
    from ase_uflow._utils.devices import resolve_device
    from ase_uflow._utils.parallel import resolve_worker_count
    from ase_uflow.model.checkpoint.serialization import load_model, save_model
    from ase_uflow.potentials.registry import find_unsupported_elements
    from ase_uflow.prediction.option_records import describe_potential

    from .calibration import CALIBRATION, cross_validate_rows, fit_coefficients
    from .evaluation.config import EvaluationConfig
    from .evaluation.run import evaluate_targets
    from .evaluation.summary import format_ranking_row
    from .evaluation.targets import TargetFilter, read_targets

    settings = Options(order="probability", **options)
    config = EvaluationConfig(protocol="calibration", options=settings, model_input="formula")
    calibrated_path = output / CALIBRATED_FILE_NAME
    if calibrated_path.resolve() == Path(str(settings.checkpoint)):
        constraint = f"not be the directory of the input checkpoint {CALIBRATED_FILE_NAME}, which would be replaced"
        raise make_value_error("output", constraint, str(output))
    structures_by_file = [read_targets(path, where or ()) for path in targets]
    target_filter = TargetFilter(0, limit, max_atoms)
    # The coefficients belong to one potential, so the targets that it does not support are skipped.
    supported_indices_by_file = [
        {
            index
            for index, atoms in target_filter.select(structures)
            if not find_unsupported_elements(settings.relaxer, atoms.numbers)
        }
        for structures in structures_by_file
    ]
    target_count = sum(map(len, supported_indices_by_file))
    if target_count < CALIBRATION.min_target_count:
        raise make_value_error("targets", f"contain at least {CALIBRATION.min_target_count} structures", target_count)
    output.mkdir(parents=True, exist_ok=True)
    workers = resolve_worker_count(workers, device)
    rows = []
    for file_index, structures in enumerate(structures_by_file):
        log_path = output / f"{file_index}.jsonl"
        file_rows = evaluate_targets(structures, config, log_path, target_filter, workers=workers, device=device)
        rows += [
            row | {"file": file_index} for row in file_rows if row["index"] in supported_indices_by_file[file_index]
        ]
    model = load_model(settings.checkpoint, resolve_device("cpu"))
    model.ranking, model.ranking_potential = fit_coefficients(rows), describe_potential(settings.relaxer)
    ranked_rows = cross_validate_rows(rows, Options.top)
    save_model(model, calibrated_path)
    subsets = {path.name: [row for row in ranked_rows if row["file"] == index] for index, path in enumerate(targets)}
    subsets["all"] = ranked_rows
    print_table("Cross-validated", [format_ranking_row(name, subset, Options.top) for name, subset in subsets.items()])
    coefficients = ", ".join(f"{name} {value:.2f}" for name, value in model.ranking.items())
    stderr_console.print(f"Wrote {calibrated_path}, with {coefficients}")


@app.command("compare")
def run_compare(
    data: Annotated[Path, Argument(description="Data set (.npz) written by `prepare`.")],
    targets: Annotated[Path, Argument(description="Validation structures on which each variant is evaluated.")],
    output: OutputDirectoryOption,
    study: Annotated[
        Literal["ablation", "backbone", "objective"] | None, Option(description="Study to run. Default: all three.")
    ] = None,
    minutes: Annotated[float, Option(description="Training time of each variant, on one core.")] = 15,
    limit: Annotated[int, Option(description="Number of targets evaluated with unrelaxed candidates.")] = 1000,
    n: Annotated[int, Option("-k", "-n", description="Unrelaxed candidates for each target.")] = MP20_CANDIDATE_COUNT,
    relaxed: Annotated[int, Option(ge=0, description="Number of targets also evaluated after relaxation.")] = 40,
    relaxed_atoms: Annotated[
        int, Option(ge=1, description="Maximum number of atoms in a target that is evaluated after relaxation.")
    ] = DEFAULT_MAX_ATOMS,
    workers: WorkersOption = None,
    device: DeviceOption = None,
) -> None:
    """Train and evaluate model variants at equal budgets: ablations, backbones and objectives."""
    from ase_uflow._utils.parallel import resolve_worker_count
    from ase_uflow.model.dataset import Dataset

    from .comparison.report import format_results, plot_results, write_results
    from .comparison.run import ComparisonBudget, compare_variants
    from .comparison.variants import VARIANTS
    from .evaluation.targets import read_targets

    limit, n = validate_positive_integer("limit", limit), validate_positive_integer("k", n)
    budget = ComparisonBudget(validate_positive_number("minutes", minutes), limit, n, relaxed, relaxed_atoms)
    Dataset.load(data)  # an invalid file must raise before workers start
    workers = resolve_worker_count(workers, device)
    variants = [variant for variant in VARIANTS if study in (None, variant.study.lower())]
    results = compare_variants(variants, data, read_targets(targets), output, budget, workers=workers, device=device)
    table_path, figure_path = (output / f"{study or 'results'}.{suffix}" for suffix in ("csv", "png"))
    write_results(results, table_path)
    plot_results(results, figure_path)
    print_table(f"{minutes:g} minutes of training each", format_results(results))
    stderr_console.print(f"Wrote {table_path} and {figure_path}")


def main() -> None:
    run_app(app)
