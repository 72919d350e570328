"""Run minima hopping from each of the best predictions: python examples/minima_hopping.py Mg4O4 [HOPS]"""

import sys
from contextlib import chdir
from pathlib import Path

import ase.io
from ase.optimize.minimahopping import MinimaHopping

from ase_uflow import predict, rank, relax
from ase_uflow.calculators import by_name

hop_count = int(sys.argv[2]) if len(sys.argv) > 2 else 5
minima = []
for seed_number, seed in enumerate(predict(sys.argv[1], n=10, z=1, top=2), start=1):
    # MinimaHopping resumes from the files in the working directory, so each seed needs its own.
    directory = Path(f"hopping-{seed_number}")
    directory.mkdir()
    with chdir(directory):
        seed.calc = by_name(seed.info["potential"])
        MinimaHopping(seed, T0=2000, timestep=2.0)(totalsteps=hop_count)
        minima += ase.io.read("minima.traj", ":")

print(rank(relax(minima), top=5))  # hopping keeps the cell fixed
