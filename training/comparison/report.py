"""Write the results of a comparison as a table and a figure."""

import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ase_uflow._utils.atomic_write import atomic_write
from ase_uflow.reporting.figures import save_figure

from ..evaluation.summary import Rate, TableRow
from .variants import Variant

BAR_COLOUR = "#4878a8"
FONT_SIZE_POINTS = 10
LABEL_WIDTH_INCHES = 2
PANEL_WIDTH_INCHES = 2.2
MARGIN_HEIGHT_INCHES = 1.2
BAR_HEIGHT_INCHES = 0.33
BAR_MARGIN = 0.6  # between the centre of an outer bar and the edge of its panel, in bar spacings

type ComparisonResults = dict[Variant, dict[str, Rate]]  # the rate of each metric


def _list_metrics(results: ComparisonResults) -> list[str]:
    return list(dict.fromkeys(metric for rates in results.values() for metric in rates))


def format_results(results: ComparisonResults) -> list[TableRow]:
    """Return a table with a row for each variant and a column for each metric."""
    return [
        {"Study": variant.study, "Variant": variant.name}
        | {f"{metric} %": f"{rates[metric]:.1f}" if metric in rates else "" for metric in _list_metrics(results)}
        for variant, rates in results.items()
    ]


def write_results(results: ComparisonResults, path: Path) -> None:
    """Write a CSV file with a row for each variant and metric."""
    with atomic_write(path) as temporary_path, temporary_path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["study", "variant", "metric", "percent", "standard_error", "targets"])
        for variant, rates in results.items():
            name = variant.name.replace("+ ", "with ")  # a spreadsheet parses a leading + as a formula
            for metric, (percent, standard_error, target_count) in rates.items():
                writer.writerow(
                    [variant.study, name, metric, round(percent, 2), round(standard_error, 2), target_count]
                )


def plot_results(results: ComparisonResults, path: Path) -> None:
    """Save bar charts, with a row of panels for each study and a column for each metric."""
    variants_by_study: dict[str, list[Variant]] = {}
    for variant in results:
        variants_by_study.setdefault(variant.study, []).append(variant)
    metrics = _list_metrics(results)
    width = LABEL_WIDTH_INCHES + PANEL_WIDTH_INCHES * len(metrics)
    height = MARGIN_HEIGHT_INCHES + BAR_HEIGHT_INCHES * len(results)
    figure = Figure(figsize=(width, height), layout="constrained")
    heights = [len(variants) for variants in variants_by_study.values()]
    grid = figure.subplots(len(heights), len(metrics), sharex=True, sharey="row", height_ratios=heights, squeeze=False)
    for row, (study, variants) in zip(grid, variants_by_study.items(), strict=True):
        for axes, metric in zip(row, metrics, strict=True):
            rates = [results[variant].get(metric, Rate(np.nan, np.nan, 0)) for variant in variants]
            errors = [rate.standard_error for rate in rates]
            axes.barh(range(len(rates)), [rate.percent for rate in rates], xerr=errors, color=BAR_COLOUR)
        row[0].set_yticks(range(len(variants)), [variant.name for variant in variants])
        row[0].set(ylabel=study, xlim=(0, 100), ylim=(len(variants) - 1 + BAR_MARGIN, -BAR_MARGIN))
    for axes, metric in zip(grid[0], metrics, strict=True):
        axes.set_title(metric, fontsize=FONT_SIZE_POINTS)
    figure.supxlabel("% of targets, with one standard error", fontsize=FONT_SIZE_POINTS)
    save_figure(figure, path)
