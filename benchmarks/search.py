"""Compare `search_structures` with ASE-GA and PyXtal on the known structures that `predict` misses.

A target has at most 24 atoms in its primitive cell, is not marked as unobserved, and relaxes to over 5 meV/atom below
the lowest structure of `predict`. The first half of each file is for tuning, and the second for reporting. Every result
is appended to the log, so repeating the command resumes it.
"""

import argparse
import json
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase.atoms import Atoms

from ase_uflow import info_keys, predict, relax, search_structures
from ase_uflow._utils.parallel import map_unordered, resolve_worker_count
from ase_uflow.crystal.composition import parse_formula
from ase_uflow.training.evaluation.targets import read_targets

from .search_peers import PEERS, run_peer

MAX_ATOMS = 24
TOLERANCE_EV_PER_ATOM = 0.005
OURS = "search_structures"

type Record = dict[str, Any]
type History = list[tuple[float, float]]  # seconds, and the lowest enthalpy in eV/atom from then on


class Target(NamedTuple):
    name: str
    atoms: Atoms

    @property
    def formula(self) -> str:
        return parse_formula(self.atoms).reduced.name


def list_targets(paths: list[Path], half: str) -> list[Target]:
    """Return the small observed structures in one `half` of each file. No reported formula is also a tuning one."""
    tuning, reported = [], []
    for path in paths:
        structures = read_targets(path)
        for index, atoms in enumerate(structures):
            if len(atoms) <= MAX_ATOMS and atoms.info.get("experimental", True):
                target = Target(f"{path.name.partition('.')[0]}:{index}", atoms)
                (tuning if index < len(structures) // 2 else reported).append(target)
    tuning_formulas = {target.formula for target in tuning}
    return tuning if half == "tuning" else [target for target in reported if target.formula not in tuning_formulas]


def select_targets(targets: list[Target], assessments: dict[str, Record]) -> list[Target]:
    """Return the `targets` that `predict` misses, and of several with one formula only the lowest."""
    selected = [target for target in targets if assessments[target.name]["selected"]]
    selected.sort(key=lambda target: -assessments[target.name]["enthalpy"])
    return list({target.formula: target for target in selected}.values())


def assess_target(options: argparse.Namespace, target: Target) -> Record:
    """Return the relaxed enthalpy of `target`, and whether it lies far enough below all results of `predict`."""
    (relaxed,) = relax(target.atoms, calculator=options.potential, workers=1)
    enthalpy = relaxed.info.get(info_keys.ENTHALPY_PER_ATOM, math.inf)
    ranking = predict(target.formula, relaxer=options.potential, workers=1)
    lowest_enthalpy = min(atoms.info[info_keys.ENTHALPY_PER_ATOM] for atoms in ranking)
    is_selected = enthalpy < lowest_enthalpy - TOLERANCE_EV_PER_ATOM
    return {"enthalpy": enthalpy, "predicted": lowest_enthalpy, "selected": is_selected}


def run_search(options: argparse.Namespace, target: Target) -> Record:
    """Return the history of `search_structures`, which is given only the formula unless `options.known_z` is set."""
    z = parse_formula(target.atoms).formula_units if options.known_z else None
    result = search_structures(
        target.formula, time_limit=options.seconds, workers=options.cores, relaxer=options.potential, z=z
    )
    history = [(entry.seconds, entry.enthalpy_per_atom) for entry in result.history]
    sources = [entry.source for entry in result.history]
    return {"history": history, "sources": sources, "converged": result.converged, "evaluations": result.evaluations}


def run_other_search(name: str, options: argparse.Namespace, target: Target) -> Record:
    """Return the history of a peer on one core. Its CPU time is divided by `options.cores`, for ideal scaling."""
    composition = parse_formula(target.atoms)
    z_values = range(1, MAX_ATOMS // composition.reduced.atom_count + 1)
    cpu_seconds = options.seconds * options.cores * options.peer_factor
    z_values = [composition.formula_units] if options.known_z else z_values
    history = run_peer(PEERS[name], target.atoms, z_values, options.potential, cpu_seconds, seed=0)
    return {"history": [(seconds / options.cores, enthalpy) for seconds, enthalpy in history]}


def _run_timed(function: Callable[[Target], Record], target: Target) -> Record:
    start_time = time.process_time()
    return {"target": target.name, "formula": target.formula, **function(target)} | {
        "cpu_seconds": time.process_time() - start_time
    }


def run_stage(
    log_path: Path, settings: Record, function: Callable[[Target], Record], targets: list[Target], workers: int
) -> dict[str, Record]:
    """Return the record of each of `targets` by its name, and compute those that the log lacks for these `settings`."""
    stored = map(json.loads, log_path.read_text(encoding="utf-8").splitlines()) if log_path.exists() else []
    records = {record["target"]: record for record in stored if record["settings"] == settings}
    pending = [target for target in targets if target.name not in records]
    for record in map_unordered(partial(_run_timed, function), pending, workers):
        records[record["target"]] = record
        with log_path.open("a", encoding="utf-8") as log:
            print(json.dumps({"settings": settings, **record}), file=log)
    return records


def find_time_to_reach(history: History, enthalpy: float) -> float:
    """Return the first time at which `history` is within the tolerance of `enthalpy` or below, or infinity."""
    return min((seconds for seconds, value in history if value <= enthalpy + TOLERANCE_EV_PER_ATOM), default=math.inf)


def get_final_enthalpy(history: History, seconds: float) -> float:
    """Return the lowest enthalpy of `history` within `seconds`."""
    return min((value for time_found, value in history if time_found <= seconds), default=math.inf)


def format_figures(
    enthalpies: list[float], histories: dict[str, list[History]], seconds: float, peer_seconds: float
) -> str:
    """Return the three figures for targets with these `enthalpies`, given each method's history for each target."""
    counts = {
        method: sum(find_time_to_reach(*pair) <= seconds for pair in zip(method_histories, enthalpies, strict=True))
        for method, method_histories in histories.items()
    }
    lines = [
        f"{method}: reached {count} of {len(enthalpies)} ({count / len(enthalpies):.0%})"
        for method, count in counts.items()
    ]
    if peers := [method for method in histories if method != OURS]:
        peer_count = max(counts[peer] for peer in peers)
        lines.append(
            f"share against the better peer: {counts[OURS] / peer_count:.1f}x"
            if peer_count
            else "no peer reached a target"
        )
    for peer in peers:
        ratios, unfinished_count = [], 0
        for ours, theirs in zip(histories[OURS], histories[peer], strict=True):
            result = get_final_enthalpy(ours, max(seconds, ours[0][0]))
            their_seconds = find_time_to_reach(theirs, result)
            unfinished_count += their_seconds > peer_seconds
            ratios.append(min(their_seconds, peer_seconds) / find_time_to_reach(ours, result))
        lines.append(
            f"{peer}: median time to equal our result {'at least ' * bool(unfinished_count)}{np.median(ratios):.1f}x "
            f"ours ({unfinished_count} of {len(ratios)} had not in {peer_seconds:g} s)"
        )
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument(
        "files", nargs="+", type=Path, help="known structures, in any format that read_structures reads"
    )
    parser.add_argument("--log", type=Path, default=Path("search-benchmark.jsonl"), help="the resumable results")
    parser.add_argument("--half", choices=("tuning", "reported"), default="reported", help="the half of each file")
    parser.add_argument("--potential", default="nequix-oam-d3", help="the potential of all methods")
    parser.add_argument("--seconds", type=float, default=60, help="wall time for each target and method")
    parser.add_argument("--cores", type=int, default=2, help="cores for each target and method")
    parser.add_argument(
        "--peer-factor", type=float, default=1, help="run the peers this many times longer, for the time ratio"
    )
    parser.add_argument("--peers", nargs="*", choices=tuple(PEERS), default=list(PEERS), help="the other methods")
    parser.add_argument("--known-z", action="store_true", help="give every method the true cell contents")
    parser.add_argument("--only", nargs="+", metavar="FORMULA", help="restrict the targets to these formulas")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    targets = list_targets(options.files, options.half)
    if options.only:
        targets = [
            target
            for target in targets
            if target.formula in {parse_formula(text).reduced.name for text in options.only}
        ]
    workers, settings = min(options.cores, resolve_worker_count(None)), {"potential": options.potential}
    assessments = run_stage(options.log, settings, partial(assess_target, options), targets, workers)
    print(f"{len(targets)} structures in the {options.half} half", flush=True)
    if not (targets := select_targets(targets, assessments)):
        raise SystemExit("predict misses none of them")

    settings |= {"seconds": options.seconds, "cores": options.cores, "known_z": options.known_z}
    records = {OURS: run_stage(options.log, settings | {"method": OURS}, partial(run_search, options), targets, 1)}
    for peer in options.peers:
        peer_settings = settings | {"method": peer, "peer_factor": options.peer_factor}
        records[peer] = run_stage(
            options.log, peer_settings, partial(run_other_search, peer, options), targets, workers
        )
    histories = {method: [by_name[target.name]["history"] for target in targets] for method, by_name in records.items()}
    enthalpies = [assessments[target.name]["enthalpy"] for target in targets]

    print(f"meV/atom above the target after {options.seconds:g} s: predict, {', '.join(records)}")
    for index, (target, enthalpy) in enumerate(zip(targets, enthalpies, strict=True)):
        finals = [get_final_enthalpy(values[index], options.seconds) for values in histories.values()]
        excesses = (f"{1000 * (value - enthalpy):8.0f}" for value in [assessments[target.name]["predicted"], *finals])
        print(f"{target.formula:18}{''.join(excesses)}{'  converged' * records[OURS][target.name]['converged']}")
    print(format_figures(enthalpies, histories, options.seconds, options.seconds * options.peer_factor))


if __name__ == "__main__":
    main()
