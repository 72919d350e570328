"""Measure how far unrelaxed candidates are from a local minimum, as in Figure 5 of the uFlowCSP paper.

    python examples/sio2_relaxation.py [Si4O8 Si6O12] [--potential orb-v3] [--quick] [-o DIRECTORY]

It writes the unrelaxed and relaxed structures, a CSV file with a row for each, and a figure.
"""

import argparse
import csv
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from matplotlib.figure import Figure

from ase_uflow import UFlowGenerator, relax

SAMPLERS: dict[str, dict[str, Any]] = {
    "S=1": {"steps": 1},
    "S=5": {"steps": 5},
    "100 instantaneous steps": {"steps": 100, "instantaneous": True},
}
COLOURS = dict(zip(SAMPLERS, ("#d1603d", "#4878a8", "#5a9367"), strict=True))
PLOTTED_STEP_COUNT = 60


def generate_candidates(sampler: str, formulas: list[str], n: int) -> tuple[list[Atoms], int]:
    """Return `n` candidates for each of `formulas`, and the number of samples that the generator rejected."""
    batches = list(UFlowGenerator(**SAMPLERS[sampler]).generate_many(formulas, n=n, z=1, sample=True))
    candidates = [atoms for batch in batches for atoms in batch]
    for atoms in candidates:
        atoms.info["sampler"] = sampler
    return candidates, sum(batch[-1].info["uflow_draws"] - n for batch in batches)


def get_energy_histories(relaxed: list[Atoms]) -> list[np.ndarray]:
    """Return the energy in eV/atom at each step, for each structure whose relaxation did not fail."""
    return [atoms.info["enthalpy_history"] for atoms in relaxed if "failure" not in atoms.info]


def compute_median_decrease(relaxed: list[Atoms]) -> float:
    """Return the median energy decrease of the relaxations, in eV/atom."""
    return float(np.median([history[0] - history[-1] for history in get_energy_histories(relaxed)]))


def format_convergence(relaxed: list[Atoms]) -> str:
    step_count = np.mean([atoms.info["relaxation_steps"] for atoms in relaxed])
    converged_fraction = np.mean([atoms.info["converged"] for atoms in relaxed])
    return f"{step_count:.0f} steps, {converged_fraction:.0%} converged"


def write_table(relaxed: list[Atoms], path: Path) -> None:
    keys = ["sampler", "uflow_index", "uflow_draws", "uflow_spacegroup", "relaxation_steps", "converged", "failure"]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["cell", *keys, "raw_ev_per_atom", "relaxed_ev_per_atom"])
        for atoms in relaxed:
            energies = [history[step] for history in get_energy_histories([atoms]) for step in (0, -1)] or ["", ""]
            writer.writerow([atoms.symbols, *(atoms.info.get(key, "") for key in keys), *energies])


def plot_relaxations(relaxed_by_sampler: dict[str, list[Atoms]], title: str, path: Path) -> None:
    figure = Figure(figsize=(14, 4.4), layout="constrained")
    decrease_axes, history_axes, energy_axes = figure.subplots(1, 3)
    lowest = min(history[-1] for relaxed in relaxed_by_sampler.values() for history in get_energy_histories(relaxed))
    decrease_bins, energy_bins = np.geomspace(1e-3, 10, 25), np.linspace(0, 3, 31)
    steps = np.arange(PLOTTED_STEP_COUNT + 1)
    for sampler, relaxed in relaxed_by_sampler.items():
        histories, colour, median = get_energy_histories(relaxed), COLOURS[sampler], compute_median_decrease(relaxed)
        initial, final = np.transpose([history[[0, -1]] for history in histories]) - lowest
        style = {"histtype": "step", "color": colour, "linewidth": 1.6}
        decreases = (initial - final).clip(decrease_bins[0], decrease_bins[-1])
        decrease_axes.hist(decreases, decrease_bins, label=f"{sampler}: median {median:.2f}", **style)
        decrease_axes.axvline(median, color=colour, linestyle=":")
        curves = np.array([history[steps.clip(max=len(history) - 1)] for history in histories]) - lowest
        history_axes.plot(np.median(curves, axis=0), color=colour, label=f"{sampler}: {format_convergence(relaxed)}")
        history_axes.fill_between(steps, *np.percentile(curves, [25, 75], 0), color=colour, alpha=0.12)
        for energies, stage, linestyle in (initial, "unrelaxed", "--"), (final, "relaxed", "-"):
            clipped = energies.clip(max=energy_bins[-1])
            energy_axes.hist(clipped, energy_bins, linestyle=linestyle, label=f"{sampler}, {stage}", **style)
    energy_label = "Energy above the lowest (eV/atom)"
    decrease_axes.set(title="(a) Energy decrease", xlabel="eV/atom", ylabel="Structures", xscale="log")
    history_axes.set(title="(b) Median and quartiles", xlabel="Ionic step", ylabel=energy_label, xlim=(0, steps[-1]))
    energy_axes.set(title="(c) Energies; the last bin includes higher values", xlabel=energy_label, ylabel="Structures")
    for axes in decrease_axes, history_axes, energy_axes:
        axes.legend(fontsize=8)
    figure.suptitle(title)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cells", nargs="*", default=["Si4O8", "Si6O12"], help="formula of each unit cell")
    parser.add_argument("--potential", default="chgnet", help="name of a built-in potential (default: %(default)s)")
    parser.add_argument("--quick", action="store_true", help="generate 2 candidates for each cell instead of 100")
    parser.add_argument("-o", "--output", type=Path, default=Path("sio2_relaxation"), help="new output directory")
    options = parser.parse_args()
    if options.output.exists():
        parser.error(f"{options.output}: the output directory must not exist. Choose another with -o")

    unrelaxed, relaxed_by_sampler = [], {}
    for sampler in SAMPLERS:
        candidates, rejected_count = generate_candidates(sampler, options.cells, 2 if options.quick else 100)
        unrelaxed += candidates
        relaxed = relax(candidates, calculator=options.potential, history=True, progress=True)
        relaxed_by_sampler[sampler] = relaxed
        print(
            f"{sampler}: median decrease {compute_median_decrease(relaxed):.3f} eV/atom, "
            f"{format_convergence(relaxed)}, {len(relaxed) - len(get_energy_histories(relaxed))} failed, "
            f"{rejected_count} samples rejected"
        )
    all_relaxed = [atoms for relaxed in relaxed_by_sampler.values() for atoms in relaxed]
    options.output.mkdir(parents=True)
    ase.io.write(options.output / "raw.extxyz", unrelaxed)
    ase.io.write(options.output / "relaxed.extxyz", all_relaxed)
    write_table(all_relaxed, options.output / "energies.csv")
    title = f"{' and '.join(options.cells)}, relaxed with {options.potential}"
    plot_relaxations(relaxed_by_sampler, title, options.output / "relaxation.png")


if __name__ == "__main__":
    main()
