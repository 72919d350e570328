"""Time generation against the uFlowCSP paper's network and a CrystalFlow-class GNN, and time the command's start-up."""

import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import torch
from ase.atoms import Atoms

from ase_uflow import UFlowGenerator
from ase_uflow._utils.threads import limit_to_one_thread
from ase_uflow.model.architecture import Architecture
from ase_uflow.model.batch import OrbitBatch
from ase_uflow.model.network import FlowNetwork, VelocityNetwork
from ase_uflow.model.tokens import Tokens
from ase_uflow.training.gnn import GraphNetwork
from ase_uflow.training.recipe import load_recipe

from .common import load_validation_structures, time_call

CANDIDATE_COUNT = 20
STEP_COUNT = 5
REPEAT_COUNT = 3
GNN_ARCHITECTURE = Architecture("gnn", "fractional", width=512, depth=6, heads=1)  # the published size
GNN_STEP_COUNT = 100


@torch.inference_mode()
def time_forward_passes(network: VelocityNetwork, atoms: Atoms) -> float:
    """Return the seconds of `STEP_COUNT` float32 forward passes on `CANDIDATE_COUNT` unpadded copies of `atoms`."""
    batch = OrbitBatch.from_atoms(np.tile(atoms.numbers, CANDIDATE_COUNT), np.full(CANDIDATE_COUNT, len(atoms)))
    tokens = Tokens.from_batch(batch, network.representation.tables, network.device)
    embeddings = network.conditioning(tokens)
    t = torch.ones(CANDIDATE_COUNT, device=network.device)
    z = torch.randn(len(tokens.batch_index), network.representation.channels, device=network.device)
    r = t - 1 / STEP_COUNT
    return time_call(lambda: [network(tokens, embeddings, z, r, t).cpu() for _ in range(STEP_COUNT)])[1]


def time_batched(generator: UFlowGenerator, structures: list[Atoms]) -> float:
    """Return the median seconds of `generate_many` for `structures`, which excludes the slower first call."""

    def generate_all() -> list[list[Atoms]]:
        return list(generator.generate_many(structures, n=CANDIDATE_COUNT, z=1))

    return float(np.median([time_call(generate_all)[1] for _ in range(REPEAT_COUNT)]))


def time_baseline(network: VelocityNetwork, structures: list[Atoms]) -> np.ndarray:
    """Return the seconds for each of `structures`, after a warm-up."""
    time_forward_passes(network, structures[0])
    return np.array([time_forward_passes(network, atoms) for atoms in structures])


def measure_generation_ratio(structures: list[Atoms]) -> dict[str, float]:
    """Return the seconds of the paper's network and of `generate_many`, both in float32 on one CPU thread."""
    generator = UFlowGenerator(steps=STEP_COUNT, device="cpu", bf16=False)
    with limit_to_one_thread():
        paper_seconds = time_baseline(FlowNetwork(load_recipe("paper").model, generator.model.tables), structures)
        return {"paper": float(paper_seconds.sum()), "generate_many": time_batched(generator, structures)}


def report_generation(structures: list[Atoms]) -> None:
    generator = UFlowGenerator(steps=STEP_COUNT)
    tables, device = generator.model.tables, generator.device

    def time_single(formula: Atoms) -> float:
        return time_call(lambda: list(generator.generate(formula, n=CANDIDATE_COUNT, z=1)))[1]

    paper_seconds = time_baseline(FlowNetwork(load_recipe("paper").model, tables).to(device), structures)
    gnn = GraphNetwork(GNN_ARCHITECTURE, tables).to(device)
    gnn_seconds = time_baseline(gnn, structures).sum() * GNN_STEP_COUNT / STEP_COUNT  # every step has the same cost
    batched_seconds = time_batched(generator, structures)
    single_seconds = np.array([time_single(atoms) for atoms in structures])
    speedups = paper_seconds / single_seconds
    scale = 1000 / CANDIDATE_COUNT / len(structures)  # from total seconds to ms per structure
    print(f"{len(structures)} formulas on {device}, {torch.get_num_threads()} threads")
    print(f"paper's network  {paper_seconds.sum() * scale:6.2f} ms per structure")
    print(f"GNN, {GNN_STEP_COUNT} steps   {gnn_seconds * scale:6.0f} ms per structure")
    print(
        f"generate_many    {batched_seconds * scale:6.2f} ms per structure, "
        f"{paper_seconds.sum() / batched_seconds:.1f}x ({gnn_seconds / batched_seconds:.0f}x the GNN)"
    )
    print(
        f"generate         {single_seconds.sum() * scale:6.2f} ms per structure, "
        f"{paper_seconds.sum() / single_seconds.sum():.1f}x "
        f"(from {speedups.min():.1f}x to {speedups.max():.1f}x by formula)"
    )


def measure_startup() -> dict[str, float]:
    """Time the import of torch, the help text, an invalid formula (with a zero for the O) and a prediction."""
    program = shutil.which("ase-uflow") or "ase-uflow"
    commands = [[program, *line.split()] for line in ("--help", "predict Si02", "predict SrTiO3")]
    return {
        " ".join(command[1:]): min(
            time_call(partial(subprocess.run, command, capture_output=True))[1] for _ in range(REPEAT_COUNT)
        )
        for command in ([sys.executable, "-c", "import torch"], *commands)
    }


def main() -> None:
    report_generation(load_validation_structures(__doc__, 24))
    for command, seconds in measure_startup().items():
        print(f"{command:16} {seconds:6.2f} s")


if __name__ == "__main__":
    main()
