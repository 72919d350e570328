"""Measure memory and time as the workload grows, and the speed-up of screening with two workers."""

from pathlib import Path
from tempfile import TemporaryDirectory

from .common import load_validation_structures, measure_process

PYTHON_ARGUMENTS = ("-c", "from ase_uflow.cli.app import main; main()")
SPEEDUP_FORMULA_COUNT = 40


def measure_command(name: str, command_line: str) -> float:
    """Run `ase-uflow` in a new process, print its time and peak memory, and return its time in seconds."""
    seconds, peak_mib = measure_process(*PYTHON_ARGUMENTS, *command_line.split())
    print(f"{name:34}{seconds:8.1f} s {peak_mib:7.0f} MiB", flush=True)
    return seconds


def report_memory(formulas: list[str], directory: Path) -> None:
    for n in 10_000, 100_000:
        measure_command(f"generate, n={n:,}", f"generate MgO -z 1 -n {n} -o {directory}/{n}.extxyz")
    measure_command("predict, n=500, two workers", "predict SiO2 -n 500 --workers 2")
    for count in len(formulas) // 10, len(formulas):
        (directory / "list.txt").write_text("\n".join(formulas[:: len(formulas) // count]))
        measure_command(
            f"screen, {count} formulas",
            f"screen {directory}/list.txt -o {directory}/{count}.db -n 1 -z 1 --top 1 --max-steps 2 --workers 2",
        )


def report_speedup(formulas: list[str], directory: Path) -> None:
    (directory / "list.txt").write_text("\n".join(formulas))
    serial_seconds, parallel_seconds = (
        measure_command(
            f"screen, {len(formulas)} formulas, workers={workers}",
            f"screen {directory}/list.txt -o {directory}/w{workers}.db -n 20 -z 1 --workers {workers}",
        )
        for workers in (1, 2)
    )
    print(f"two workers: {serial_seconds / parallel_seconds:.2f}x")


def main() -> None:
    formulas = [atoms.get_chemical_formula() for atoms in load_validation_structures(__doc__, 1000)]
    with TemporaryDirectory() as directory:
        report_memory(formulas, Path(directory))
        report_speedup(formulas[:: -max(len(formulas) // SPEEDUP_FORMULA_COUNT, 1)], Path(directory))


if __name__ == "__main__":
    main()
